// Works out an operator's results while the graph is being built, from its own tensor expression.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace tw {

/// Whether an attribute is known only at run time, so that its node cannot be folded.
bool has_symbols(const Attrs& attrs);

/// Whether the node makes floats of a narrower matrix, which kernels should get as it is stored.
bool widens_weights(const Graph& graph, const Node& node, std::span<const TensorType> results);

/// The results as numbers, if every operand is a constant and the work is small. `inputs` are the
/// placeholders that `results` read.
std::optional<std::vector<Array>> fold_constants(const Graph& graph, const Node& node,
                                                 std::span<const Tensor> inputs,
                                                 std::span<const Tensor> results);

/// The elements of a small result as formulas of symbols, if those of every operand are known.
/// Adds to `requirements` what the formulas take for granted.
std::optional<Exprs> fold_formulas(const Graph& graph, const Node& node,
                                   std::span<const Tensor> inputs, const Tensor& result,
                                   std::vector<Requirement>& requirements);

}  // namespace tw
