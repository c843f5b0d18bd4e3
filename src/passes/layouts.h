// The passes that decide layouts.
#pragma once

#include "graph/graph.h"
#include "tilewright/options.h"

namespace tw {

/// Throws `InvalidInput`, listing what is accepted, at an unknown operator or a bad layout.
void check_layout_requests(const LayoutRequests& requests);

/// Gives the operators that are named the layouts that are asked for. Those that work in any layout
/// follow their neighbours, so that transforms move only as far as they have to go. It leaves
/// inner graphs alone.
Graph request_layouts(const Graph& graph, const LayoutRequests& requests);

/// The same, and makes every other convolution channel-last, which is the fastest.
Graph choose_layouts(const Graph& graph, const LayoutRequests& requests);

/// Restates each convolution in another layout as a channel-last one, whose loads and stores change
/// the layout. The tensors in memory stay as they are, and the fast kernels need know only one.
Graph restate_convolutions(const Graph& graph);

}  // namespace tw
