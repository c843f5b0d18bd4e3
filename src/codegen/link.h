#pragma once

#include <span>
#include <string>
#include <vector>

#include "target/target.h"
#include "tilewright/array.h"

namespace tw {

/// Links object files, the metadata, any language section and the weights into a shared library,
/// in this process. The result is the file in pieces, of which `weights` are the last, neither
/// copied nor read.
std::vector<Array> link_library(std::span<const std::string> objects, std::string_view metadata,
                                std::string_view language, std::span<const Array> weights,
                                const Target& target);

}  // namespace tw
