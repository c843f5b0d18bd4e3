#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace tw {

/// A composite pattern: nodes in a row, each of which is all that needs the result before it.
struct Chain {
  struct Link {
    std::vector<std::string> ops;  ///< Any one of these.
    bool optional = false;
  };
  std::vector<Link> links;
};

/// Reads such as "conv2d add? relu|clip?". Throws `InvalidInput` if it is malformed.
Chain parse_chain(std::string_view text);

/// The ways in which the chain matches from `head` on, the longest first. No match includes a node
/// that is not `available`.
std::vector<std::vector<NodeId>> match_chain(const Graph& graph, const Chain& chain, NodeId head,
                                             const std::vector<bool>& available);

}  // namespace tw
