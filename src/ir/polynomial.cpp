#include "ir/polynomial.h"

#include <algorithm>
#include <compare>
#include <functional>
#include <limits>
#include <tuple>
#include <utility>

#include "ir/scalar.h"

namespace tw {
namespace {

using Term = Polynomial::Term;

// A product that would pass either limit stays one atom.
constexpr std::size_t max_terms = 256;
constexpr std::size_t max_degree = 8;

std::int64_t wrap(std::uint64_t bits) { return static_cast<std::int64_t>(bits); }

std::strong_ordering compare(const std::vector<Expr>& a, const std::vector<Expr>& b);

/// By structure and age, and never by hash, so that the order is the same in every process.
std::strong_ordering compare(const Expr& a, const Expr& b) {
  if (same(a, b)) return std::strong_ordering::equal;
  if (a->kind != b->kind) return a->kind <=> b->kind;
  const auto key = [](const Expr& e) {
    return std::make_tuple(e->kind, e->dtype, e->id, e->value.integer,
                           std::bit_cast<std::uint64_t>(e->value.real), e->function, e->in_bounds,
                           e->tensor.defined() ? e->tensor->id : 0, std::string_view(e->name));
  };
  const auto order = key(a) <=> key(b);
  return std::is_neq(order) ? order : compare(a->args, b->args);
}

/// Longer lists come first, which makes this an order of monomials that division can rely on.
std::strong_ordering compare(const std::vector<Expr>& a, const std::vector<Expr>& b) {
  if (a.size() != b.size()) return b.size() <=> a.size();
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (const auto order = compare(a[i], b[i]); std::is_neq(order)) return order;
  }
  return std::strong_ordering::equal;
}

bool precedes(const Expr& a, const Expr& b) { return std::is_lt(compare(a, b)); }

std::size_t degree(const Polynomial& p) { return p.is_zero() ? 0 : p.terms()[0].atoms.size(); }

std::optional<Term> divide_term(const Term& term, const Term& divisor) {
  if (floor_mod(term.coefficient, divisor.coefficient) != 0 ||
      !std::ranges::includes(term.atoms, divisor.atoms, precedes)) {
    return std::nullopt;
  }
  Term quotient{floor_div(term.coefficient, divisor.coefficient), {}};
  std::ranges::set_difference(term.atoms, divisor.atoms, std::back_inserter(quotient.atoms),
                              precedes);
  return quotient;
}

/// Appends the terms of `factor * expr`, in any order and without joining like ones.
void collect(const Expr& expr, std::uint64_t factor, std::vector<Term>& terms) {
  const auto add = [&](std::uint64_t coefficient, std::vector<Expr> atoms) {
    if (coefficient * factor != 0) terms.push_back({wrap(coefficient * factor), std::move(atoms)});
  };
  if (expr->kind == Kind::Const) return add(expr->value.integer, {});
  if (expr->kind == Kind::Add || expr->kind == Kind::Sub) {
    collect(expr->args[0], factor, terms);
    return collect(expr->args[1], expr->kind == Kind::Add ? factor : -factor, terms);
  }
  if (expr->kind != Kind::Mul) return add(1, {expr});
  if (expr->args[1]->kind == Kind::Const)
    return collect(expr->args[0], factor * expr->args[1]->value.integer, terms);
  const Polynomial a(expr->args[0]);
  const Polynomial b(expr->args[1]);
  if (a.terms().size() * b.terms().size() > max_terms || degree(a) + degree(b) > max_degree)
    return add(1, {expr});
  const Polynomial expanded = a * b;
  for (const Term& term : expanded.terms()) add(term.coefficient, term.atoms);
}

}  // namespace

Polynomial::Polynomial(std::int64_t constant) : Polynomial(Term{constant, {}}) {}

Polynomial::Polynomial(Term term) {
  if (term.coefficient != 0) terms_.push_back(std::move(term));
}

Polynomial::Polynomial(const Expr& expr) {
  collect(expr, 1, terms_);
  const auto before = [](const Term& a, const Term& b) {
    return std::is_lt(compare(a.atoms, b.atoms));
  };
  if (std::ranges::adjacent_find(terms_, std::not_fn(before)) == terms_.end()) return;
  std::ranges::sort(terms_, before);
  for (std::size_t i = 1; i < terms_.size(); ++i) {
    if (before(terms_[i - 1], terms_[i])) continue;
    const std::uint64_t earlier = std::exchange(terms_[i - 1].coefficient, 0);
    terms_[i].coefficient = wrap(earlier + terms_[i].coefficient);
  }
  std::erase_if(terms_, [](const Term& term) { return term.coefficient == 0; });
}

