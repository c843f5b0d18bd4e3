// A few rows against weights that arrive with each run, and are read where they lie.
#pragma once

#include "strategy/cpu/product.h"

namespace tw::cpu {

/// The condition that each column's weights lie together, and that the rows are too few to repay
/// turning them.
Expr takes_dot_products(Draft& draft, const Product& p, const Factors& f);

/// Lanes run along the depth, and are added at the end.
class DotProducts {
 public:
  DotProducts(Draft& draft, const Product& p, Rows rows, const Factors& f);

  /// `output` has the axes of the sums.
  Schedule arrange(Schedule s, const Tensor& output) const;

  Tensor sums;  ///< By batch, row and column, in whole vectors.

 private:
  const Target& target_;
  const Product& p_;
  std::int64_t lanes_;
  std::vector<Tensor> whole_;
  Tensor parts_;
};

}  // namespace tw::cpu
