#pragma once

#include <cstddef>

#include "graph/graph.h"

namespace tw {

/// The positions of a tensor of state among its graph's inputs and outputs.
struct StateEnds {
  std::size_t input, output;
};

/// Of several outputs with one name, the state takes the last.
StateEnds ends_of(const Graph& graph, const StateTensor& state);

/// The shape of each tensor of state in the first run. Each size is a constant, or the symbol of an
/// input that is not state. Throws `InvalidInput` at a size that neither grows nor is decided.
std::vector<Shape> starting_shapes(const Graph& graph);

}  // namespace tw
