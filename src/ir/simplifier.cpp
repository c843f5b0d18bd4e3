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

bool is_sum(const Expr& expr) {
  return expr.dtype() == DType::Int64 && (expr->kind == Kind::Add || expr->kind == Kind::Sub);
}

/// `max(max(x, a) + b, c)` as one `max`, and likewise for `min`. Chains of slices make these.
Expr merge_clamps(Kind kind, const Polynomial& varying, std::int64_t limit) {
  const std::int64_t shift = varying.constant_term();
  const Expr inner = (varying - shift).to_expr();
  const auto earlier = inner->kind == kind ? as_integer(inner->args[1]) : std::nullopt;
  if (!earlier || !std::ranges::all_of(inner->args, is_tame_index)) return {};
  return binary(kind, inner->args[0] + shift, binary(kind, Expr(*earlier) + shift, limit));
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

struct Simplifier::Scope {
  Facts facts;
  std::shared_ptr<Scope> parent;
  Scope* root = this;
  Variables affected = 0;        ///< Those of which more is known here than in the parent.
  std::vector<Variables> loops;  ///< From the outermost in.
  ExprMap<Expr> done;

  // Only in the root.
  ExprMap<Variables> variables;
  int variables_seen = 0;
};

Simplifier::Simplifier(Facts facts) : scope_(std::make_shared<Scope>()) {
  scope_->facts = std::move(facts);
}

const Facts& Simplifier::facts() const { return scope_->facts; }

Simplifier Simplifier::inner(Facts facts, Variables affected) const {
  return Simplifier(std::make_shared<Scope>(
      Scope{std::move(facts), scope_, scope_->root, affected, scope_->loops}));
}

Simplifier Simplifier::inside_loop(const Expr& variable, const Expr& extent) const {
  Simplifier result = inner(facts(), variables_of(variable));
  result.scope_->facts.enter_loop(variable, extent);
  result.scope_->loops.push_back(variables_of(variable));
  return result;
}

Simplifier Simplifier::assuming(const Expr& condition, bool holds) const {
  Simplifier result = inner(facts(), affected_by(condition));
  result.scope_->facts.assume(condition, holds);
  return result;
}

Simplifier Simplifier::fixing(const Expr& variable, std::int64_t value) const {
  Simplifier result = inner(facts(), variables_of(variable));
  result.scope_->facts.assume(variable == value);
  return result;
}

Simplifier::Variables Simplifier::variables_of(const Expr& expr) const {
  if (expr->kind == Kind::Const) return 0;
  Scope& root = *scope_->root;
  if (const auto found = root.variables.find(expr); found != root.variables.end())
    return found->second;
  Variables all = expr->kind == Kind::Var ? Variables{1} << (root.variables_seen++ % 64) : 0;
  for (const Expr& arg : expr->args) all |= variables_of(arg);
  return root.variables[expr] = all;
}

/// A comparison bounds its innermost variable, and through that the loops inside.
Simplifier::Variables Simplifier::affected_by(const Expr& condition) const {
  Variables affected = 0;
  if (condition->kind == Kind::And || condition->kind == Kind::Or || condition->kind == Kind::Not) {
    for (const Expr& part : condition->args) affected |= affected_by(part);
    return affected;
  }
  for (auto loop = scope_->loops.rbegin(); loop != scope_->loops.rend(); ++loop) {
    affected |= *loop;
    if ((*loop & variables_of(condition)) != 0) return affected;
  }
  return ~Variables{0};
}

bool Simplifier::belongs_outside(const Expr& expr) const {
  return scope_->parent && (variables_of(expr) & scope_->affected) == 0;
}

Expr Simplifier::operator()(const Expr& expr) {
  if (expr->kind == Kind::Const) return cast(expr.dtype(), expr);
  if (expr->kind == Kind::Reduce) return expr;
  ExprMap<Expr>& done = scope_->done;
  if (const auto found = done.find(expr); found != done.end()) return found->second;
  if (belongs_outside(expr)) return Simplifier(scope_->parent)(expr);
  Expr result = simplified(expr);
  done.emplace(expr, result);
  done.emplace(result, result);
  return result;
}

Expr Simplifier::simplified(const Expr& expr) {
  if (expr->kind == Kind::Select) {
    // Looking at the condition first spares the work on a side that is never chosen.
    if (const auto known = as_integer((*this)(expr->args[0])))
      return (*this)(expr->args[*known != 0 ? 1 : 2]);
  }
  // The parts of a sum that share its scope need no normal form of their own.
  const ExprFunction operand = [&](const Expr& child) {
    const bool continues = is_sum(expr) && is_sum(child) && !scope_->done.contains(child) &&
                           !belongs_outside(child) && !is_sum(child->args[1]);
    return continues ? map_children(child, operand) : (*this)(child);
  };
  const Expr mapped = map_children(expr, operand);
  return belongs_outside(mapped) ? Simplifier(scope_->parent)(mapped) : rewrite(mapped);
}

Expr Simplifier::rewrite(const Expr& expr) {
  const Kind kind = expr->kind;
  if (expr.dtype() == DType::Int64 && kind >= Kind::Add && kind <= Kind::Mul) {
    return recombine(Polynomial(expr)).to_expr();
  }
  if (kind == Kind::Var && is_index(expr)) {
    const Range range = facts().range(expr);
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
  if (facts().is_nonnegative(b - a)) return expr->args[kind == Kind::Min ? 0 : 1];
  if (facts().is_nonnegative(a - b)) return expr->args[kind == Kind::Min ? 1 : 0];
  if (const auto limit = b.as_constant()) {
    if (const Expr merged = merge_clamps(kind, a, *limit); merged.defined()) return (*this)(merged);
  }
  // A constant goes second, so that either order gives the same result.
  return a.as_constant() ? binary(kind, expr->args[1], expr->args[0]) : expr;
}

Expr Simplifier::comparison(const Expr& expr) {
  Polynomial gap = Polynomial(expr->args[1]) - Polynomial(expr->args[0]);
  const bool ordering = expr->kind == Kind::Lt || expr->kind == Kind::Le;
  if (expr->kind == Kind::Le) gap = gap + 1;
  gap = recombine(gap);
  if (facts().is_nonnegative(gap - 1)) return expr->kind != Kind::Eq;
  if (ordering && facts().is_nonnegative(0 - gap)) return false;
  if (!ordering && facts().is_nonnegative(-1 - gap)) return expr->kind == Kind::Ne;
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
  if (facts().is_nonnegative(rest) && facts().is_nonnegative(divisor - rest - 1)) {
    return {quotient, rest};
  }
  const Expr a = x.to_expr();
  const Expr b = divisor.to_expr();
  return {Polynomial(a / b), rest.is_zero() ? rest : Polynomial(a % b)};
}

Simplifier::Division Simplifier::divide_by_constant(const Polynomial& x, std::int64_t divisor) {
  const auto [whole, rest] = take_multiples(x, divisor);
  if (const Range range = facts().range(rest);
      floor_div(range.min, divisor) == floor_div(range.max, divisor)) {
    const std::int64_t carry = floor_div(range.min, divisor);
    return {whole + carry, rest - carry * divisor};
  }
  // (g * a + b) / (g * d) is a / d where b lies in [0, g).
  for (const Polynomial::Term& term : rest.terms()) {
    const std::int64_t common = std::gcd(term.coefficient, divisor);
    if (common == 1 || term.atoms.empty()) continue;
    const auto [coarse, fine] = take_multiples(rest, common);
    if (const Range range = facts().range(fine); range.min < 0 || range.max >= common) continue;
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
      const Polynomial quotient((*this)(atom->args[0] / atom->args[1]));
      Polynomial candidate = rest + factor * (x - divisor * quotient);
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
