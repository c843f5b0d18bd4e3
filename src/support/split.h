#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tw {

/// The parts between separators, without the spaces around them. Empty parts are left out.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace tw
