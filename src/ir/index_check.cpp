#include "ir/index_check.h"

namespace tw {

Expr require_index(Expr condition, Expr value, const Expr& index, const Expr& size,
                   std::string message) {
  const bool holds = is_constant(condition, 1);
  Expr checked = require(std::move(condition), std::move(value), std::move(message));
  if (holds) return checked;
  ExprNode node = *checked.operator->();
  node.args.insert(node.args.end(), {cast(DType::Int64, index), cast(DType::Int64, size)});
  return make_expr(std::move(node));
}

std::span<const Expr> reported_values(const Expr& require) {
  return std::span(require->args).subspan(2);
}

std::string fault_message(const Expr& require, const std::string& blank) {
  if (reported_values(require).empty()) return require->name;
  return require->name + ": it is " + blank + ", and the size of the axis is " + blank;
}

}  // namespace tw
