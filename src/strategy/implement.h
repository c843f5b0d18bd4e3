#pragma once

#include "strategy/draft.h"

namespace tw {

/// Whether a node is a matrix product or a convolution in the layout that the fast kernels take.
/// Their epilogues may also reshape and transpose.
bool is_contraction(const Node& node);

/// Chooses how to compute a group, and schedules it.
ScheduledKernel implement(const Setting& setting, const Group& group);

/// A kernel that copies a value to memory that has the given strides, or is dense if there are
/// none.
ScheduledKernel implement_copy(const Setting& setting, ValueId source, const Exprs& strides);

}  // namespace tw
