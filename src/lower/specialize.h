#pragma once

#include "lower/iteration.h"

namespace tw {

/// Removes the variable of `size` from `body`. If an unrolled or vectorized loop depends on it, the
/// result has a copy of `body` for each size, so that every copy has constant extents.
Stmt specialize(const PieceSize& size, const Stmt& body);

}  // namespace tw
