#include "ir/simplify.h"
#include "lower/lower.h"

namespace tw {
namespace {

/// It keeps the identity of `tensor`.
Tensor flat_tensor(const Tensor& tensor) {
  return Tensor(std::make_shared<const TensorNode>(TensorNode{.id = tensor->id,
                                                              .name = tensor.name(),
                                                              .dtype = tensor.dtype(),
                                                              .shape = {product(tensor.shape())}}));
}

Expr flat_access(const Expr& expr) {
  if (!expr->tensor.defined()) return expr;
  ExprNode node = *expr.operator->();
  node.args = {element_offset(node.tensor, node.args)};
  node.tensor = flat_tensor(node.tensor);
  return make_expr(std::move(node));
}

Stmt flatten(const Stmt& stmt) {
  const Stmt mapped = map_children(
      stmt, [](const Expr& expr) { return transform(expr, flat_access); },
      [](const Stmt& child) { return flatten(child); });
  if (!stmt->tensor.defined()) return mapped;
  StmtNode node = *mapped;
  if (node.kind != StmtKind::Allocate) node.indices = {element_offset(node.tensor, node.indices)};
  node.tensor = flat_tensor(node.tensor);
  return make_stmt(std::move(node));
}

}  // namespace

Function flatten(Function function) {
  for (Tensor& tensor : function.tensors) tensor = flat_tensor(tensor);
  function.body = simplify(flatten(function.body));
  return function;
}

}  // namespace tw
