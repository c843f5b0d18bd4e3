// A running softmax as an ordinary reduction. Its element is a sum of terms, each weighted by
// exp(score - peak), together with that peak: two `Float32` in one `UInt64`.
#pragma once

#include "tilewright/te.h"

namespace tw::gpu {

/// The peak must not be minus infinity.
Expr with_peak(const Expr& peak, const Expr& sum);
Expr peak_of(const Expr& pair);
Expr sum_of(const Expr& pair);

/// Adds the pairs along `axis`, each rescaled to the highest of their peaks.
Expr join_softmaxes(const Expr& pair, const Expr& axis, const Expr& where = true);

}  // namespace tw::gpu
