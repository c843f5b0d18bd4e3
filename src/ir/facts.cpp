#include "ir/facts.h"

#include <algorithm>
#include <bit>

#include "ir/scalar.h"

namespace tw {
namespace {

constexpr std::int64_t unbounded = Range::unbounded;
constexpr int search_budget = 48;  // Eliminations for one question.
constexpr std::int64_t max_stride = std::int64_t{1} << 47;

bool is_finite(std::int64_t x) { return x > -unbounded && x < unbounded; }

std::int64_t saturating_product(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (a == 0 || b == 0) return 0;
  if (is_finite(a) && is_finite(b) && !__builtin_mul_overflow(a, b, &result)) {
    return std::max(result, -unbounded);
  }
  return (a < 0) != (b < 0) ? -unbounded : unbounded;
}

std::int64_t sum_or(std::int64_t a, std::int64_t b, std::int64_t unknown) {
  std::int64_t result = 0;
  const bool exact = is_finite(a) && is_finite(b) && !__builtin_add_overflow(a, b, &result);
  return exact && is_finite(result) ? result : unknown;
}

Range operator*(Range a, Range b) {
  const auto [low, high] =
      std::minmax({saturating_product(a.min, b.min), saturating_product(a.min, b.max),
                   saturating_product(a.max, b.min), saturating_product(a.max, b.max)});
  return {low, high};
}

Range intersect(Range a, Range b) { return {std::max(a.min, b.min), std::min(a.max, b.max)}; }

std::int64_t rounded_down(std::int64_t x, std::int64_t d) {
  return is_finite(x) ? floor_div(x, d) : x;
}
std::int64_t rounded_up(std::int64_t x, std::int64_t d) {
  return is_finite(x) ? ceil_div(x, d) : x;
}

/// Whether multiplying two such polynomials cannot overflow a coefficient.
bool is_modest(const Polynomial& p) {
  return std::ranges::all_of(p.terms(), [](const Polynomial::Term& term) {
    return term.coefficient > -(1L << 30) && term.coefficient < (1L << 30);
  });
}

}  // namespace

void Facts::enter_loop(const Expr& variable, const Expr& extent) {
  Known known{.level = ++depth_, .range = {0, sum_or(range(extent).max, -1, unbounded)}};
  if (is_index(extent) && extent->kind != Kind::Const) {
    known.upper.push_back({1, Polynomial(extent) - 1});
  }
  known_[variable] = std::make_shared<const Known>(std::move(known));
  ranges_.clear();
}

void Facts::assume(const Expr& condition, bool holds) {
  const Kind kind = condition->kind;
  if (kind == Kind::Not) return assume(condition->args[0], !holds);
  if (kind == (holds ? Kind::And : Kind::Or)) {
    for (const Expr& part : condition->args) assume(part, holds);
  }
  if (kind < Kind::Eq || kind > Kind::Le || !std::ranges::all_of(condition->args, is_index)) return;
  const Polynomial gap = Polynomial(condition->args[1]) - Polynomial(condition->args[0]);
  if (kind == Kind::Lt || kind == Kind::Le) {
    const Polynomial slack = gap - (kind == Kind::Lt ? 1 : 0);
    assume_nonnegative(holds ? slack : -1 - slack);
  } else if (holds == (kind == Kind::Eq)) {
    assume_nonnegative(gap);
    assume_nonnegative(0 - gap);
  }
}

void Facts::assume_nonnegative(const Polynomial& p) {
  if (p.as_constant() || !is_modest(p)) return;
  const Expr atom = innermost_atom(p);
  const auto [factor, rest] = p.divide(Polynomial(atom));
  const auto scale = factor.as_constant();
  if (!scale) return;
  const auto earlier = known_.find(atom);
  Known known = earlier == known_.end() ? Known{} : *earlier->second;
  const std::int64_t slack = range(rest).max;
  if (*scale > 0) {
    known.lower.push_back({*scale, 0 - rest});
    known.range = intersect(known.range, {.min = rounded_up(-slack, *scale)});
  } else {
    known.upper.push_back({-*scale, rest});
    known.range = intersect(known.range, {.max = rounded_down(slack, -*scale)});
  }
  known_[atom] = std::make_shared<const Known>(std::move(known));
  ranges_.clear();
}

Range Facts::range(const Polynomial& p) const {
  Range total{0, 0};
  for (const Polynomial::Term& term : p.terms()) {
    Range part{std::max(term.coefficient, -unbounded), std::max(term.coefficient, -unbounded)};
    for (const Expr& atom : term.atoms) part = part * atom_range(atom);
    // Such a factor belongs to a hash, whose product wraps.
    const bool is_huge = term.coefficient > max_stride || term.coefficient < -max_stride;
    if (is_huge && !term.atoms.empty() && !(is_finite(part.min) && is_finite(part.max))) return {};
    total = {sum_or(total.min, part.min, -unbounded), sum_or(total.max, part.max, unbounded)};
  }
  return total;
}

Range Facts::atom_range(const Expr& atom) const {
  if (const auto found = ranges_.find(atom); found != ranges_.end()) return found->second;
  Range result = operation_range(atom);
  if (const auto known = known_.find(atom); known != known_.end()) {
    result = intersect(result, known->second->range);
  }
  return ranges_[atom] = result;
}

Range Facts::operation_range(const Expr& atom) const {
  const auto operand = [&](int i) { return range(atom->args[i]); };
  switch (atom->kind) {
    case Kind::Var:
      if (atom->extent.defined()) {
        return {0, std::max<std::int64_t>(0, sum_or(range(atom->extent).max, -1, unbounded))};
      }
      return atom->nonnegative ? Range{.min = 0} : Range{};
    case Kind::Cast: {
      const DType from = atom->args[0].dtype();
      if (is_float(from) || size_of(from) == 8) return {};
      return {lowest(from)->value.integer, highest(from)->value.integer};
    }
    case Kind::Min:
      return {std::min(operand(0).min, operand(1).min), std::min(operand(0).max, operand(1).max)};
    case Kind::Max:
      return {std::max(operand(0).min, operand(1).min), std::max(operand(0).max, operand(1).max)};
    case Kind::Select:
      return {std::min(operand(1).min, operand(2).min), std::max(operand(1).max, operand(2).max)};
    case Kind::Div: {
      const Range x = operand(0);
      const Range d = operand(1);
      if (d.min > 0 && d.min == d.max)
        return {rounded_down(x.min, d.min), rounded_down(x.max, d.min)};
      if (d.min < 0) return {};
      return {std::min<std::int64_t>(x.min, 0), std::max<std::int64_t>(x.max, 0)};
    }
    case Kind::Mod: {
      const Range x = operand(0);
      const Range d = operand(1);
      Range result = d.min > 0 ? Range{0, sum_or(d.max, -1, unbounded)} : Range{};
      return d.min >= 0 && x.min >= 0 ? intersect(result, {0, x.max}) : result;
    }
    case Kind::Xor: {
      const std::int64_t most = std::max(operand(0).max, operand(1).max);
      if (std::min(operand(0).min, operand(1).min) < 0 || most < 0 || most > max_stride) return {};
      return {0, static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(most + 1)) - 1};
    }
    default: return {};
  }
}

