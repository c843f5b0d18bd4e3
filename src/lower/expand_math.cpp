// The coefficients are minimax fits. Each error is the largest seen against double precision.
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "ir/walk.h"
#include "lower/lower.h"

namespace tw {
namespace {

constexpr DType f32 = DType::Float32;
constexpr DType f64 = DType::Float64;
constexpr DType u32 = DType::UInt32;
constexpr double infinity = std::numeric_limits<double>::infinity();

// The logarithm of 2 in two parts, so that a small multiple of the first is exact.
constexpr double ln2_high = 0.693359375;
constexpr double ln2_low = std::numbers::ln2 - ln2_high;

/// The coefficients are in ascending order.
Expr polynomial(const Expr& x, std::span<const double> coefficients) {
  Expr sum = constant(x.dtype(), coefficients.back());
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

/// A positive number as `mantissa * 2^exponent`, with the mantissa between the roots of 1/2 and 2.
struct Binade {
  Expr mantissa, exponent;

  explicit Binade(const Expr& x) {
    constexpr std::int64_t root_half = 0x3F3504F3;  // The bits of the square root of 1/2.
    const Expr subnormal = x < 0x1p-126;
    const Expr bits = bitcast(DType::Int32, select(subnormal, x * 0x1p23, x)) - root_half;
    mantissa = bitcast(f32, (bits & 0x7FFFFF) + root_half);
    exponent = cast(f32, bits >> 23) - select(subnormal, 23.0, 0.0);
  }
};

/// The logarithm of a `Binade`'s mantissa, from so many terms of a series.
Expr log_near_one(const Expr& x, int terms) {
  static constexpr std::array series{2.0, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11};
  const Expr s = (x - 1) / (x + 1);
  return s * polynomial(s * s, std::span(series).first(terms));
}

/// Relative error 3e-7.
Expr expand_log(const Expr& x) {
  const auto [mantissa, exponent] = Binade(x);
  const Expr special = select(x == 0, -infinity, select(x < 0, std::nan(""), x));
  return select((x > 0) & (x < infinity),
                exponent * ln2_high + (exponent * ln2_low + log_near_one(mantissa, 5)), special);
}

/// `x`, negated where the top bit of `bits` is set.
Expr flip_sign(const Expr& x, const Expr& bits) {
  return bitcast(f32, bitcast(u32, x) ^ (bits & 0x80000000));
}

/// Relative error 3e-7 for `sin` and `cos`, and 5e-7 for `tan`. Larger angles than `limit` need
/// more bits of pi than there are here, and so go to the C library.
Expr expand_circular(const Expr& call) {
  constexpr double limit = 100'000;
  // All parts but the last have 8 bits, so their multiples are exact without a fused multiply-add.
  static constexpr std::array half_pi{0x1.92p0,  0x1.fcp-12, -0x1.58p-21,
                                      0x1.1p-30, 0x1.68p-39, 0x1.84698ap-48};
  // Adding this rounds to an integer, and leaves that in the low bits.
  constexpr double shifter = 0x1.8p23;
  const Expr& x = call->args[0];
  const Expr shifted = abs(x) * (2 / std::numbers::pi) + shifter;
  Expr rest = abs(x);
  for (const double part : half_pi) rest = (shifted - shifter) * -part + rest;

  const Expr square = rest * rest;
  const Expr sine =
      rest * square * polynomial(square, std::array{-0.166666532, 0.00833207088, -0.000195030685}) +
      rest;
  const Expr cosine =
      polynomial(square, std::array{1.0, -0.5, 0.0416666432, -0.00138871942, 2.44191962e-05});
  const Expr quadrant = bitcast(u32, shifted);
  const Expr is_odd = bitcast(DType::Int32, quadrant << 31) < 0;
  const Expr opposite = select(is_odd, cosine, sine);
  const Expr adjacent = select(is_odd, sine, cosine);
  const Expr near = call->function == Math::Cos ? flip_sign(adjacent, (quadrant + 1) << 30)
                    : call->function == Math::Sin
                        ? flip_sign(opposite, (quadrant << 30) ^ bitcast(u32, x))
                        : flip_sign(opposite / adjacent, (quadrant << 31) ^ bitcast(u32, x));
  return select(abs(x) <= limit, near, call);
}

/// Relative error 2e-7.
Expr expand_atan(const Expr& x) {
  static constexpr std::array series{-0.333331527,  0.199937728,  -0.142110549,  0.10666003,
                                     -0.0755221056, 0.0432118147, -0.0163678984, 0.00292068453};
  const Expr is_steep = abs(x) > 1;
  const Expr slope = select(is_steep, 1 / abs(x), abs(x));
  const Expr square = slope * slope;
  const Expr angle = slope * square * polynomial(square, series) + slope;
  return flip_sign(select(is_steep, std::numbers::pi / 2 - angle, angle), bitcast(u32, x));
}

/// Relative error 7e-8, of which nearly all is the last rounding, so exact powers stay exact. The C
/// library takes operands that are not finite.
Expr power_in_doubles(const Expr& power) {
  constexpr double shifter = 0x1.8p52 + 1023;  // As in `expand_exp`.
  static constexpr std::array series{1.0,       1.0,       1.0 / 2,    1.0 / 6,    1.0 / 24,
                                     1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320};
  const Expr& x = power->args[0];
  const Expr& y = power->args[1];
  const auto [mantissa, exponent] = Binade(abs(x));
  const Expr log2 =
      log_near_one(cast(f64, mantissa), 6) * std::numbers::log2e + cast(f64, exponent);
  const Expr scaled = clamp(log2 * cast(f64, y), -160, 160);
  const Expr shifted = scaled + shifter;
  const Expr size = polynomial((scaled - (shifted - shifter)) * std::numbers::ln2, series) *
                    bitcast(f64, bitcast(DType::UInt64, shifted) << 52);

  const Expr of_zero = cast(f32, select(y > 0, 0.0, select(y < 0, infinity, 1.0)));
  const Expr result = select(x == 0, of_zero, cast(f32, size));
  const Expr with_sign = select(floor(y / 2) * 2 == y, result, flip_sign(result, bitcast(u32, x)));
  return select((abs(x) < infinity) & (abs(y) < infinity),
                select(floor(y) == y, with_sign, select(x < 0, std::nan(""), result)), power);
}

Expr expand_power(const Expr& power, bool has_fast_doubles) {
  const Expr& x = power->args[0];
  const double exponent = as_number(power->args[1]).value_or(0);
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == 4) return (x * x) * (x * x);
  if (exponent == -1) return 1 / x;
  if (exponent == 0.5) return select(x == -infinity, infinity, abs(sqrt(x)));
  return has_fast_doubles && x.dtype() == f32 ? power_in_doubles(power) : power;
}

Expr expand(const Expr& expr, bool has_fast_doubles) {
  if (expr->kind == Kind::Mod && is_float(expr.dtype())) {
    const Expr& divisor = expr->args[1];
    const Expr rest = math(Math::Fmod, expr->args);
    return select((rest != 0) & ((rest < 0) ^ (divisor < 0)), rest + divisor, rest);
  }
  if (expr->kind != Kind::Math) return expr;
  if (expr->function == Math::Pow) return expand_power(expr, has_fast_doubles);
  if (expr.dtype() != f32) return expr;
  const Expr& x = expr->args[0];
  switch (expr->function) {
    case Math::Exp: return expand_exp(x);
    case Math::Log: return expand_log(x);
    case Math::Tanh: return expand_tanh(x);
    case Math::Erf: return expand_erf(x);
    case Math::Sin:
    case Math::Cos:
    case Math::Tan: return expand_circular(expr);
    case Math::Atan: return expand_atan(x);
    // Relative error 4e-7 for both.
    case Math::Asin: return expand_atan(x / sqrt((1 - x) * (1 + x)));
    case Math::Acos: return expand_atan(sqrt((1 - x) / (1 + x))) * 2;
    default: return expr;
  }
}

}  // namespace

Stmt expand_math(const Stmt& stmt, bool has_fast_doubles) {
  return transform(stmt, [=](const Expr& node) { return expand(node, has_fast_doubles); });
}

}  // namespace tw
