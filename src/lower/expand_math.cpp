// The coefficients are minimax fits. Each error is the largest seen against double precision.
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "lower/lower.h"

namespace tw {
namespace {

constexpr DType f32 = DType::Float32;
constexpr DType u32 = DType::UInt32;
constexpr double infinity = std::numeric_limits<double>::infinity();

// The logarithm of 2 in two parts, so that a small multiple of the first is exact.
constexpr double ln2_high = 0.693359375;
constexpr double ln2_low = std::numbers::ln2 - ln2_high;

/// The coefficients are in ascending order.
Expr polynomial(const Expr& x, std::span<const double> coefficients) {
  Expr sum = constant(f32, coefficients.back());
  for (std::size_t i = coefficients.size() - 1; i-- > 0;) sum = sum * x + coefficients[i];
  return sum;
}

/// Relative error 2e-7. A result under 2^-125.5 becomes zero.
Expr expand_exp(Expr x) {
  // Adding this rounds to an integer n, and leaves the exponent field of 2^(n-1) in the low bits.
  constexpr double shifter = 0x1.8p23 + 126;
  static constexpr std::array twice_exp{2.0,         1.99999941,   0.999982966,
                                        0.333352752, 0.0837961974, 0.0165805675};
  x = clamp(x, -87.4, 88.8);
  const Expr shifted = x * std::numbers::log2e + shifter;
  const Expr n = shifted - shifter;
  const Expr rest = n * -ln2_low + (n * -ln2_high + x);
  return polynomial(rest, twice_exp) * bitcast(f32, bitcast(u32, shifted) << 23);
}

/// An odd function that goes from -1 to 1, and has got there at `limit`.
Expr saturating_ratio(Expr x, double limit, std::span<const double> numerator,
                      std::span<const double> denominator) {
  x = clamp(x, -limit, limit);
  return clamp(x * polynomial(x * x, numerator) / polynomial(x * x, denominator), -1, 1);
}

/// Relative error 4e-7.
Expr expand_tanh(const Expr& x) {
  return saturating_ratio(
      x, 8.5, std::array{1.0, 0.134920999, 0.00362795405, 2.28163699e-05, 1.65031917e-08},
      std::array{1.0, 0.468254477, 0.0263793003, 0.000350318267, 9.0438715e-07});
}

/// Relative error 4e-7.
Expr expand_erf(const Expr& x) {
  return saturating_ratio(
      x, 3.9,
      std::array{1.12837911, 0.185515404, 0.0522410385, 0.00358977867, 0.000287102564,
                 2.17345746e-06},
      std::array{1.0, 0.497741729, 0.112213157, 0.0146173155, 0.00113100652, 3.94724375e-05});
}

/// Relative error 3e-7.
Expr expand_log(const Expr& x) {
  constexpr std::int64_t root_half = 0x3F3504F3;  // The bits of the square root of 1/2.
  const Expr subnormal = x < 0x1p-126;
  const Expr bits = bitcast(DType::Int32, select(subnormal, x * 0x1p23, x)) - root_half;
  const Expr mantissa = bitcast(f32, (bits & 0x7FFFFF) + root_half);
  const Expr exponent = cast(f32, bits >> 23) - select(subnormal, 23.0, 0.0);
  const Expr s = (mantissa - 1) / (mantissa + 1);
  const Expr series = s * polynomial(s * s, std::array{2.0, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9});
  const Expr special = select(x == 0, -infinity, select(x < 0, std::nan(""), x));
  return select((x > 0) & (x < infinity), exponent * ln2_high + (exponent * ln2_low + series),
                special);
}

Expr expand_power(const Expr& power) {
  const Expr& x = power->args[0];
  const double exponent = as_number(power->args[1]).value_or(0);
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == 4) return (x * x) * (x * x);
  if (exponent == -1) return 1 / x;
  if (exponent == 0.5) return select(x == -infinity, infinity, abs(sqrt(x)));
  return power;
}

Expr expand(const Expr& expr) {
  if (expr->kind == Kind::Mod && is_float(expr.dtype())) {
    const Expr& divisor = expr->args[1];
    const Expr rest = math(Math::Fmod, expr->args);
    return select((rest != 0) & ((rest < 0) ^ (divisor < 0)), rest + divisor, rest);
  }
  if (expr->kind != Kind::Math) return expr;
  if (expr->function == Math::Pow) return expand_power(expr);
  if (expr.dtype() != f32) return expr;
  switch (expr->function) {
    case Math::Exp: return expand_exp(expr->args[0]);
    case Math::Log: return expand_log(expr->args[0]);
    case Math::Tanh: return expand_tanh(expr->args[0]);
    case Math::Erf: return expand_erf(expr->args[0]);
    default: return expr;
  }
}

}  // namespace

Stmt expand_math(const Stmt& stmt) {
  return map_exprs(stmt, [](const Expr& expr) { return transform(expr, expand); });
}

}  // namespace tw
