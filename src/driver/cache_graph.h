#pragma once

#include <optional>
#include <string>

#include "graph/graph.h"

namespace tw {

/// A hash of everything in a graph, which is the same in any process that builds it the same way.
/// Gives nothing if the graph holds code that no text describes, such as a user's operator.
std::optional<std::string> digest_of(const Graph& graph);

}  // namespace tw
