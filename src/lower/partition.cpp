#include "ir/interval.h"
#include "ir/simplifier.h"
#include "lower/lower.h"

namespace tw {
namespace {

/// The body of one vectorized loop, for where no index in it is clamped.
class Interior {
 public:
  explicit Interior(const Stmt& loop) : lane_(loop->variable) {
    visit(loop, [&](const Stmt& stmt) {
      if (stmt->kind != StmtKind::For) return;
      loops_[stmt->variable] = {0, bounds_of(stmt->value - 1, loops_).max};
    });
  }

  Expr condition = true;

  Expr without_clamps(const Expr& expr) {
    return transform(expr, [&](const Expr& node) {
      if (node->kind != Kind::Load) return node;
      return with_args(node,
                       {transform(node->args[0], [&](const Expr& e) { return unclamped(e); })});
    });
  }

 private:
  Expr unclamped(const Expr& expr) {
    if ((expr->kind != Kind::Min && expr->kind != Kind::Max) || !is_index(expr)) return expr;
    const bool is_first = uses(expr->args[0], lane_);
    const Expr& index = expr->args[is_first ? 0 : 1];
    const Expr& limit = expr->args[is_first ? 1 : 0];
    if (!uses(index, lane_) || uses(limit, lane_)) return expr;
    const Expr room =
        bounds_of(expr->kind == Kind::Min ? limit - index : index - limit, loops_).min;
    if (!room.defined() || condition->depth > max_expr_depth / 2) return expr;
    if (known_.emplace(room, true).second) condition = condition & (room >= 0);
    return index;
  }

  Expr lane_;
  ExprMap<Interval> loops_;
  ExprMap<bool> known_;
};

}  // namespace

Stmt partition(const Stmt& stmt) {
  if (stmt->kind != StmtKind::For || stmt->loop != LoopKind::Vectorized) {
    return map_children(stmt, {}, partition);
  }
  Interior interior(stmt);
  const Stmt fast =
      map_exprs(stmt, [&](const Expr& expr) { return interior.without_clamps(expr); });
  if (is_constant(interior.condition, 1)) return stmt;
  Simplifier simplifier;
  return if_then(simplifier(interior.condition), simplify(fast, simplifier, {}), stmt);
}

}  // namespace tw
