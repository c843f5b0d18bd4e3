#include "passes/partition.h"
#include "passes/rewriter.h"

namespace tw {

Graph dissolve_plain_regions(const Graph& graph) {
  Rewriter r(graph);
  for (const Node& node : graph.nodes()) {
    if (!node.is("region") || !node.attrs.text("library").empty()) {
      r.copy(node, r.operands(node));
      continue;
    }
    const Graph& body = node.inner_graphs[0];
    std::vector<ValueId> values = r.operands(node);  // A body's inputs are its first values.
    for (Node inner : body.nodes()) {
      for (ValueId& input : inner.inputs) input = values[input];
      std::vector<TensorType> types;
      for (const ValueId output : inner.outputs) types.push_back(body[output]);
      for (const ValueId result : r.graph.append(std::move(inner), types)) values.push_back(result);
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      r.set(node.outputs[i], values[body.outputs()[i].value]);
  }
  return map_inner_graphs(r.finish(), dissolve_plain_regions);
}

}  // namespace tw
