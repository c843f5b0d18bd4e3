#include "ir/walk.h"
#include "lower/lower.h"

namespace tw {
namespace {

constexpr DType f32 = DType::Float32;
constexpr DType u32 = DType::UInt32;

/// How the exponent biases of `Float32` and `Float16` differ, in the former's exponent field.
constexpr std::int64_t rebias = (127 - 15) << 23;

/// Drops low bits, rounding to nearest with ties to even.
Expr round_off(const Expr& bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + (bits >> count & 1)) >> count;
}

}  // namespace

Expr widen_by_bits(const Expr& half) {
  const Expr bits = cast(u32, bitcast(DType::UInt16, half));
  if (half.dtype() == DType::BFloat16) return bitcast(f32, bits << 16);
  const Expr magnitude = bits & 0x7FFF;
  const Expr subnormal = bitcast(u32, cast(f32, bitcast(DType::Int32, magnitude)) * 0x1p-24);
  const Expr normal = (magnitude << 13) + rebias;
  const Expr result =
      select(magnitude < 0x400, subnormal, select(magnitude < 0x7C00, normal, normal + rebias));
  return bitcast(f32, result | (bits & 0x8000) << 16);
}

Expr narrow_by_bits(DType type, const Expr& single) {
  const Expr bits = bitcast(u32, single);
  const auto finish = [&](const Expr& result) {
    return bitcast(type, cast(DType::UInt16, result));
  };
  const Expr is_nan = single != single;
  if (type == DType::BFloat16)
    return finish(select(is_nan, bits >> 16 | 0x40, round_off(bits, 16)));
  const Expr magnitude = abs(single);
  const Expr subnormal = bitcast(u32, cast(DType::Int32, round(magnitude * 0x1p24)));
  const Expr normal = min(round_off(bitcast(u32, magnitude) - rebias, 13), 0x7C00);
  return finish(select(is_nan, 0x7E00, select(magnitude < 0x1p-14, subnormal, normal)) |
                (bits >> 16 & 0x8000));
}

namespace {

Expr expand(const Expr& expr, bool keeps_casts, bool rounds_to_bfloat16) {
  const Kind kind = expr->kind;
  if (kind != Kind::Cast && kind != Kind::Math && (kind < Kind::Add || kind > Kind::Le))
    return expr;
  const DType type = expr.dtype();
  if (!is_half(type) && !is_half(expr->args[0].dtype())) return expr;
  std::vector<Expr> args = expr->args;
  for (Expr& arg : args) {
    if (!is_half(arg.dtype())) continue;
    arg = keeps_casts && arg.dtype() == DType::Float16 ? cast(f32, arg) : widen_by_bits(arg);
  }
  const Expr result =
      kind == Kind::Cast ? cast(is_half(type) ? f32 : type, args[0]) : with_args(expr, args);
  if (!is_half(type)) return result;
  const bool is_kept = type == DType::Float16 ? keeps_casts : rounds_to_bfloat16;
  return is_kept ? cast(type, result) : narrow_by_bits(type, result);
}

}  // namespace

Stmt expand_halves(const Stmt& stmt, bool keeps_casts, bool rounds_to_bfloat16) {
  return transform(stmt,
                   [&](const Expr& expr) { return expand(expr, keeps_casts, rounds_to_bfloat16); });
}

}  // namespace tw
