#include "lower/usual_case.h"

#include <algorithm>
#include <cmath>

#include "ir/interval.h"
#include "ir/simplifier.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "lower/lower.h"
#include "lower/samples.h"

namespace tw {
namespace {

/// How far each of the comparisons of indices that make up `condition` is from failing. Gives
/// nothing if it has other parts.
std::vector<Expr> margins_of(const Expr& condition) {
  const std::vector<Expr>& args = condition->args;
  if (condition->kind == Kind::Lt && std::ranges::all_of(args, is_index))
    return {args[1] - args[0] - 1};
  if (condition->kind != Kind::And) return {};
  std::vector<Expr> margins = margins_of(args[0]);
  const std::vector<Expr> more = margins_of(args[1]);
  if (margins.empty() || more.empty()) return {};
  margins.insert(margins.end(), more.begin(), more.end());
  return margins;
}

/// As in a hash, or with a sentinel such as "to the end".
bool may_wrap(const Expr& index) {
  bool found = false;
  visit(index, [&](const Expr& node) {
    found = found || (is_index(node) && std::abs(as_number(node).value_or(0)) > 0x1p47);
  });
  return found;
}

/// What is taken to hold throughout one vectorized loop: that some margins are not negative.
class Assumptions {
 public:
  explicit Assumptions(const Stmt& loop) {
    visit(loop, [&](const Stmt& stmt) {
      if (stmt->kind == StmtKind::Let) loops_[stmt->variable] = {};
      if (stmt->kind != StmtKind::For) return;
      loops_[stmt->variable] = {0, bounds_of(stmt->value - 1, loops_).max};
    });
  }

  bool empty() const { return margins_.empty(); }

  /// The least that each margin gets in the loop; nothing unless all are known, and may be enough.
  std::vector<Expr> least(std::vector<Expr> margins) const {
    for (Expr& margin : margins) {
      if (may_wrap(margin)) return {};
      margin = bounds_of(Polynomial(margin).to_expr(), loops_).min;
      if (!margin.defined() || as_integer(margin).value_or(0) < 0) return {};
    }
    return std::ssize(margins_) < max_expr_depth / 4 ? margins : std::vector<Expr>{};
  }

  /// Of margins that differ by a constant, as those of a window's taps do, the smallest decides.
  bool add(const std::vector<Expr>& least) {
    for (const Expr& margin : least) {
      const Polynomial p(margin);
      const auto like = std::ranges::find_if(
          margins_, [&](const Polynomial& other) { return (other - p).as_constant().has_value(); });
      if (like == margins_.end()) {
        margins_.push_back(p);
      } else if ((*like - p).constant_term() > 0) {
        *like = p;
      }
    }
    return !least.empty();
  }

  /// The margins that use `counter` come last, so that the others are tested outside its loop.
  std::optional<Version> version(const Stmt& simpler, const Expr& counter = {}) const {
    Expr condition = true;
    for (const bool inner : {false, true}) {
      for (const Polynomial& p : margins_) {
        const Expr margin = p.to_expr();
        if (inner == (counter.defined() && uses(margin, counter)))
          condition = condition & (margin >= 0);
      }
    }
    condition = simplify(condition);
    if (is_constant(condition, 0)) return {};
    return Version{condition, simplify(simpler)};
  }

 private:
  ExprMap<Interval> loops_;
  std::vector<Polynomial> margins_;
};

class Interior {
 public:
  Interior(const Stmt& loop, const std::vector<Stmt>& around, Guards guards)
      : loop_(loop), lane_(loop->variable), around_(around), guards_(guards), assumptions_(loop) {}

  std::optional<Version> find() {
    visit_distinct(loop_, [&](const Expr& node) {
      if (node->kind == Kind::Load) note_offset(node->args[0]);
    });
    const Stmt simpler = rewritten(loop_);
    if (!gains_) return {};
    return assumptions_.version(simpler, around_.empty() ? Expr() : around_.back()->variable);
  }

 private:
  bool varies(const Expr& expr) {
    if (expr->args.empty()) return same(expr, lane_);
    if (const auto found = varies_.find(expr); found != varies_.end()) return found->second;
    const bool result = std::ranges::any_of(expr->args, [&](const Expr& e) { return varies(e); });
    return varies_[expr] = result;
  }

  void note_offset(const Expr& part) {
    if (!varies(part) || !offsets_.emplace(part, true).second) return;
    for (const Expr& arg : part->args) note_offset(arg);
  }

  Stmt rewritten(const Stmt& stmt) {
    const ExprFunction on_expr = [&](const Expr& expr) { return rewritten(expr); };
    return map_children(stmt,
                        stmt->kind == StmtKind::If && guards_ == Guards::Keep ? nullptr : on_expr,
                        [&](const Stmt& part) { return rewritten(part); });
  }

