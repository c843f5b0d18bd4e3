#pragma once

#include "ir/expr.h"

namespace tw {

/// Symbolic bounds, both inclusive. An undefined side has no bound.
struct Interval {
  Expr min, max;

  bool is_bounded() const { return min.defined() && max.defined(); }
  bool is_point() const { return is_bounded() && same(min, max); }
};

/// Bounds on an index as some variables run over intervals; the others stay in the result. Smaller
/// intervals never give wider bounds.
Interval bounds_of(const Expr& expr, const ExprMap<Interval>& variables);

Interval hull(const Interval& a, const Interval& b);

}  // namespace tw
