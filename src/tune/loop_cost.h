#pragma once

#include "schedule/state.h"
#include "target/target.h"
#include "tune/contenders.h"

namespace tw::tuning {

/// What a schedule costs on a CPU, counted from the instructions, the chains of sums and the cache
/// misses of its lowered loops.
struct LoopCost {
  double cycles = 0;  ///< Good to a factor of two or three: enough to pass over what is hopeless.
  double code = 0;    ///< The instructions that are written out.
};

LoopCost cost_of_loops(const ScheduleState& state, const Sizes& sizes, const Target& target,
                       int threads);

}  // namespace tw::tuning
