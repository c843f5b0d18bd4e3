#pragma once

#include "lower/gpu/launch.h"

namespace tw::gpu {

/// No tensor of a launch with at most this many is packed.
constexpr std::size_t max_unpacked_tensors = 32;

/// Fits each launch into the arguments that every device of the kind takes. Surplus tensors are
/// copied to the scratch memory, and back if they are written. Surplus sizes are put there by small
/// launches. `state` is what the kernel was lowered from.
LoweredKernel pack_arguments(LoweredKernel kernel, const ScheduleState& state, DeviceKind device);

}  // namespace tw::gpu
