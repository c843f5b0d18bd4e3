// What the compiler and the runtime must agree on about CUDA.
#pragma once

#include <cstdint>

namespace tw::runtime {

/// A kernel cannot declare more than 48 KB of shared memory. One that needs more takes all of its
/// own from the launch.
constexpr bool has_dynamic_shared_memory(std::int64_t bytes) { return bytes > 48 * 1024L; }

}  // namespace tw::runtime
