#pragma once

#include <string>
#include <vector>

#include "runtime/plugins/plugin.h"
#include "target/target.h"

namespace tw {

/// The object files that a plug-in makes of a region, or none if it leaves the region to run time.
/// C source goes through `$CC`, or else `cc`. Throws `Error` with the message of whichever fails.
std::vector<std::string> generate_objects(const runtime::Plugin& plugin, const std::string& region,
                                          const std::string& function, const Target& target);

}  // namespace tw
