#pragma once

#include "ops/terms.h"

namespace tw {

/// Transforms `x` [..., samples, 1 or 2] with period `length`, and keeps the first `bins`. There
/// are at most `length` samples.
Term fourier(const Term& x, const Expr& length, const Expr& bins, bool inverse);

}  // namespace tw
