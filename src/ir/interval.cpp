#include "ir/interval.h"

#include <algorithm>

#include "ir/facts.h"
#include "ir/simplify.h"

namespace tw {
namespace {

Expr both(Kind kind, const Expr& a, const Expr& b) {
  return a.defined() && b.defined() ? binary(kind, a, b) : Expr();
}

Expr either(Kind kind, const Expr& a, const Expr& b) {
  return !a.defined() ? b : !b.defined() ? a : binary(kind, a, b);
}

class IntervalFinder {
 public:
  explicit IntervalFinder(ExprMap<Interval> variables) : done_(std::move(variables)) {}

  Interval operator()(const Expr& expr) {
    if (const auto found = done_.find(expr); found != done_.end()) return found->second;
    return done_[expr] = is_fixed(expr) ? Interval{expr, expr} : combine(expr);
  }

 private:
  bool is_fixed(const Expr& expr) {
    return !expr->reads_memory && expr->kind != Kind::Require &&
           std::ranges::all_of(expr->args, [&](const Expr& arg) {
             const Interval interval = (*this)(arg);
             return interval.is_point() && same(interval.min, arg);
           });
  }

  Interval combine(const Expr& expr) {
    if (expr.dtype() != DType::Int64) return {};
    if (expr->kind == Kind::Select) return hull((*this)(expr->args[1]), (*this)(expr->args[2]));
    if (expr->kind < Kind::Add || expr->kind > Kind::Max) return {};
    const Interval a = (*this)(expr->args[0]);
    const Interval b = (*this)(expr->args[1]);
    if (a.is_point() && b.is_point()) {
      const Expr value = binary(expr->kind, a.min, b.min);
      return {value, value};
    }
    switch (expr->kind) {
      case Kind::Add: return {both(Kind::Add, a.min, b.min), both(Kind::Add, a.max, b.max)};
      case Kind::Sub: return {both(Kind::Sub, a.min, b.max), both(Kind::Sub, a.max, b.min)};
      case Kind::Min: return {both(Kind::Min, a.min, b.min), either(Kind::Min, a.max, b.max)};
      case Kind::Max: return {either(Kind::Max, a.min, b.min), both(Kind::Max, a.max, b.max)};
      case Kind::Mul: return a.is_point() ? scale(Kind::Mul, b, a) : scale(Kind::Mul, a, b);
      case Kind::Div: return scale(Kind::Div, a, b);
      default: return remainder(a, b);
    }
  }

  Interval scale(Kind kind, const Interval& x, const Interval& factor) const {
    if (!factor.is_point()) return {};
    const Range sign = facts_.range(factor.min);
    const Interval ends{both(kind, x.min, factor.min), both(kind, x.max, factor.min)};
    if (sign.min >= 0) return ends;
    return sign.max <= 0 ? Interval{ends.max, ends.min} : Interval{};
  }

  Interval remainder(const Interval& x, const Interval& divisor) const {
    if (!divisor.is_point()) return {};
    const std::int64_t least = facts_.range(divisor.min).min;
    // The number of a tile is one point, though its two ends are written differently.
    if (x.is_bounded() && same(simplify(x.min), simplify(x.max)))
      return {x.min % divisor.min, x.min % divisor.min};
    if (least > 0) return {0, divisor.min - 1};
    if (least < 0 || !x.is_bounded()) return {};
    const Expr zero = divisor.min == 0;
    return {select(zero, x.min, 0), select(zero, x.max, divisor.min - 1)};
  }

  Facts facts_;
  ExprMap<Interval> done_;
};

}  // namespace

Interval bounds_of(const Expr& expr, const ExprMap<Interval>& variables) {
  return IntervalFinder(variables)(expr);
}

Interval hull(const Interval& a, const Interval& b) {
  return {both(Kind::Min, a.min, b.min), both(Kind::Max, a.max, b.max)};
}

}  // namespace tw
