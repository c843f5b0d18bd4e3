// What users leave out or abbreviate when they call an operator.
#pragma once

#include "graph/op.h"

namespace tw {

/// The attributes as `op` takes them, for a first operand of this shape.
Attrs spelled_out(const Op& op, const Shape& shape, Attrs attrs);

}  // namespace tw
