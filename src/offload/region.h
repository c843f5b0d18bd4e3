// A `region` node holds a closed graph that a plug-in computes. Its attributes are `library` and
// `path`, which find the plug-in, `reason`, and `continues`: the nodes of that graph that are in
// one composite with the node before them. If `library` is empty, the compiler generates the code.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tw {

/// Nodes that are offered to a plug-in together: one alone, or the match of a pattern.
using Unit = std::vector<NodeId>;

/// A `region` node for units that can run in the given order, which reads and gives values of
/// `graph`. It has no plug-in yet.
Node make_region(const Graph& graph, std::span<const Unit> units);

struct RegionDescription {
  std::string json;  ///< As docs/offload.md defines it.
  Exprs sizes;       ///< What the run has to supply.
};

/// `foldable` is by value of `graph`, which holds the region's operands.
RegionDescription describe_region(const Graph& graph, const Node& region,
                                  const std::vector<bool>& foldable);

/// Whether JSON can hold the node: it has no regions, and no symbol in a real number.
bool is_describable(const Node& node);

/// The multiplications and additions of the region's products and convolutions, and one operation
/// for each element that any other node computes.
Expr count_region_flops(const Graph& body);

}  // namespace tw
