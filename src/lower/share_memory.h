// The result of an update lies in the memory of the copy that it starts as. If nothing needs the
// old tensor once the update has begun, that lies there too, and there is no copy.
#pragma once

#include <vector>

#include "schedule/state.h"

namespace tw {

/// An output that the kernel's caller must fill with an input, by their positions. The kernel
/// never reads the input's own memory, so both may be the same.
struct UpdatedInput {
  std::size_t input, output;
};

std::vector<UpdatedInput> updated_inputs(const ScheduleState& state);

/// Carries that out in the loops of the schedule.
Stmt share_memory(const Stmt& loops, const ScheduleState& state);

}  // namespace tw
