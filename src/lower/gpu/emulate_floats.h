#pragma once

#include "lower/gpu/launch.h"

namespace tw::gpu {

/// Replaces what an OpenCL device need not have by calls of `float_routines_for`, in the launches
/// of one kernel. That is each `Float32` division and root that decides an index, an integer or a
/// branch, since those may be rounded wrongly. Unless it `keeps_doubles`, it is also all `Float64`.
std::vector<Launch> emulate_floats(std::vector<Launch> launches, bool keeps_doubles);

}  // namespace tw::gpu
