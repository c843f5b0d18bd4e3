// The passes for quantized models.
#pragma once

#include "graph/graph.h"

namespace tw {

/// Computes in integers what lies between `dequantize` and `quantize`, where that is possible.
Graph recognize_quantized(const Graph& graph);

}  // namespace tw
