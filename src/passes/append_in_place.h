#pragma once

#include "graph/graph.h"

namespace tw {

/// Finds the state whose next value is its current one with more at the end, as a key-value cache
/// is, and makes an `append` node of that concatenation. Such a tensor keeps its declared shape,
/// but in memory the growing axis is its outermost.
///
/// `append` takes the state and the new part. Its attribute `axis` is the growing one in the
/// declared shape. Its result is the state's own memory, so only the new part is copied.
Graph append_in_place(const Graph& graph);

}  // namespace tw
