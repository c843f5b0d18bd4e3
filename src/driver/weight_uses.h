// Finds which constants are read in several ways, so that one stored copy can serve them all.
#pragma once

#include <map>

#include "strategy/draft.h"

namespace tw {

/// Whether a node's first operand can be had back from its result, by moving and by adding a
/// number.
bool is_reversible(const Graph& graph, const Node& node);

/// For the graph and for each inner one.
std::map<const Graph*, WeightUses> find_weight_uses(const Graph& graph);

}  // namespace tw
