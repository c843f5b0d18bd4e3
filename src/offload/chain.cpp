#include "offload/chain.h"

#include <algorithm>

#include "support/split.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

constexpr std::size_t max_links = 16;

}  // namespace

Chain parse_chain(std::string_view text) {
  Chain chain;
  for (std::string word : split(text, ' ')) {
    const bool optional = word.ends_with('?');
    if (optional) word.pop_back();
    chain.links.push_back({split(word, '|'), optional});
  }
  if (chain.links.empty() || chain.links.size() > max_links || chain.links[0].optional ||
      std::ranges::any_of(chain.links, [](const Chain::Link& link) { return link.ops.empty(); })) {
    throw InvalidInput(quote(text) +
                       " is not a pattern; give 1 to 16 operators in a row, the first of which is "
                       "not optional, such as \"conv2d add? relu|clip?\"");
  }
  return chain;
}

std::vector<std::vector<NodeId>> match_chain(const Graph& graph, const Chain& chain, NodeId head,
                                             const std::vector<bool>& available) {
  const auto successor = [&](NodeId id) {
    const std::vector<ValueId>& results = graph.nodes()[id].outputs;
    const bool is_passed_on =
        results.size() == 1 && graph[results[0]].users.size() == 1 && !graph.is_output(results[0]);
    return is_passed_on ? graph[results[0]].users[0] : no_node;
  };
  // All matches are beginnings of one path, so the links so far are summed up by their lengths.
  std::vector<NodeId> path{head};
  std::vector<std::size_t> lengths{0};
  for (const Chain::Link& link : chain.links) {
    std::vector<std::size_t> next = link.optional ? lengths : std::vector<std::size_t>{};
    for (const std::size_t length : lengths) {
      if (length == path.size()) path.push_back(successor(path.back()));
      const NodeId id = path[length];
      if (id != no_node && available[id] &&
          std::ranges::count(link.ops, graph.nodes()[id].op->name) > 0 &&
          std::ranges::count(next, length + 1) == 0) {
        next.push_back(length + 1);
      }
    }
    lengths = std::move(next);
  }
  std::ranges::sort(lengths, std::greater());
  std::vector<std::vector<NodeId>> matches;
  for (const std::size_t length : lengths)
    matches.emplace_back(path.begin(), path.begin() + length);
  return matches;
}

}  // namespace tw
