#pragma once

#include "driver/build_library.h"

namespace tw {

/// Names the inputs and outputs of a graph's program. Those that are state move to the end, in the
/// program too, since that is where the runtime looks for them.
Names name_ports(const Graph& graph, Body& body);

}  // namespace tw
