// Which nodes treat each item of a batch by itself, and so can run on a slice of it.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace tw {

/// A batch lies along the first axis of its values, of which each item may take several rows.
struct Batch {
  Expr total;                           ///< A constant or a symbol.
  Expr slice = size_variable("items");  ///< How many items there are in a slice.

  /// The shape of one item's part of a value, if its rows divide among the items.
  std::optional<Shape> item_of(const TensorType& type) const;

  TensorType slice_of(const TensorType& type) const;
};

/// A node that computes a slice of another's result.
struct SlicedNode {
  Node node;
  std::vector<bool> takes_slice;  ///< By operand. It needs the others whole.
};

/// Gives nothing unless the node's tensor expressions prove its items independent.
std::optional<SlicedNode> slice_node(const Graph& graph, const Node& node, const Batch& batch);

}  // namespace tw
