// The implementations of a group on a GPU. Each is tensor expressions and a schedule.
#pragma once

#include <optional>

#include "strategy/draft.h"

namespace tw::gpu {

/// Chooses among those below. Gives nothing if the group is best left to `auto_schedule`, in which
/// case it may have given the draft a GPU's own definition of the anchor.
std::optional<ScheduledKernel> implement(Draft& draft);

/// These give nothing for a result with too few rows or columns to fill a tile.
std::optional<ScheduledKernel> matmul(Draft& draft);
std::optional<ScheduledKernel> convolution(Draft& draft);

/// One pass over the keys with a running softmax.
ScheduledKernel attention(Draft& draft);

/// Operators that are defined anew for a GPU. Each has the name of the one that it replaces,
/// and gives the same results from calls that it has checked.
const std::vector<Op>& own_ops();

/// Running totals along a long axis, which a block's threads share.
Op parallel_cumulative();

/// Schedules any tensor expressions, starting from plain loops.
void auto_schedule(Schedule& s, const Gpu& gpu);

}  // namespace tw::gpu
