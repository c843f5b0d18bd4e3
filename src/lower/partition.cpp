#include <algorithm>

#include "ir/interval.h"
#include "ir/simplifier.h"
#include "lower/lower.h"

namespace tw {
namespace {

/// How far each of the comparisons of indices that make up `condition` is from failing. Gives
/// nothing if it has other parts.
std::vector<Expr> margins_of(const Expr& condition) {
  const std::vector<Expr>& args = condition->args;
  if (condition->kind == Kind::Lt && std::ranges::all_of(args, is_index))
    return {Polynomial(args[1] - args[0] - 1).to_expr()};
  if (condition->kind != Kind::And) return {};
  std::vector<Expr> margins = margins_of(args[0]);
  const std::vector<Expr> more = margins_of(args[1]);
  if (margins.empty() || more.empty()) return {};
  margins.insert(margins.end(), more.begin(), more.end());
  return margins;
}

/// The body of one vectorized loop, for where a condition holds that makes it simpler.
class UsualCase {
 public:
  using Rule = Expr (UsualCase::*)(const Expr&);

  explicit UsualCase(const Stmt& loop) : loop_(loop), lane_(loop->variable) {
    visit(loop, [&](const Stmt& stmt) {
      if (stmt->kind == StmtKind::Let) loops_[stmt->variable] = {};
      if (stmt->kind != StmtKind::For) return;
      loops_[stmt->variable] = {0, bounds_of(stmt->value - 1, loops_).max};
    });
  }

  /// The loop in two versions, if the rule changes it. The simpler one goes through `refine`.
  Stmt choose(Rule rule, const StmtFunction& refine) {
    const auto apply = [&](const Expr& node) { return (this->*rule)(node); };
    const Stmt fast = map_exprs(loop_, [&](const Expr& expr) { return transform(expr, apply); });
    if (known_.empty()) return refine(loop_);
    Simplifier simplifier;
    return if_then(simplifier(condition_), refine(simplify(fast, simplifier, {})), loop_);
  }

  /// Vectors cannot divide, so a choice that all lanes share is made first if it spares them that.
  Expr without_divisions(const Expr& node) {
    if (node->kind != Kind::Select || uses(node->args[0], lane_)) return node;
    const bool spares = divides(node->args[2]) && !divides(node->args[1]);
    return spares && assume(margins_of(node->args[0])) ? node->args[1] : node;
  }

  /// Away from the borders no index is clamped, and no lane takes padding in place of an element.
  Expr without_borders(const Expr& node) {
    if (node->kind == Kind::Load) {
      return with_args(node,
                       {transform(node->args[0], [&](const Expr& e) { return unclamped(e); })});
    }
    if (node->kind != Kind::Select || !node->args[1]->reads_memory) return node;
    const std::vector<Expr> margins = margins_of(node->args[0]);
    // The tail of a loop has only an upper bound, and is left alone.
    const auto is_lower_bound = [&](const Expr& margin) {
      return is_constant(linear_stride(margin, lane_).value_or(0), 1);
    };
    return std::ranges::any_of(margins, is_lower_bound) && assume(margins) ? node->args[1] : node;
  }

 private:
  bool divides(const Expr& expr) const {
    bool found = false;
    visit(expr, [&](const Expr& node) {
      found = found || (node->kind == Kind::Mod && is_index(node) && !as_integer(node->args[1]) &&
                        uses(node, lane_));
    });
    return found;
  }

  /// Adds to the condition that no margin is negative anywhere in the loop, if that can be said.
  bool assume(std::vector<Expr> margins) {
    for (Expr& margin : margins) {
      margin = bounds_of(margin, loops_).min;
      if (!margin.defined() || condition_->depth > max_expr_depth / 2) return false;
    }
    for (const Expr& least : margins) {
      if (known_.emplace(least, true).second) condition_ = condition_ & (least >= 0);
    }
    return !margins.empty();
  }

  Expr unclamped(const Expr& expr) {
    if ((expr->kind != Kind::Min && expr->kind != Kind::Max) || !is_index(expr)) return expr;
    const bool is_first = uses(expr->args[0], lane_);
    const Expr& index = expr->args[is_first ? 0 : 1];
    const Expr& limit = expr->args[is_first ? 1 : 0];
    if (!uses(index, lane_) || uses(limit, lane_)) return expr;
    return assume({expr->kind == Kind::Min ? limit - index : index - limit}) ? index : expr;
  }

  Stmt loop_;
  Expr lane_;
  Expr condition_ = true;
  ExprMap<Interval> loops_;
  ExprMap<bool> known_;
};

}  // namespace

Stmt partition(const Stmt& stmt) {
  if (stmt->kind != StmtKind::For || stmt->loop != LoopKind::Vectorized) {
    return map_children(stmt, {}, partition);
  }
  const auto as_it_is = [](const Stmt& loop) { return loop; };
  return UsualCase(stmt).choose(&UsualCase::without_divisions, [&](const Stmt& loop) {
    if (loop->kind != StmtKind::For) return loop;
    return UsualCase(loop).choose(&UsualCase::without_borders, as_it_is);
  });
}

}  // namespace tw
