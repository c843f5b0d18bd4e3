// An `argmin` or `argmax` is two reductions. One finds the extreme, and one its first position.
#pragma once

#include "ir/expr.h"

namespace tw::te {

/// Whether `x` is where `best`, the extreme, came from. A NaN is more extreme than any number.
inline Expr wins(const Expr& x, const Expr& best) {
  return is_float(x.dtype()) ? (x == best) | (x != x) : x == best;
}

/// One comparison that holds wherever `x` wins. The `kind` is `Min` or `Max`.
inline Expr may_win(Kind kind, const Expr& x, const Expr& best) {
  if (!is_float(x.dtype())) return x == best;
  return kind == Kind::Min ? !(best < x) : !(x < best);
}

}  // namespace tw::te