  Expr rewritten(const Expr& expr) {
    if (expr->args.empty() || (!expr->reads_memory && !varies(expr))) return expr;
    if (const auto found = done_.find(expr); found != done_.end()) return found->second;
    const Expr node = map_children(expr, [&](const Expr& arg) { return rewritten(arg); });
    const bool is_offset = offsets_.contains(expr);
    Expr result = node;
    if (node->kind == Kind::Require && usually(margins_of(node->args[0]))) {
      result = node->args[1];
    } else if (node->kind == Kind::Select && expr->kind == Kind::Select) {
      // A vector that is inside its row is taken to be in one of the image's rows as well.
      const bool is_padding = !is_offset && !same(node->args[0], expr->args[0]);
      if (is_padding && usually(margins_of(node->args[0]))) result = node->args[1];
    } else if (node->args.size() == 2 && std::ranges::all_of(node->args, is_index)) {
      result = settled(node, is_offset);
    }
    gains_ = gains_ || (!same(result, node) && (is_offset || node->kind == Kind::Require));
    return done_[expr] = result;
  }

  Expr settled(const Expr& node, bool is_offset) {
    const Kind kind = node->kind;
    if (kind < Kind::Mod || kind > Kind::Lt || !varies(node)) return node;
    const Expr& a = node->args[0];
    const Expr& b = node->args[1];
    if (kind == Kind::Mod) return is_offset ? unwrapped(node) : node;
    if (kind >= Kind::Eq) {
      const bool is_less = usually({b - a - 1});
      const Expr margin = is_less ? b - a - 1 : a - b - (kind == Kind::Lt ? 0 : 1);
      if (!is_less && !usually({margin})) return node;
      // The tail of a loop has only an upper bound, and alone is not worth a version.
      const Expr rise = substitute(margin, {{lane_, max_lanes}}) - substitute(margin, {{lane_, 0}});
      gains_ = gains_ || Polynomial(simplify(rise)).as_constant() > 0;
      return kind == Kind::Lt ? is_less : kind == Kind::Ne;
    }
    for (const auto& [index, limit] : {std::pair{a, b}, {b, a}}) {
      const std::vector<Expr> margin{kind == Kind::Min ? limit - index : index - limit};
      const bool is_clamp = is_offset && !varies(limit);
      if (varies(index) &&
          (is_clamp ? assumptions_.add(assumptions_.least(margin)) : usually(margin))) {
        return index;
      }
    }
    return node;
  }

  /// The simplifier may have added one period to an index that can be negative.
  Expr unwrapped(const Expr& remainder) {
    const Expr& period = remainder->args[1];
    if (varies(period) || as_integer(period).value_or(max_lanes) < max_lanes) return remainder;
    for (const Expr& index : {remainder->args[0], remainder->args[0] - period}) {
      if (usually({index, period - 1 - index})) return index;
    }
    return remainder;
  }

  /// Assumes that no margin is negative, if that is so in most iterations of the outer loops.
  bool usually(const std::vector<Expr>& margins) {
    const std::vector<Expr> least = assumptions_.least(margins);
    if (least.empty()) return false;
    if (!samples_) samples_.emplace(around_);
    return samples_->mostly_keep(least) && assumptions_.add(least);
  }

  Stmt loop_;
  Expr lane_;
  const std::vector<Stmt>& around_;
  Guards guards_;
  Assumptions assumptions_;
  std::optional<Samples> samples_;
  ExprMap<bool> varies_;
  ExprMap<bool> offsets_;  ///< The parts of the loads' offsets that differ between lanes.
  ExprMap<Expr> done_;
  bool gains_ = false;
};

}  // namespace

std::optional<Version> without_divisions(const Stmt& loop) {
  const Expr& lane = loop->variable;
  const auto divides = [&](const Expr& expr) {
    bool found = false;
    visit(expr, [&](const Expr& node) {
      found = found || (node->kind == Kind::Mod && is_index(node) && !as_integer(node->args[1]) &&
                        uses(node, lane));
    });
    return found;
  };
  bool chooses = false;
  visit_distinct(loop, [&](const Expr& node) { chooses = chooses || node->kind == Kind::Select; });
  if (!chooses) return {};
  Assumptions assumptions(loop);
  const Stmt simpler = transform(loop, [&](const Expr& node) {
    if (node->kind != Kind::Select || uses(node->args[0], lane)) return node;
    const bool spares = divides(node->args[2]) && !divides(node->args[1]);
    return spares && assumptions.add(assumptions.least(margins_of(node->args[0]))) ? node->args[1]
                                                                                   : node;
  });
  return assumptions.empty() ? std::nullopt : assumptions.version(simpler);
}

std::optional<Version> without_borders(const Stmt& loop, const std::vector<Stmt>& around,
                                       Guards guards) {
  return Interior(loop, around, guards).find();
}

}  // namespace tw
