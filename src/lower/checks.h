#pragma once

#include "ir/interval.h"

namespace tw {

/// Bounds on an integer that hold whatever data it reads, though arithmetic on data may wrap. They
/// come from clamps, masks and narrow types.
Interval certain_bounds(const Expr& integer);

/// Drops the checks of indices that cannot fail in an element over `axes`: those that only an empty
/// axis would fail, and those of data that has been clamped.
Expr without_needless_checks(const Expr& element, const Indices& axes);

}  // namespace tw
