// NVIDIA's compiler as a library, loaded when a model is first compiled for CUDA.
#pragma once

#include <string>
#include <vector>

namespace tw::gpu {

/// A cubin, and then PTX. Throws `Unsupported` if NVRTC is missing or lacks the architecture.
std::vector<std::string> compile_cuda(const std::string& source, int arch);

/// Such as "13.0". Throws `Unsupported` if it is missing.
std::string nvrtc_version();

}  // namespace tw::gpu
