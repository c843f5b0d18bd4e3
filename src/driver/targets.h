#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "target/target.h"

namespace tw {

/// The targets of one library, from the best to the least. Of those that need the same features it
/// keeps the first, since a loader could not tell them apart. Throws `InvalidInput` unless several
/// are all CPUs of one architecture and system.
std::vector<Target> resolve_targets(std::string_view text, std::string_view precision = "");

/// A string that gives the same targets, but for their precision.
std::string to_string(std::span<const Target> targets);

/// Those of the target's features that a loader checks.
std::vector<std::string> needed_features(const Target& target);

}  // namespace tw
