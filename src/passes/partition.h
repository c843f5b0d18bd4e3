#pragma once

#include <map>
#include <span>
#include <string>
#include <utility>

#include "offload/provider.h"

namespace tw {

class Chooser;

/// Why no plug-in took a node, by its operator and by the name of each of its source nodes.
using Refusals = std::map<std::pair<std::string, std::string>, std::string>;

/// Replaces what the providers accept by `region` nodes, in branches and loops too. The earliest
/// provider wins. Nodes that stand for an `excluded` source node, and those that only compute
/// weights, stay. Takers of single nodes get only those that `chooser` gives them.
Graph partition(const Graph& graph, std::span<const Provider> providers,
                std::span<const std::string> excluded, Refusals& refusals,
                const Chooser* chooser = nullptr);

/// Puts the nodes of each region that has no plug-in back in its place.
Graph dissolve_plain_regions(const Graph& graph);

}  // namespace tw
