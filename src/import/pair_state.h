// Applies `ImportOptions::state` to a model of any format.
#pragma once

#include <map>
#include <string>

#include "graph/graph.h"
#include "tilewright/options.h"

namespace tw {

/// Whether the options make an input of this name state.
bool is_state(const std::string& input, const ImportOptions& options);

/// Makes state of each pair of an input and an output that the options name. `initial` holds the
/// values that the file has for inputs. Throws `InvalidInput` at a pair that does not suit.
Graph pair_state(Graph graph, const ImportOptions& options,
                 const std::map<std::string, Array>& initial = {});

}  // namespace tw
