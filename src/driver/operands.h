// What kernels need of a program's buffers, beyond a place for each input and output.
#pragma once

#include <vector>

#include "driver/memory_plan.h"

namespace tw {

/// A port for each input of the schedule: constants for its tables, and else the next of `given`.
std::vector<Port> with_tables(Program& program, const Schedule& schedule,
                              const std::vector<Port>& given);

/// `Metadata::output_starts`, for a library with so many inputs and outputs apart from its state.
std::vector<std::int64_t> output_starts(const Program& program, const MemoryPlan& memory,
                                        std::size_t inputs, std::size_t outputs);

}  // namespace tw
