#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ir/expr.h"

namespace tw {

/// The normal form of index arithmetic: a sum of products of atoms, which are all the `Int64`
/// expressions other than sums, products and constants. Its arithmetic wraps, as theirs does.
class Polynomial {
 public:
  struct Term {
    std::int64_t coefficient;
    std::vector<Expr> atoms;  ///< Sorted. The constant term has none, and comes last.
  };

  Polynomial(std::int64_t constant = 0);
  explicit Polynomial(const Expr& expr);
  explicit Polynomial(Term term);

  Expr to_expr() const;
  const std::vector<Term>& terms() const { return terms_; }
  std::int64_t constant_term() const;
  std::optional<std::int64_t> as_constant() const;
  bool is_zero() const { return terms_.empty(); }

  /// Each atom, once.
  std::vector<Expr> atoms() const;

  /// The `quotient` and `rest` for which this is `quotient * divisor + rest`. The quotient takes
  /// every term that the divisor's leading term divides.
  std::pair<Polynomial, Polynomial> divide(const Polynomial& divisor) const;

  friend Polynomial operator+(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator-(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);

 private:
  std::vector<Term> terms_;
};

/// How much `expr` grows when `variable` grows by one, if it is linear in it.
std::optional<Expr> linear_stride(const Expr& expr, const Expr& variable);

}  // namespace tw
