#pragma once

#include <string>
#include <string_view>

namespace tw::gpu {

/// The OpenCL C of the routines that `code` calls, which compute on floats by integer arithmetic.
/// A float64 is its bits. The basic operations and conversions round as IEEE 754 says, and the
/// functions have a relative error under 1e-12.
std::string float_routines_for(std::string_view code);

}  // namespace tw::gpu