Expr Polynomial::to_expr() const {
  const auto subtracts = [](const Term& term) {
    return term.coefficient < 0 && term.coefficient != std::numeric_limits<std::int64_t>::min();
  };
  const auto scaled = [](const Term& term, std::int64_t factor) {
    if (term.atoms.empty()) return integer(DType::Int64, factor);
    return factor == 1 ? product(term.atoms) : product(term.atoms) * integer(DType::Int64, factor);
  };
  // A sum starts with a term that it adds, where it has one.
  const auto first = std::ranges::find_if_not(terms_, subtracts);
  Expr sum = first != terms_.end() ? scaled(*first, first->coefficient) : integer(DType::Int64, 0);
  for (auto term = terms_.begin(); term != terms_.end(); ++term) {
    if (term == first) continue;
    sum = subtracts(*term) ? sum - scaled(*term, -term->coefficient)
                           : sum + scaled(*term, term->coefficient);
  }
  return sum;
}

std::int64_t Polynomial::constant_term() const {
  return !terms_.empty() && terms_.back().atoms.empty() ? terms_.back().coefficient : 0;
}

std::optional<std::int64_t> Polynomial::as_constant() const {
  if (degree(*this) > 0) return std::nullopt;
  return constant_term();
}

std::vector<Expr> Polynomial::atoms() const {
  std::vector<Expr> atoms;
  for (const Term& term : terms_) {
    for (const Expr& atom : term.atoms) {
      if (!is_among(atom, atoms)) atoms.push_back(atom);
    }
  }
  return atoms;
}

std::pair<Polynomial, Polynomial> Polynomial::divide(const Polynomial& divisor) const {
  if (divisor.is_zero()) return {0, *this};
  Polynomial quotient;
  if (divisor.terms_.size() == 1) {
    Polynomial others;  // Dividing by one term keeps the order.
    for (const Term& term : terms_) {
      auto factor = divide_term(term, divisor.terms_[0]);
      (factor ? quotient : others).terms_.push_back(std::move(factor).value_or(term));
    }
    return {std::move(quotient), std::move(others)};
  }
  Polynomial rest = *this;
  // Taking a multiple of the divisor away changes only the terms from the current one on.
  for (std::size_t i = 0; i < rest.terms_.size();) {
    if (auto factor = divide_term(rest.terms_[i], divisor.terms_[0])) {
      const Polynomial step(std::move(*factor));
      quotient = quotient + step;
      rest = rest - step * divisor;
    } else {
      ++i;
    }
  }
  return {quotient, rest};
}

Polynomial operator+(const Polynomial& a, const Polynomial& b) {
  Polynomial sum;
  sum.terms_.reserve(a.terms_.size() + b.terms_.size());
  auto x = a.terms_.begin();
  auto y = b.terms_.begin();
  while (x != a.terms_.end() && y != b.terms_.end()) {
    const auto order = compare(x->atoms, y->atoms);
    if (std::is_neq(order)) {
      sum.terms_.push_back(std::is_lt(order) ? *x++ : *y++);
      continue;
    }
    const std::int64_t total = wrap(static_cast<std::uint64_t>(x->coefficient) + y->coefficient);
    if (total != 0) sum.terms_.push_back({total, x->atoms});
    ++x;
    ++y;
  }
  sum.terms_.insert(sum.terms_.end(), x, a.terms_.end());
  sum.terms_.insert(sum.terms_.end(), y, b.terms_.end());
  return sum;
}

Polynomial operator-(const Polynomial& a, const Polynomial& b) {
  Polynomial negated = b;
  for (Term& term : negated.terms_)
    term.coefficient = wrap(-static_cast<std::uint64_t>(term.coefficient));
  return a.is_zero() ? negated : a + negated;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  if (a.terms_.size() > b.terms_.size()) return b * a;
  Polynomial total;
  for (const Term& x : a.terms_) {
    Polynomial row;  // Multiplying by one term keeps the order.
    row.terms_.reserve(b.terms_.size());
    for (const Term& y : b.terms_) {
      Term term{wrap(static_cast<std::uint64_t>(x.coefficient) * y.coefficient), {}};
      term.atoms.reserve(x.atoms.size() + y.atoms.size());
      std::ranges::merge(x.atoms, y.atoms, std::back_inserter(term.atoms), precedes);
      if (term.coefficient != 0) row.terms_.push_back(std::move(term));
    }
    total = total.is_zero() ? std::move(row) : total + row;
  }
  return total;
}

std::optional<Expr> linear_stride(const Expr& expr, const Expr& variable) {
  const auto [stride, rest] = Polynomial(expr).divide(Polynomial(variable));
  for (const Polynomial* part : {&stride, &rest}) {
    for (const Expr& atom : part->atoms()) {
      if (uses(atom, variable)) return std::nullopt;
    }
  }
  return stride.to_expr();
}

}  // namespace tw
