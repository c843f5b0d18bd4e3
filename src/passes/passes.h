// The graph passes. Each gives a graph with the same inputs and outputs, and leaves inner graphs
// alone. driver/compile.cpp has their order.
#pragma once

#include "graph/graph.h"

namespace tw {

/// Drops what no output needs. Checks stay.
Graph remove_dead_code(const Graph& graph);

/// Computes equal nodes once.
Graph share_common_nodes(const Graph& graph);

/// Removes operators that change nothing, and folds zero padding into convolutions.
Graph simplify_algebra(const Graph& graph);

/// Turns transposed convolutions into ordinary ones, which have fast schedules.
Graph expand_transposed_convolutions(const Graph& graph);

/// Finds layer norm, RMS norm, softmax and GELU where exporters have spelled them out.
Graph recognize_composites(const Graph& graph);

/// Takes a group norm's means over each channel and then over each group, which needs no reshape
/// of the image, and so works in any layout.
Graph split_group_norms(const Graph& graph);

/// Folds a constant scale for each output channel, as a batch norm leaves, into the weights.
Graph fold_scales(const Graph& graph);

/// Joins products of one operand with several weights, such as attention's three projections.
Graph merge_sibling_matmuls(const Graph& graph);

/// By value: whether it follows from constants, and is small enough to store. `inputs` says so for
/// the graph's first inputs. An inner graph may never run, so there nothing that can fail is
/// folded.
std::vector<bool> find_foldable(const Graph& graph, const std::vector<bool>& inputs = {},
                                bool is_inner = false);

}  // namespace tw
