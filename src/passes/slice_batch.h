#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace tw {

/// Runs chains of kernels on a few items of the batch at a time, so that what they pass on stays in
/// the caches. A chain ends where reading its weights again for each slice would cost more.
/// The batch is the first axis of the input that has the largest items.
Graph slice_batch(const Graph& graph, const Target& target);

}  // namespace tw
