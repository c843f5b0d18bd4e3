// Several targets in one string, with semicolons between them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tw {

/// Whether the text has semicolons, or a name such as "x86-64" that stands for a list.
bool is_target_list(std::string_view text);

/// The single targets that the text stands for, as `parse_target` takes them. There is at least
/// one.
std::vector<std::string> split_targets(std::string_view text);

/// The outside libraries that any of them names, once each.
std::vector<std::string> libs_of_targets(std::string_view text);

}  // namespace tw
