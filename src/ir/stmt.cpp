#include "ir/stmt.h"

#include <set>

#include "ir/walk.h"

namespace tw {
namespace {

Expr settled(const Expr& expr) { return cast(expr.dtype(), expr); }

}  // namespace

Stmt make_stmt(StmtNode node) { return std::make_shared<const StmtNode>(std::move(node)); }

bool is_empty(const Stmt& stmt) { return stmt->kind == StmtKind::Block && stmt->body.empty(); }

Stmt block(const std::vector<Stmt>& statements) {
  std::vector<Stmt> flat;
  for (const Stmt& stmt : statements) {
    if (stmt->kind == StmtKind::Block) {
      flat.insert(flat.end(), stmt->body.begin(), stmt->body.end());
    } else {
      flat.push_back(stmt);
    }
  }
  return flat.size() == 1 ? flat[0] : make_stmt({.body = std::move(flat)});
}

Stmt for_loop(Expr variable, Expr extent, Stmt body, LoopKind kind) {
  return make_stmt({.kind = StmtKind::For,
                    .variable = std::move(variable),
                    .value = cast(DType::Int64, std::move(extent)),
                    .body = {std::move(body)},
                    .loop = kind});
}

Stmt while_loop(Expr condition, Stmt body) {
  return make_stmt(
      {.kind = StmtKind::While, .value = std::move(condition), .body = {std::move(body)}});
}

Stmt if_then(Expr condition, Stmt then, Stmt otherwise) {
  if (const auto known = as_integer(condition)) return *known != 0 ? then : otherwise;
  return make_stmt({.kind = StmtKind::If,
                    .value = std::move(condition),
                    .body = {std::move(then), std::move(otherwise)}});
}

Stmt let(Expr variable, Expr value, Stmt body) {
  value = cast(variable.dtype(), value);
  return make_stmt({.kind = StmtKind::Let,
                    .variable = std::move(variable),
                    .value = std::move(value),
                    .body = {std::move(body)}});
}

Stmt allocate(Tensor tensor, Stmt body, Expr address) {
  return make_stmt({.kind = StmtKind::Allocate,
                    .value = std::move(address),
                    .tensor = std::move(tensor),
                    .body = {std::move(body)}});
}

Stmt store(Tensor tensor, Indices indices, Expr value) {
  // Selecting between the value and the element checks the rank, and matches the two types.
  const Expr element = tensor(std::move(indices));
  if (value.dtype() != tensor.dtype() || value->literal) value = select(true, value, element);
  return make_stmt({.kind = StmtKind::Store,
                    .value = std::move(value),
                    .tensor = std::move(tensor),
                    .indices = element->args});
}

Stmt prefetch(Tensor tensor, Indices indices) {
  return make_stmt(
      {.kind = StmtKind::Prefetch, .tensor = std::move(tensor), .indices = std::move(indices)});
}

Stmt evaluate(Expr value) {
  return make_stmt({.kind = StmtKind::Evaluate, .value = settled(value)});
}

Stmt return_status(Expr value) {
  return make_stmt({.kind = StmtKind::Return, .value = cast(DType::Int32, std::move(value))});
}

Stmt map_children(const Stmt& stmt, const ExprFunction& on_expr, const StmtFunction& on_stmt) {
  StmtNode node = *stmt;
  if (on_expr) {
    for (Expr& index : node.indices) index = on_expr(index);
    if (node.value.defined()) node.value = on_expr(node.value);
  }
  if (on_stmt) {
    for (Stmt& child : node.body) child = on_stmt(child);
  }
  return node.kind == StmtKind::Block ? block(node.body) : make_stmt(std::move(node));
}

Stmt map_exprs(const Stmt& stmt, const ExprFunction& function) {
  return map_children(stmt, function,
                      [&](const Stmt& child) { return map_exprs(child, function); });
}

void visit(const Stmt& stmt, const std::function<void(const Stmt&)>& function) {
  function(stmt);
  for (const Stmt& child : stmt->body) visit(child, function);
}

void visit_exprs(const Stmt& stmt, const std::function<void(const Expr&)>& function) {
  visit(stmt, [&](const Stmt& inner) {
    for (const Expr& index : inner->indices) visit(index, function);
    if (inner->value.defined()) visit(inner->value, function);
  });
}

Stmt substitute(const Stmt& stmt, const ExprMap<Expr>& replacements) {
  const ExprFunction replace = [&](const Expr& expr) { return substitute(expr, replacements); };
  return map_exprs(stmt, replace);
}

FreeNames free_names(const Stmt& stmt) {
  // Variables and tensors draw their identities from one counter, and none is both bound and free.
  std::set<std::uint64_t> seen;
  visit(stmt, [&](const Stmt& inner) {
    if (inner->variable.defined()) seen.insert(inner->variable->id);
    if (inner->kind == StmtKind::Allocate) seen.insert(inner->tensor->id);
  });
  FreeNames names;
  const auto note = [&](const Tensor& tensor) {
    if (tensor.defined() && seen.insert(tensor->id).second) names.tensors.push_back(tensor);
  };
  visit_distinct(stmt, [&](const Expr& node) {
    if (node->kind == Kind::Var && seen.insert(node->id).second) names.variables.push_back(node);
    note(node->tensor);
  });
  visit(stmt, [&](const Stmt& inner) { note(inner->tensor); });
  return names;
}

}  // namespace tw
