#pragma once

#include "graph/graph.h"
#include "tilewright/options.h"

namespace tw {

/// Applies the shapes, sizes and constants of the options to a graph that exists already.
Graph pin_inputs(const Graph& graph, const ImportOptions& options);

}  // namespace tw
