#pragma once

#include "graph/graph.h"
#include "tilewright/options.h"

namespace tw {

/// Gives operators the layouts that are asked for, in inner graphs too. The inputs and outputs keep
/// theirs. Throws `InvalidInput` at a bad request.
Graph convert_layout(const Graph& graph, const LayoutRequests& requests);

/// Carries out each `layout_transform` of weights now, with the kernel that would do it later.
Graph fold_layout_transforms(const Graph& graph);

}  // namespace tw
