// The network of each family, as a graph with the inputs and outputs of interface.h.
#pragma once

#include "graph/graph.h"
#include "import/language/checkpoint.h"
#include "tilewright/options.h"

namespace tw::language {

Graph import_model(const Checkpoint& model, const ImportOptions& options);

}  // namespace tw::language