/// Symbols are outermost, then axes that no loop has bound, then loops from the outside in.
int Facts::level(const Expr& expr) const {
  // A shallow expression is walked as a tree, which is cheaper than remembering its parts.
  constexpr int max_tree_depth = 8;
  int deepest = 0;
  if (expr->depth > max_tree_depth) {
    visit(expr, [&](const Expr& node) {
      if (node->kind == Kind::Var) deepest = std::max(deepest, level(node));
    });
    return deepest;
  }
  for (const Expr& arg : expr->args) deepest = std::max(deepest, level(arg));
  if (expr->kind != Kind::Var) return deepest;
  const auto known = known_.find(expr);
  const int loop = known == known_.end() ? 0 : known->second->level;
  return loop > 0 ? loop + 1 : expr->extent.defined() ? 1 : 0;
}

Expr Facts::innermost_atom(const Polynomial& p) const {
  Expr best;
  std::pair<int, int> best_rank{-1, 0};
  const std::vector<Expr> atoms = p.atoms();
  if (atoms.size() == 1) return atoms[0];
  for (const Expr& atom : atoms) {
    const std::pair rank{level(atom), atom->depth};
    if (rank >= best_rank) std::tie(best, best_rank) = std::tie(atom, rank);
  }
  return best;
}

std::vector<Facts::Bound> Facts::bounds(const Expr& atom, bool lower) const {
  std::vector<Bound> result;
  const auto known = known_.find(atom);
  if (known != known_.end()) result = lower ? known->second->lower : known->second->upper;
  std::ranges::reverse(result);  // The latest is usually the tightest.
  const auto operand = [&](int i) { return Polynomial(atom->args[i]); };
  if (atom->kind == Kind::Var && !lower && atom->extent.defined() && is_index(atom->extent) &&
      (known == known_.end() || known->second->level == 0)) {
    result.push_back({1, Polynomial(atom->extent) - 1});
  }
  if (!is_index(atom)) return result;
  if (atom->kind == (lower ? Kind::Max : Kind::Min)) {
    result.push_back({1, operand(0)});
    result.push_back({1, operand(1)});
  }
  if (const auto d = atom->kind == Kind::Div ? as_integer(atom->args[1]) : std::nullopt; d > 0) {
    result.push_back({*d, operand(0) - (lower ? *d - 1 : 0)});
  }
  if (atom->kind == Kind::Mod && !lower && range(operand(1)).min > 0) {
    result.push_back({1, operand(1) - 1});
  }
  return result;
}

