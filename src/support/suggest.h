#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tw {

/// The end of a message about an unknown name: `; did you mean "x"?` with the nearest of `known`,
/// or nothing when `known` is empty.
std::string did_you_mean(std::string_view name, std::span<const std::string> known);

}  // namespace tw
