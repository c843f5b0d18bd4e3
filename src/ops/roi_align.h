#pragma once

#include <cstdint>

#include "graph/op.h"

namespace tw {

/// The operator, with the positions and weights of its samples worked out once for each `strip`
/// channels. A GPU gives each thread one channel.
Op roi_align_op(std::int64_t strip);

}  // namespace tw
