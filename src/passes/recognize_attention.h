#pragma once

#include "graph/graph.h"

namespace tw {

class Chooser;

/// Makes one node of a product, a softmax and a product, with the scales and masks between them,
/// in inner graphs too. A node for which the user has an implementation stays.
Graph recognize_attention(const Graph& graph, const Chooser& chooser);

}  // namespace tw
