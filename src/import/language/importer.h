// Language models as graphs. docs/language-formats.md has their inputs, outputs and state.
#pragma once

#include <string>

#include "graph/graph.h"
#include "import/language/checkpoint.h"
#include "tilewright/options.h"

namespace tw::language {

Graph import_model(const Checkpoint& model, const ImportOptions& options);

}  // namespace tw::language
