#include "lower/unswitch.h"

#include "ir/facts.h"
#include "ir/polynomial.h"

namespace tw {
namespace {

/// More than any register tile has rows.
constexpr std::size_t max_conditions = 32;

/// Fewer tests cost less than a second copy of the steps.
constexpr int min_ragged_steps = 4;

bool can_hoist(const Expr& condition, const Expr& counter) {
  bool can = !condition->reads_memory;
  visit(condition, [&](const Expr& node) {
    can = can && !(counter.defined() && same(node, counter)) && node->kind != Kind::Require &&
          node->kind != Kind::Call;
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

bool is_serial_loop(const Stmt& stmt) {
  return stmt->kind == StmtKind::For && stmt->loop == LoopKind::Serial;
}

/// Where the innermost block of a nest has steps that each test for one end, gives the nest without
/// those tests, and sets `last` to that of the last step. Otherwise gives null.
Stmt without_ends(const Stmt& stmt, Expr& last) {
  if (is_serial_loop(stmt) || stmt->kind == StmtKind::Allocate) {
    StmtNode node = *stmt;
    node.body[0] = without_ends(stmt->body[0], last);
    return node.body[0] && can_hoist(last, stmt->variable) ? make_stmt(std::move(node)) : nullptr;
  }
  if (stmt->kind != StmtKind::Block) return nullptr;
  const auto excess = [](const Expr& test) { return test->args[0] - test->args[1]; };
  std::vector<Stmt> parts = stmt->body;
  int steps = 0;
  for (Stmt& part : parts) {
    if (part->kind != StmtKind::If) continue;
    const Expr test = part->value;
    if (!is_empty(part->body[1]) || test->kind != Kind::Lt || !is_index(test->args[0]) ||
        !can_hoist(test, {}) ||
        (steps > 0 && Polynomial(excess(test) - excess(last)).as_constant() != 1)) {
      return nullptr;
    }
    last = test;
    part = Stmt(part->body[0]);
    ++steps;
  }
  return steps >= min_ragged_steps ? block(parts) : nullptr;
}

Stmt unswitch_ends(const Stmt& stmt) {
  Expr last;
  const Stmt whole = without_ends(stmt, last);
  return whole ? if_then(last, whole, stmt) : map_children(stmt, {}, unswitch);
}

}  // namespace

Stmt unswitch(const Stmt& stmt) {
  if (!is_serial_loop(stmt) || stmt->body[0]->kind != StmtKind::Block) return unswitch_ends(stmt);
  std::vector<Expr> conditions;
  std::vector<Stmt> bare;
  std::vector<Stmt> guarded;
  for (Stmt part : stmt->body[0]->body) {
    const Expr condition = peel_conditions(part, stmt->variable);
    bare.push_back(part);
    guarded.push_back(if_then(condition, part));
    if (part->kind == StmtKind::Prefetch) continue;
    if (is_constant(condition, 1)) return unswitch_ends(stmt);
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
