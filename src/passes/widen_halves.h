#pragma once

#include "graph/graph.h"

namespace tw {

/// Makes a half-precision graph compute in `Float32`, inside its inner graphs too. A value is
/// rounded only by an explicit cast, or for an output, a bitcast or a user's operator. Inputs and
/// large constants stay narrow through the nodes that only move them, and a `cast` widens them for
/// the first node that computes.
Graph widen_halves(const Graph& graph);

}  // namespace tw
