// Winograd's F(m, r) along one axis: m outputs of a filter of r taps from m + r - 1 products. Data
// and weights become the values of polynomials at that many points, where they simply multiply.
#pragma once

#include <functional>

#include "ir/expr.h"

namespace tw::cpu {

using Sample = std::function<Expr(int)>;

/// There are 4, 6 or 8 points: 0, pairs of opposite sign, and infinity. F(1, 1) changes nothing.
struct Transforms {
  int outputs = 1, taps = 1;
  bool in_integers = false;

  int points() const { return outputs + taps - 1; }
  bool is_identity() const { return points() == 1; }

  // Each is one row of a transform. Unrolling the loop over the rows leaves only what they need.
  Expr data(const Expr& point, const Sample& d) const;
  Expr weights(const Expr& point, const Sample& g) const;
  Expr result(const Expr& index, const Sample& m) const;

  /// Undoes `weights` for a tap at either end, and for the middle one of three, where that is the
  /// difference between the two points, times the factor. Zeros and signs come back exactly.
  struct Inverse {
    Expr point, opposite, factor;
  };
  Inverse inverse(const Expr& tap) const;
};

}  // namespace tw::cpu
