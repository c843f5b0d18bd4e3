#include "driver/convert_layout.h"

#include <map>

#include "codegen/codegen.h"
#include "driver/network.h"
#include "driver/program.h"
#include "passes/layouts.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "tilewright/passes.h"

namespace tw {

Graph fold_layout_transforms(const Graph& graph) {
  const std::vector<bool> foldable = find_foldable(graph);
  Rewriter weights(graph);
  std::map<ValueId, std::size_t> outputs;
  for (const Node& node : graph.nodes()) {
    if (node.outputs.empty() || !foldable[node.outputs[0]]) continue;
    weights.copy(node, weights.operands(node));
    if (!node.is("layout_transform")) continue;
    outputs.emplace(node.outputs[0], outputs.size());
    weights.graph.add_output("", weights[node.outputs[0]]);
  }
  if (outputs.empty()) return graph;
  Program program =
      plan_program(remove_dead_code(weights.graph), resolve_target("host"), Optimize::Speed);
  run_setup(program);
  const auto fold = [&](Rewriter& r, const Node& node) -> std::optional<ValueId> {
    const auto output = outputs.find(node.outputs[0]);
    if (output == outputs.end()) return std::nullopt;
    const Port& port = program.body.outputs[output->second];
    const Ints shape = *as_integers(port.type.shape);
    const std::optional<Array>& array = program.buffers[port.buffer].constant;  // Unless empty.
    return r.graph.add_constant(array ? array->reshaped(shape) : Array(port.type.dtype, shape));
  };
  return remove_dead_code(rewrite(graph, fold));
}

Graph convert_layout(const Graph& graph, const LayoutRequests& requests) {
  check_layout_requests(requests);
  const Graph converted =
      fold_layout_transforms(remove_dead_code(request_layouts(graph, requests)));
  return map_inner_graphs(converted,
                          [&](const Graph& inner) { return convert_layout(inner, requests); });
}

Network convert_layout(const Network& network, const LayoutRequests& layouts) {
  const SourceFiles& files = source_files_of(network);
  return network_of(
      files.while_unchanged([&] { return convert_layout(graph_of(network), layouts); }), files);
}

}  // namespace tw
