#include "lower/instructions.h"

#include <ranges>

#include "ir/words.h"
#include "target/multipliers.h"

namespace tw {

bool Instructions::takes(const Multiplier& multiplier) const { return !multiplier.by_warp; }

Stmt Instructions::for_each(const MatrixNest& nest, const Stmt& stmt) const {
  const Stmt row = for_loop(nest.columns.variable, nest.columns.extent,
                            under_guards(nest.guards, stmt), LoopKind::Vectorized);
  return for_loop(nest.rows.variable, nest.rows.extent, row, LoopKind::Unrolled);
}

Stmt Instructions::multiply(const MatrixNest& nest, const MatrixTerm& term) {
  const int k = nest.multiplier.k;
  const Expr step = size_variable("step");
  std::vector<Expr> guards{nest.depth.variable < nest.depth.extent};
  guards.insert(guards.end(), term.guards.begin(), term.guards.end());
  const auto word = [&](const Expr& factor) {
    return make_word(factor.dtype(), k, [&](int place) {
      return substitute(under_guards(guards, factor), {{nest.depth.variable, step * k + place}});
    });
  };
  const Expr sum = term.total + dot(nest.multiplier, word(term.data), word(term.weights));
  return for_loop(step, ceil_div(nest.depth.extent, k),
                  for_each(nest, store(term.total->tensor, term.total->args, sum)));
}

Stmt Instructions::pipeline(const Stmt& loops, const std::vector<Tensor>& /*copies*/,
                            int /*buffers*/) const {
  return loops;
}

Stmt Instructions::fold_threads(const Tensor& /*lanes*/, const Expr& /*total*/,
                                const Combine& /*combine*/) const {
  return nullptr;
}

Stmt under_guards(const std::vector<Expr>& guards, Stmt stmt) {
  for (const Expr& guard : guards | std::views::reverse) stmt = if_then(guard, stmt);
  return stmt;
}

Expr under_guards(const std::vector<Expr>& guards, Expr value) {
  const Expr zero = constant(value.dtype(), 0.0);
  for (const Expr& guard : guards | std::views::reverse) value = select(guard, value, zero);
  return value;
}

}  // namespace tw
