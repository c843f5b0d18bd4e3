#pragma once

#include <limits>
#include <vector>

#include "ir/polynomial.h"

namespace tw {

/// Constant bounds, both inclusive. The extremes of the type mean that there is no bound.
struct Range {
  static constexpr std::int64_t unbounded = std::numeric_limits<std::int64_t>::max();
  std::int64_t min = -unbounded;
  std::int64_t max = unbounded;
};

/// Whether an expression is an index, whose arithmetic is taken never to overflow.
inline bool is_index(const Expr& expr) {
  return expr.dtype() == DType::Int64 && !expr->reads_memory;
}

/// What is known about the indices at one point of a program. To enter a scope, make a copy.
class Facts {
 public:
  /// Learns that `variable`, which is inside all earlier ones, lies in [0, extent).
  void enter_loop(const Expr& variable, const Expr& extent);

  /// Learns what it can from a condition.
  void assume(const Expr& condition, bool holds = true);

  /// Quick bounds, which treat the terms as independent.
  Range range(const Polynomial& p) const;
  Range range(const Expr& expr) const { return range(Polynomial(expr)); }

  /// These also follow how one variable's bounds depend on others.
  bool is_nonnegative(const Polynomial& p) const;
  std::optional<std::int64_t> upper_bound(const Expr& expr) const;

 private:
  /// `scale * atom` is at least, or at most, `value`.
  struct Bound {
    std::int64_t scale;
    Polynomial value;
  };
  struct Known {
    int level = 0;
    Range range;
    std::vector<Bound> lower, upper;
  };

  void assume_nonnegative(const Polynomial& p);
  Range atom_range(const Expr& atom) const;
  Range operation_range(const Expr& atom) const;
  int level(const Expr& expr) const;
  Expr innermost_atom(const Polynomial& p) const;
  std::vector<Bound> bounds(const Expr& atom, bool lower) const;
  std::int64_t minimum(const Polynomial& p, std::int64_t goal, int& budget) const;

  ExprMap<std::shared_ptr<const Known>> known_;
  int depth_ = 0;
  mutable ExprMap<Range> ranges_;
};

}  // namespace tw
