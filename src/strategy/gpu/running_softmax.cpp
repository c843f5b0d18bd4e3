#include "strategy/gpu/running_softmax.h"

#include <limits>

#include "ir/expr.h"

namespace tw::gpu {

Expr with_peak(const Expr& peak, const Expr& sum) {
  const auto bits = [](const Expr& x) { return cast(DType::UInt64, bitcast(DType::UInt32, x)); };
  return bits(peak) << 32 | bits(sum);
}

Expr peak_of(const Expr& pair) { return sum_of(pair >> 32); }

Expr sum_of(const Expr& pair) { return bitcast(DType::Float32, cast(DType::UInt32, pair)); }

Expr join_softmaxes(const Expr& pair, const Expr& axis, const Expr& where) {
  const auto join = [](const Expr& a, const Expr& b) {
    const Expr rises = peak_of(a) < peak_of(b);
    const Expr higher = select(rises, b, a);
    const Expr lower = select(rises, a, b);
    return with_peak(peak_of(higher),
                     sum_of(higher) + sum_of(lower) * exp(peak_of(lower) - peak_of(higher)));
  };
  const Expr nothing = with_peak(constant(DType::Float32, std::numeric_limits<float>::lowest()),
                                 constant(DType::Float32, 0.0));
  return te::reduce(pair, {axis}, join, nothing, where);
}

}  // namespace tw::gpu
