// Between a user's network and the compiler's graph.
#pragma once

#include "graph/graph.h"
#include "tilewright/network.h"

namespace tw {

const Graph& graph_of(const Network& network);
Network network_of(Graph graph);

}  // namespace tw
