#include "ir/simplifier.h"

#include <algorithm>
#include <numeric>

#include "ir/scalar.h"

namespace tw {
namespace {

/// Constants beyond this are sentinels such as "to the end", which rearranging would overflow.
constexpr std::int64_t largest_index = 1L << 56;

bool is_tame_index(const Expr& expr) {
  return is_index(expr) && std::ranges::all_of(Polynomial(expr).terms(), [](const auto& term) {
           return term.coefficient > -largest_index && term.coefficient < largest_index;
         });
}

int count_divisions(const Polynomial& p) {
  return static_cast<int>(std::ranges::count_if(p.atoms(), [](const Expr& atom) {
    return atom->kind == Kind::Div || atom->kind == Kind::Mod;
  }));
}

/// The atom of which `p` is one plus a constant, if it applies `kind` to a positive constant.
Expr lone_atom(const Polynomial& p, Kind kind) {
  const Polynomial varying = p - p.constant_term();
  if (varying.terms().size() != 1) return {};
  const Polynomial::Term& term = varying.terms()[0];
  if (term.coefficient != 1 || term.atoms.size() != 1 || term.atoms[0]->kind != kind) return {};
  const auto divisor = as_integer(term.atoms[0]->args[1]);
  return divisor > 0 && divisor < (1L << 28) ? term.atoms[0] : Expr();
}

/// As `Polynomial::divide`, but the rest also has a constant term in [0, divisor).
std::pair<Polynomial, Polynomial> take_multiples(const Polynomial& x, std::int64_t divisor) {
  const auto [quotient, rest] = x.divide(divisor);
  const std::int64_t carry = floor_div(rest.constant_term(), divisor);
  return {quotient + carry, rest - carry * divisor};
}

}  // namespace

Simplifier Simplifier::inside_loop(const Expr& variable, const Expr& extent) const {
  Facts facts = facts_;
  facts.enter_loop(variable, extent);
  return Simplifier(std::move(facts));
}

Simplifier Simplifier::assuming(const Expr& condition, bool holds) const {
  Facts facts = facts_;
  facts.assume(condition, holds);
  return Simplifier(std::move(facts));
}

Expr Simplifier::operator()(const Expr& expr) {
  if (expr->kind == Kind::Const) return cast(expr.dtype(), expr);
  if (expr->kind == Kind::Reduce) return expr;
  if (const auto found = done_.find(expr); found != done_.end()) return found->second;
  Expr result;
  if (expr->kind == Kind::Select) {
    // Looking at the condition first spares the work on a side that is never chosen.
    if (const auto known = as_integer((*this)(expr->args[0]))) {
      result = (*this)(expr->args[*known != 0 ? 1 : 2]);
    }
  }
  if (!result.defined()) {
    result = rewrite(map_children(expr, [&](const Expr& child) { return (*this)(child); }));
  }
  done_.emplace(expr, result);
  done_.emplace(result, result);
  return result;
}

Expr Simplifier::rewrite(const Expr& expr) {
  const Kind kind = expr->kind;
  if (expr.dtype() == DType::Int64 && kind >= Kind::Add && kind <= Kind::Mul) {
    return recombine(Polynomial(expr)).to_expr();
  }
  if (kind == Kind::Var && is_index(expr)) {
    const Range range = facts_.range(expr);
    return range.min == range.max ? integer(DType::Int64, range.min) : expr;
  }
  if ((kind == Kind::And || kind == Kind::Or) && same(expr->args[0], expr->args[1])) {
    return expr->args[0];
  }
  if (kind < Kind::Div || kind > Kind::Le || !std::ranges::all_of(expr->args, is_tame_index)) {
    return expr;
  }
  if (kind >= Kind::Eq) return comparison(expr);
  const Polynomial a(expr->args[0]);
  const Polynomial b(expr->args[1]);
  if (kind == Kind::Div) return divide(a, b).quotient.to_expr();
  if (kind == Kind::Mod) return divide(a, b).remainder.to_expr();
  if (facts_.is_nonnegative(b - a)) return expr->args[kind == Kind::Min ? 0 : 1];
  if (facts_.is_nonnegative(a - b)) return expr->args[kind == Kind::Min ? 1 : 0];
  // A constant goes second, so that either order gives the same result.
  return a.as_constant() ? binary(kind, expr->args[1], expr->args[0]) : expr;
}

Expr Simplifier::comparison(const Expr& expr) {
  Polynomial gap = Polynomial(expr->args[1]) - Polynomial(expr->args[0]);
  const bool ordering = expr->kind == Kind::Lt || expr->kind == Kind::Le;
  if (expr->kind == Kind::Le) gap = gap + 1;
  gap = recombine(gap);
  if (facts_.is_nonnegative(gap - 1)) return expr->kind != Kind::Eq;
  if (ordering && facts_.is_nonnegative(0 - gap)) return false;
  if (!ordering && facts_.is_nonnegative(-1 - gap)) return expr->kind == Kind::Ne;
  Polynomial larger;
  for (const Polynomial::Term& term : gap.terms()) {
    if (term.coefficient > 0) larger = larger + Polynomial(term);
  }
  return binary(ordering ? Kind::Lt : expr->kind, (larger - gap).to_expr(), larger.to_expr());
}

Simplifier::Division Simplifier::divide(const Polynomial& x, const Polynomial& divisor) {
  if (const auto constant = divisor.as_constant(); constant > 0) {
    return divide_by_constant(x, *constant);
  }
  const auto [quotient, rest] = x.divide(divisor);
  if (facts_.is_nonnegative(rest) && facts_.is_nonnegative(divisor - rest - 1)) {
    return {quotient, rest};
  }
  const Expr a = x.to_expr();
  const Expr b = divisor.to_expr();
  return {Polynomial(a / b), rest.is_zero() ? rest : Polynomial(a % b)};
}

Simplifier::Division Simplifier::divide_by_constant(const Polynomial& x, std::int64_t divisor) {
  const auto [whole, rest] = take_multiples(x, divisor);
  if (const Range range = facts_.range(rest);
      floor_div(range.min, divisor) == floor_div(range.max, divisor)) {
    const std::int64_t carry = floor_div(range.min, divisor);
    return {whole + carry, rest - carry * divisor};
  }
  // (g * a + b) / (g * d) is a / d where b lies in [0, g).
  for (const Polynomial::Term& term : rest.terms()) {
    const std::int64_t common = std::gcd(term.coefficient, divisor);
    if (common == 1 || term.atoms.empty()) continue;
    const auto [coarse, fine] = take_multiples(rest, common);
    if (const Range range = facts_.range(fine); range.min < 0 || range.max >= common) continue;
    const Division inner = divide_by_constant(coarse, divisor / common);
    return {whole + inner.quotient, inner.remainder * common + fine};
  }
  const Expr dividend = rest.to_expr();
  Division result{whole + Polynomial(dividend / divisor), Polynomial(dividend % divisor)};
  if (const Expr inner = lone_atom(rest, Kind::Div); inner.defined() && divisor < (1L << 28)) {
    const std::int64_t first = inner->args[1]->value.integer;
    const Polynomial shifted = Polynomial(inner->args[0]) + rest.constant_term() * first;
    result.quotient = whole + divide_by_constant(shifted, first * divisor).quotient;
  }
  if (const Expr inner = lone_atom(rest, Kind::Mod); inner.defined() && rest.constant_term() == 0) {
    if (const std::int64_t period = inner->args[1]->value.integer; period % divisor == 0) {
      const Division direct = divide_by_constant(Polynomial(inner->args[0]), divisor);
      return {whole + divide_by_constant(direct.quotient, period / divisor).remainder,
              direct.remainder};
    }
  }
  return result;
}

/// Turns `x / d * d + x % d` back into `x`, wherever that leaves fewer divisions.
Polynomial Simplifier::recombine(Polynomial p) {
  for (int divisions = count_divisions(p); divisions > 1;) {
    const int before = divisions;
    for (const Expr& atom : p.atoms()) {
      if (atom->kind != Kind::Mod || !std::ranges::all_of(atom->args, is_tame_index)) continue;
      const Polynomial x(atom->args[0]);
      const Polynomial divisor(atom->args[1]);
      const auto [factor, rest] = p.divide(Polynomial(atom));
      Polynomial candidate = rest + factor * (x - divisor * divide(x, divisor).quotient);
      if (const int count = count_divisions(candidate); count < divisions) {
        p = std::move(candidate);
        divisions = count;
      }
    }
    if (divisions == before) break;
  }
  return p;
}

}  // namespace tw