/// A lower bound, found by replacing the innermost atom with each of its own bounds in turn. The
/// search ends early at `goal`.
std::int64_t Facts::minimum(const Polynomial& p, std::int64_t goal, int& budget) const {
  const Range quick = range(p);
  std::int64_t best = quick.min;
  if (best >= goal || best == quick.max || --budget < 0 || !is_modest(p)) return best;
  const Expr atom = innermost_atom(p);
  const auto [factor, rest] = p.divide(Polynomial(atom));
  const Range sign = range(factor);
  const bool lower = sign.min >= 0;
  const auto with = [&, &factor = factor, &rest = rest](const Bound& bound) {
    if (!is_modest(bound.value) || !is_modest(bound.scale)) return -unbounded;
    const std::int64_t scaled_goal =
        sum_or(saturating_product(goal - 1, bound.scale), 1, unbounded);
    return rounded_up(minimum(factor * bound.value + rest * bound.scale, scaled_goal, budget),
                      bound.scale);
  };
  if (is_index(atom) &&
      (atom->kind == Kind::Select || atom->kind == (lower ? Kind::Min : Kind::Max))) {
    const std::size_t last = atom->args.size() - 1;
    best = std::max(best, std::min(with({1, Polynomial(atom->args[last - 1])}),
                                   with({1, Polynomial(atom->args[last])})));
  }
  if (!lower && sign.max > 0) return best;
  std::vector<Bound> candidates = bounds(atom, lower);
  const std::int64_t extreme = lower ? atom_range(atom).min : atom_range(atom).max;
  if (is_finite(extreme)) candidates.push_back({1, extreme});
  for (const Bound& bound : candidates) {
    if (best < goal) best = std::max(best, with(bound));
  }
  return best;
}

bool Facts::is_nonnegative(const Polynomial& p) const {
  if (range(p).max < 0) return false;
  int budget = search_budget;
  return minimum(p, 0, budget) >= 0;
}

std::optional<std::int64_t> Facts::upper_bound(const Expr& expr) const {
  int budget = 4 * search_budget;
  const std::int64_t bound = -minimum(0 - Polynomial(expr), unbounded, budget);
  return is_finite(bound) ? std::optional(bound) : std::nullopt;
}

}  // namespace tw
