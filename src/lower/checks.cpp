#include "lower/checks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/simplifier.h"

namespace tw {
namespace {

/// Deeper formulas are not searched for a clamp.
constexpr int max_levels = 8;

Expr both(Kind kind, const Expr& a, const Expr& b) {
  return a.defined() && b.defined() ? binary(kind, a, b) : Expr();
}

Expr either(Kind kind, const Expr& a, const Expr& b) {
  return !a.defined() ? b : !b.defined() ? a : binary(kind, a, b);
}

Interval bounds(const Expr& expr, int levels) {
  const DType type = expr.dtype();
  const auto wide = [](const Expr& number) { return cast(DType::Int64, number); };
  if (!is_integer(type) || type == DType::UInt64) return {};
  if (is_index(expr) || expr->kind == Kind::Const) return {wide(expr), wide(expr)};
  Interval any =
      type == DType::Int64 ? Interval{} : Interval{wide(lowest(type)), wide(highest(type))};
  if (levels == 0 || expr->kind < Kind::Cast || expr->kind > Kind::Shr) return any;
  const Interval a = bounds(expr->args[0], levels - 1);
  if (expr->kind == Kind::Cast && type == DType::Int64) return a;
  if (expr->args.size() != 2) return any;
  const Interval b = bounds(expr->args[1], levels - 1);
  const std::int64_t number = as_integer(expr->args[1]).value_or(-1);
  if (expr->kind == Kind::Min)
    return {both(Kind::Min, a.min, b.min), either(Kind::Min, a.max, b.max)};
  if (expr->kind == Kind::Max)
    return {either(Kind::Max, a.min, b.min), both(Kind::Max, a.max, b.max)};
  if (expr->kind == Kind::And && number >= 0) return {wide(0), b.max};
  if (expr->kind == Kind::Mod && number > 0) return {wide(0), b.max - 1};
  if (!a.is_bounded() || !b.is_bounded()) return any;
  if ((expr->kind == Kind::Shr || expr->kind == Kind::Div) && number > 0)
    return {binary(expr->kind, a.min, b.min), binary(expr->kind, a.max, b.min)};
  // Sums and products of such bounds are indices, which do not overflow.
  const auto is_modest = [](const Expr& end) {
    return std::abs(as_number(end).value_or(0)) < 0x1p31;
  };
  if (type != DType::Int64 ||
      !std::ranges::all_of(std::array{a.min, a.max, b.min, b.max}, is_modest))
    return any;
  if (expr->kind == Kind::Add) return {a.min + b.min, a.max + b.max};
  if (expr->kind == Kind::Sub) return {a.min - b.max, a.max - b.min};
  return expr->kind == Kind::Mul && number > 0 ? Interval{a.min * number, a.max * number} : any;
}

bool holds(const Expr& condition, Simplifier& simplifier) {
  const std::vector<Expr>& args = condition->args;
  if (condition->kind == Kind::And) return holds(args[0], simplifier) && holds(args[1], simplifier);
  if (condition->kind != Kind::Lt && condition->kind != Kind::Le) return false;
  const Expr worst =
      both(condition->kind, certain_bounds(args[0]).max, certain_bounds(args[1]).min);
  return worst.defined() && simplifier.can_prove(worst);
}

}  // namespace

Interval certain_bounds(const Expr& integer) { return bounds(integer, max_levels); }

Expr without_needless_checks(const Expr& element, const Indices& axes) {
  std::optional<Simplifier> simplifier;
  return transform(element, [&](const Expr& node) {
    if (node->kind != Kind::Require) return node;
    if (!simplifier) {
      Facts facts;
      for (const Expr& axis : axes) {
        const Expr extent = Simplifier()(axis->extent);
        const bool divides = extent->kind == Kind::Div && as_integer(extent->args[1]) > 0;
        facts.assume(divides ? extent->args[0] >= extent->args[1] : extent > 0);
      }
      simplifier.emplace(std::move(facts));
    }
    return holds(node->args[0], *simplifier) ? node->args[1] : node;
  });
}

}  // namespace tw
