// Matrix products that only importers ask for.
#pragma once

#include "graph/op.h"

namespace tw {

/// A `matmul` with the attribute `round_rows`, which no other has. Where its weights are integers
/// in blocks, it may round the rows of its first operand to integers in blocks too.
const OpRef& rounding_matmul();

}  // namespace tw
