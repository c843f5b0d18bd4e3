// Those to whom nodes can be handed.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "runtime/plugins/plugin.h"
#include "tilewright/options.h"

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

struct Taker {
  /// Without one, it takes exactly the matches of `chains`, and the compiler generates their code.
  std::optional<runtime::Plugin> plugin;
  std::vector<Chain> chains;

  /// Otherwise it is one more implementation of single products and convolutions.
  bool takes_regions = true;

  std::string name() const { return plugin ? plugin->functions->name : ""; }
};

/// Finds a library by its name or path. Throws `Unsupported` if there is none.
Taker library_taker(const std::string& library, bool takes_regions);

/// `requests`, and then what the takers ask for the operators that are left.
LayoutRequests with_layouts_of(std::span<const Taker> takers, LayoutRequests requests);

}  // namespace tw
