#pragma once

#include <string>
#include <string_view>

#include "target/target.h"

namespace tw {

/// An architecture with a letter, such as "sm_90a", has instructions that later ones lack. Its name
/// is then among the attributes of a request, with no sign, and among the features of a target.
inline bool is_cuda_feature(std::string_view name) { return name.starts_with("sm_"); }

/// Such as "sm_80" or "sm_90a".
std::string cuda_arch_name(const Target& target);

}  // namespace tw
