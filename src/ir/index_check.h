// A requirement that reports the index at which it failed.
#pragma once

#include <string>

#include "ir/expr.h"

namespace tw {

/// As `require`, but the run's message goes on to give `index` and `size`, which are `Int64`. They
/// are the node's further operands, and follow from the condition, so printing leaves them out.
Expr require_index(Expr condition, Expr value, const Expr& index, const Expr& size,
                   std::string message = "an index is out of range");

/// What a `Require` reports besides its message: nothing, or an index and a size.
std::span<const Expr> reported_values(const Expr& require);

/// The message of a `Require`, with `blank` in the place of each of those values.
std::string fault_message(const Expr& require, const std::string& blank);

}  // namespace tw
