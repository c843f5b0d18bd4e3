// The pipeline's dealings with outside libraries.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "driver/compile.h"
#include "driver/program.h"
#include "passes/partition.h"

namespace tw {

/// Those that the options and their target name, in order of precedence. Throws `Unsupported` if
/// one is missing, and `InvalidInput` if the graph has no node of a name that is to be excluded.
std::vector<Provider> find_providers(const Graph& graph, const CompileOptions& options,
                                     const Target& target);

/// How to run a `region` node. `number` tells it from the program's others.
PluginCall call_plugin(const Graph& graph, const Node& region, const std::vector<bool>& foldable,
                       const Target& target, int number);

/// Tells each kernel why no plug-in took its nodes.
void explain_refusals(Body& body, const Refusals& refusals);

/// Throws `InvalidModel` now if a plug-in's code could not be loaded later, as for want of a
/// function.
void check_linked_regions(const Compiled& compiled);

}  // namespace tw
