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

Expr excess(const Expr& less) { return less->args[0] - less->args[1]; }

bool is_serial_loop(const Stmt& stmt) {
  return stmt->kind == StmtKind::For && stmt->loop == LoopKind::Serial;
}

/// Takes a step's test for an end off it, and gives that. A vector's is that of its last lane, and
/// is taken only if the loop of `counter` runs towards that end.
std::optional<Expr> take_end(Stmt& step, const Expr& counter) {
  if (step->kind == StmtKind::For && step->loop == LoopKind::Vectorized && counter.defined()) {
    StmtNode loop = *step;
    const std::optional<Expr> test = take_end(loop.body[0], {});
    if (!test || !uses(*test, counter) ||
        !is_constant(linear_stride(excess(*test), loop.variable).value_or(0), 1)) {
      return std::nullopt;
    }
    const Expr last = substitute(*test, {{loop.variable, loop.value - 1}});
    step = make_stmt(std::move(loop));
    return last;
  }
  const Expr test = step->value;
  if (step->kind != StmtKind::If || !is_empty(step->body[1]) || test->kind != Kind::Lt ||
      !is_index(test->args[0]) || !can_hoist(test, {})) {
    return std::nullopt;
  }
  step = Stmt(step->body[0]);
  return test;
}

/// Where the innermost block of a nest has steps that each test for one end, gives the nest without
/// those tests, and sets `last` to that of the last step. Otherwise gives null.
Stmt without_ends(const Stmt& stmt, const Expr& counter, Expr& last) {
  if (is_serial_loop(stmt) || stmt->kind == StmtKind::Allocate) {
    StmtNode node = *stmt;
    node.body[0] = without_ends(stmt->body[0], {}, last);
    return node.body[0] && can_hoist(last, stmt->variable) ? make_stmt(std::move(node)) : nullptr;
  }
  if (stmt->kind != StmtKind::Block) return nullptr;
  std::vector<Stmt> parts = stmt->body;
  int steps = 0;
  for (Stmt& part : parts) {
    const std::optional<Expr> test = take_end(part, counter);
    if (!test) continue;
    if (steps++ > 0 && Polynomial(excess(*test) - excess(last)).as_constant().value_or(-1) < 0)
      return nullptr;
    last = *test;
  }
  return steps >= min_ragged_steps ? block(parts) : nullptr;
}

Stmt unswitch_ends(const Stmt& stmt) {
  Expr last;
  if (const Stmt whole = without_ends(stmt, {}, last)) return if_then(last, whole, stmt);
  const Stmt body =
      is_serial_loop(stmt) ? without_ends(stmt->body[0], stmt->variable, last) : nullptr;
  return body ? for_loop(stmt->variable, stmt->value, if_then(last, body, stmt->body[0]))
              : map_children(stmt, {}, unswitch);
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
