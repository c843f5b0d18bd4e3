#include "ir/simplify.h"

#include "ir/simplifier.h"

namespace tw {
namespace {

Stmt simplify_in(const Stmt& stmt, Simplifier simplifier, const LoopRule& rule) {
  return is_empty(stmt) ? stmt : simplify(stmt, simplifier, rule);
}

Stmt simplify_loop(const Stmt& loop, Simplifier& simplifier, const LoopRule& rule) {
  if (Stmt result = rule ? rule(loop, simplifier) : nullptr) return result;
  const Expr extent = simplifier(loop->value);
  if (simplifier.facts().range(extent).max <= 0) return block();
  const Stmt body =
      simplify_in(loop->body[0], simplifier.inside_loop(loop->variable, extent), rule);
  // In a loop of one iteration the variable's range has already made it zero. A bound loop
  // stays, since it says where its body runs.
  if (is_empty(body) || (is_constant(extent, 1) && !is_bound(loop->loop))) return body;
  return for_loop(loop->variable, extent, body, loop->loop);
}

Stmt simplify_branch(const Stmt& branch, Simplifier& simplifier, const LoopRule& rule) {
  const Expr condition = simplifier(branch->value);
  if (const auto known = as_integer(condition)) {
    return simplify(branch->body[*known != 0 ? 0 : 1], simplifier, rule);
  }
  const Stmt then = simplify_in(branch->body[0], simplifier.assuming(condition), rule);
  const Stmt otherwise = simplify_in(branch->body[1], simplifier.assuming(condition, false), rule);
  return is_empty(then) && is_empty(otherwise) ? then : if_then(condition, then, otherwise);
}

}  // namespace

Stmt simplify(const Stmt& stmt, Simplifier& simplifier, const LoopRule& rule) {
  if (stmt->kind == StmtKind::For) return simplify_loop(stmt, simplifier, rule);
  if (stmt->kind == StmtKind::If) return simplify_branch(stmt, simplifier, rule);
  const Stmt result = map_children(stmt, std::ref(simplifier), [&](const Stmt& child) {
    return simplify(child, simplifier, rule);
  });
  const bool is_scope = stmt->kind == StmtKind::Let || stmt->kind == StmtKind::Allocate;
  return is_scope && is_empty(result->body[0]) ? block() : result;
}

Expr simplify(const Expr& expr) { return Simplifier()(expr); }

std::vector<Expr> simplify(std::span<const Expr> exprs) {
  Simplifier simplifier;
  std::vector<Expr> results;
  results.reserve(exprs.size());
  for (const Expr& expr : exprs) results.push_back(simplifier(expr));
  return results;
}

Stmt simplify(const Stmt& stmt) { return simplify_in(stmt, Simplifier(), {}); }

bool can_prove(const Expr& condition) { return Simplifier().can_prove(condition); }

}  // namespace tw
