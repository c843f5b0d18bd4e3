// The passes for quantized models.
#pragma once

#include "passes/rewriter.h"

namespace tw {

/// Computes in integers what lies between `dequantize` and `quantize`, where that is possible.
Graph recognize_quantized(const Graph& graph);

/// Takes the zero points out of the weights of integer products, which then stay bytes.
Graph split_zero_points(const Graph& graph);

/// Bytes less the middle of their range, as `Int8`.
ValueId signed_bytes(Rewriter& r, ValueId bytes);

/// Replaces each long formula from one byte to another by a table. No layout may change after it.
Graph tabulate(const Graph& graph);

/// Whether any operator takes or makes quantized numbers.
bool is_quantized(const Graph& graph);

/// Such as "stays in float: softmax", or nothing if these nodes need floats at most for rescaling.
std::string describe_floats(const Graph& graph, const std::vector<NodeId>& nodes);

}  // namespace tw
