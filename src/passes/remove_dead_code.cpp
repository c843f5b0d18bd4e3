#include <algorithm>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tw {

Graph remove_dead_code(const Graph& graph) {
  std::vector<bool> needed(graph.value_count());
  for (const GraphOutput& output : graph.outputs()) needed[output.value] = true;
  // A structural node may bind symbols, which sizes elsewhere depend on.
  const auto is_live = [&](const Node& node) {
    return !node.op->define ||
           std::ranges::any_of(node.outputs, [&](ValueId value) { return needed[value]; });
  };
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!is_live(*node)) continue;
    for (const ValueId input : node->inputs) needed[input] = true;
  }
  Rewriter r(graph);
  ExprMap<bool> checked;
  for (const Node& node : graph.nodes()) {
    if (node.is("check") && !checked.emplace(node.attrs.exprs("condition")[0], true).second)
      continue;
    if (is_live(node)) r.copy(node, r.operands(node));
  }
  return r.finish();
}

}  // namespace tw
