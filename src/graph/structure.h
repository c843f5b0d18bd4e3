// The operators that the entry function carries out itself. Only `sizes` has a tensor expression.
#pragma once

#include "graph/graph.h"

namespace tw {

/// `check`: fails the run unless the requirement holds. It has no inputs or outputs; its attributes
/// are `condition` (one expression), `message` and `values`.
void add_check(Graph& graph, Requirement requirement, std::vector<std::string> sources);

/// `read_sizes`: binds the variables of its attribute `symbols` to the elements of its one input, an
/// `Int64` tensor, each clamped to [-2^47, 2^47] so that index arithmetic cannot overflow. It has no
/// outputs. This is how data comes to decide a size.
void add_read_sizes(Graph& graph, ValueId value, Exprs symbols, std::vector<std::string> sources);

/// `sizes`: a small tensor whose elements, the attribute `elements`, are formulas of symbols.
/// Gives a constant if they all are constants.
ValueId add_sizes(Graph& graph, TensorType type, Exprs elements, std::vector<std::string> sources);

/// The elements of a small constant or of a `sizes` node.
std::optional<Exprs> known_elements(const Graph& graph, ValueId value);

}  // namespace tw
