#pragma once

#include <vector>

#include "target/target.h"
#include "tilewright/schedule.h"

namespace tw {

/// Schedules any tensor expressions, starting from plain loops. Cheap stages are inlined, a stage
/// whose readers take it row by row is computed row by row, stencils slide over their producers,
/// products get register tiles, and all are vectorized and parallel.
void auto_schedule(Schedule& schedule, const Target& target);

Schedule auto_schedule(std::vector<Tensor> inputs, std::vector<Tensor> outputs,
                       const Target& target);

}  // namespace tw
