#pragma once

#include "ir/stmt.h"

namespace tw {

/// Where a loop runs several statements, each under a condition that it does not change, gives it a
/// copy for when all of them hold, and skips it when none does. So the rows of a tile may each
/// leave out terms of their sums, and the usual tile still has no branch in its inner loop.
/// Likewise, unrolled steps that each test for the end of a sum get a copy that tests once.
Stmt unswitch(const Stmt& stmt);

}  // namespace tw
