// NVIDIA's compiler as a library, loaded when a model is first compiled for CUDA.
#pragma once

#include <string>
#include <vector>

#include "target/target.h"

namespace tw::gpu {

/// Gives a target for CUDA its architecture. Where the request names none, and no other machine,
/// that is the one of the GPU that is present.
void settle_cuda_arch(const TargetRequest& request, Target& target);

/// A cubin, and then PTX. Throws `Unsupported` if NVRTC is missing or lacks the architecture.
std::vector<std::string> compile_cuda(const std::string& source, const Target& target);

/// Such as "13.0". Throws `Unsupported` if it is missing.
std::string nvrtc_version();

}  // namespace tw::gpu
