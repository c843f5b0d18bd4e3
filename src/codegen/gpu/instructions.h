// The instructions that CUDA C has no words for, each in a small function.
#pragma once

#include <string>
#include <string_view>

namespace tw::gpu {

/// The definitions of those that `kernels` call. Only a compiler for a GPU sees their assembly.
std::string define_instructions(std::string_view kernels);

}  // namespace tw::gpu
