// Between a user's network and the compiler's graph.
#pragma once

#include "graph/graph.h"
#include "support/source_files.h"
#include "tilewright/network.h"

namespace tw {

const Graph& graph_of(const Network& network);
const SourceFiles& source_files_of(const Network& network);

/// `files` are those that the graph comes from.
Network network_of(Graph graph, const SourceFiles& files);

/// A network that later additions to the given one do not affect.
Network copy_of(const Network& network);

}  // namespace tw
