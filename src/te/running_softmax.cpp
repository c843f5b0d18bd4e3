#include "te/running_softmax.h"

#include <limits>

#include "ir/expr.h"

namespace tw::te {

Expr with_peak(const Expr& peak, const Expr& sum) {
  const auto bits = [](const Expr& x) { return cast(DType::UInt64, bitcast(DType::UInt32, x)); };
  return bits(peak) << 32 | bits(sum);
}

Expr peak_of(const Expr& pair) { return sum_of(pair >> 32); }

Expr sum_of(const Expr& pair) { return bitcast(DType::Float32, cast(DType::UInt32, pair)); }

Expr join_pairs(const Expr& a, const Expr& b) {
  const Expr rises = peak_of(a) < peak_of(b);
  const Expr higher = select(rises, b, a);
  const Expr lower = select(rises, a, b);
  return with_peak(peak_of(higher),
                   sum_of(higher) + sum_of(lower) * exp(peak_of(lower) - peak_of(higher)));
}

Expr join_softmaxes(const Expr& pair, const Indices& axes, const Expr& where) {
  const Expr nothing = with_peak(constant(DType::Float32, std::numeric_limits<float>::lowest()),
                                 constant(DType::Float32, 0.0));
  return reduce(pair, axes, join_pairs, nothing, where);
}

std::optional<std::vector<Expr>> softmax_term(const Definition& definition) {
  const Expr& pair = definition.value;
  if (!definition.reduction || pair.dtype() != DType::UInt64 || pair->kind != Kind::Or) return {};
  std::vector<Expr> term;
  for (Expr half : pair->args) {
    while (half.dtype() != DType::Float32 && !half->args.empty()) half = Expr(half->args[0]);
    if (half.dtype() != DType::Float32) return {};
    term.push_back(half);
  }
  const Reduction& reduction = *definition.reduction;
  if (!same(pair, with_peak(term[0], term[1])) ||
      !same(reduction.combine, join_pairs(reduction.left, reduction.right))) {
    return {};
  }
  return term;
}

}  // namespace tw::te
