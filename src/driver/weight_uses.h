// Finds what is known before the model runs, and which constants are read in several ways, so that
// one stored copy can serve them all.
#pragma once

#include <map>

#include "strategy/draft.h"

namespace tw {

/// Whether a node's first operand can be had back from its result, by moving and by adding a
/// number.
bool is_reversible(const Graph& graph, const Node& node);

struct KnownValues {
  std::vector<bool> foldable;
  WeightUses uses;
};

/// For the graph and for each inner one. Where no packed copy would serve all readers, as with a
/// matrix and its transpose, the weights stay plain, and their views are not folded.
std::map<const Graph*, KnownValues> find_known_values(const Graph& graph, Optimize optimize);

}  // namespace tw
