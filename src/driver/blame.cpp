#include "driver/blame.h"

#include <algorithm>
#include <set>

#include "passes/rewriter.h"
#include "schedule/state.h"

namespace tw {
namespace {

std::vector<std::string> distinct_sources(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<std::string> names;
  std::set<std::string_view> named;
  for (const NodeId id : nodes) {
    for (const std::string& source : graph.nodes()[id].sources) {
      if (named.insert(source).second) names.push_back(source);
    }
  }
  return names;
}

bool has_checks(const Schedule& schedule) {
  bool found = false;
  for (const Stage& stage : state_of(schedule).stages) {
    if (!stage.definition) continue;
    visit_exprs(te::as_statement(*stage.definition),
                [&](const Expr& expr) { found = found || expr->kind == Kind::Require; });
  }
  return found;
}

}  // namespace

std::vector<std::string> sources_of(const Graph& graph, const Group& group) {
  std::vector<NodeId> nodes = group.anchors;
  nodes.insert(nodes.end(), group.nodes.begin(), group.nodes.end());
  std::vector<std::string> names = distinct_sources(graph, nodes);
  if (!names.empty()) return names;
  // A pass has added it to move the results of other nodes.
  nodes.clear();
  for (const ValueId input : graph.nodes()[group.nodes[0]].inputs) {
    if (graph[input].producer != no_node) nodes.push_back(graph[input].producer);
  }
  return distinct_sources(graph, nodes);
}

std::vector<std::string> checking_sources(const Graph& graph, const Group& group,
                                          const Schedule& schedule) {
  if (group.nodes.size() == 1 || !has_checks(schedule)) return {};
  std::vector<NodeId> nodes = group.nodes;
  std::erase_if(nodes, [&](NodeId id) { return !may_fail(graph, graph.nodes()[id]); });
  return distinct_sources(graph, nodes);
}

}  // namespace tw
