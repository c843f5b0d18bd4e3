#pragma once

#include <functional>

#include "import/inputs.h"

namespace tw {

/// Exporters give one name to sizes that differ, such as the lengths of a source and of a target.
/// So each use of a name starts as a size of its own, and the model is imported again with those
/// joined that its operators need to be equal. If that fails, each name is one size.
Graph import_with_shared_names(const std::vector<DeclaredInput>& inputs,
                               const ImportOptions& options,
                               const std::function<Graph(const SizeGroups&)>& import);

}  // namespace tw
