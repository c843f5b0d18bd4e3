#pragma once

#include <limits>

#include "ir/expr.h"

namespace tw {

/// The formulas of `softmax` and `softmax_or_zeros`. They differ in a row that is all minus
/// infinity, and only by work that is done once for each row.
struct SoftmaxFormulas {
  bool or_zeros;

  /// `peak` is the row's largest score.
  Expr power(const Expr& score, const Expr& peak) const {
    const double least = peak.dtype() == DType::Float64 ? std::numeric_limits<double>::lowest()
                                                        : std::numeric_limits<float>::lowest();
    return exp(score - (or_zeros ? max(peak, least) : peak));
  }

  /// The factor for a row's powers, whose total is at least 1 unless they are all 0.
  Expr scale(const Expr& total) const { return 1 / (or_zeros ? max(total, 1) : total); }
};

}  // namespace tw
