#include "lower/unswitch.h"

namespace tw {
namespace {

/// More than any register tile has rows.
constexpr std::size_t max_conditions = 32;

bool can_hoist(const Expr& condition, const Expr& counter) {
  bool can = !condition->reads_memory;
  visit(condition, [&](const Expr& node) {
    can = can && !same(node, counter) && node->kind != Kind::Require && node->kind != Kind::Call;
  });
  return can;
}

/// Joins the conditions of the branches around a statement, and takes those branches off.
Expr peel_conditions(Stmt& stmt, const Expr& counter) {
  Expr all = true;
  while (stmt->kind == StmtKind::If && is_empty(stmt->body[1]) && can_hoist(stmt->value, counter)) {
    all = all & stmt->value;
    stmt = Stmt(stmt->body[0]);
  }
  return all;
}

}  // namespace

Stmt unswitch(const Stmt& stmt) {
  const bool is_loop = stmt->kind == StmtKind::For && stmt->loop == LoopKind::Serial;
  if (!is_loop || stmt->body[0]->kind != StmtKind::Block) return map_children(stmt, {}, unswitch);
  std::vector<Expr> conditions;
  std::vector<Stmt> bare;
  std::vector<Stmt> guarded;
  for (Stmt part : stmt->body[0]->body) {
    const Expr condition = peel_conditions(part, stmt->variable);
    bare.push_back(part);
    guarded.push_back(if_then(condition, part));
    if (part->kind == StmtKind::Prefetch) continue;
    if (is_constant(condition, 1)) return map_children(stmt, {}, unswitch);
    if (!is_among(condition, conditions)) conditions.push_back(condition);
  }
  if (conditions.empty() || conditions.size() > max_conditions)
    return map_children(stmt, {}, unswitch);
  Expr all = true;
  Expr any = false;
  for (const Expr& condition : conditions)
    std::tie(all, any) = std::pair(all & condition, any | condition);
  const auto loop = [&](const std::vector<Stmt>& body) {
    return for_loop(stmt->variable, stmt->value, block(body));
  };
  return if_then(all, loop(bare), conditions.size() > 1 ? if_then(any, loop(guarded)) : block());
}

}  // namespace tw
