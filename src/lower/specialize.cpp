#include "lower/specialize.h"

#include <ranges>

namespace tw {

Stmt specialize(const PieceSize& size, const Stmt& body) {
  bool unrolled = false;
  bool vectorized = false;
  visit(body, [&](const Stmt& stmt) {
    if (stmt->kind != StmtKind::For || !uses(stmt->value, size.variable)) return;
    unrolled = unrolled || stmt->loop == LoopKind::Unrolled;
    vectorized = vectorized || stmt->loop == LoopKind::Vectorized;
  });
  // A mask serves every short vector, so those need no copy each.
  std::size_t count = unrolled || vectorized ? size.cases.size() : 0;
  if (!unrolled && count > 2) count = 1;

  const auto with_size = [&](const Expr& value) {
    return substitute(body, {{size.variable, value}});
  };
  const bool complete = count > 0 && is_constant(size.cases[count - 1].condition, 1);
  Stmt result = complete ? block() : with_size(size.formula);
  for (const PieceSize::Case& option : size.cases | std::views::take(count) | std::views::reverse) {
    result = if_then(option.condition, with_size(option.size), result);
  }
  return result;
}

}  // namespace tw
