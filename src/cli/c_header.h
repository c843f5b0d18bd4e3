#pragma once

#include <string>
#include <string_view>

#include "runtime/metadata.h"

namespace tw::cli {

/// A C header that describes the model's inputs and outputs, and runs it on plain pointers. Its
/// identifiers start with `name`, made safe for C.
std::string c_header(const Metadata& metadata, std::string_view name);

}  // namespace tw::cli
