#include <algorithm>

#include "graph/structure.h"
#include "passes/passes.h"
#include "passes/weights.h"

namespace tw {
namespace {

/// The inner graph with a `decode` for each input that is `encoded` in `outer`. The planes follow
/// the other inputs, except that constants are copied in.
Graph decode_inside(const Graph& inner, const Graph& outer,
                    const std::vector<std::optional<Encoded>>& encoded) {
  Graph result;
  std::vector<ValueId> inputs(encoded.size());
  for (std::size_t i = 0; i < encoded.size(); ++i) {
    const Value& input = inner[inner.inputs()[i]];
    if (!encoded[i]) inputs[i] = result.add_input(input.name, input);
  }
  for (std::size_t i = 0; i < encoded.size(); ++i) {
    std::optional<Encoded> weights = encoded[i];
    if (!weights) continue;
    for (Plane& plane : weights->planes) {
      const Value& value = outer[plane.value];
      plane.value =
          value.constant ? result.add_constant(*value.constant) : result.add_input({}, value);
    }
    inputs[i] = add_decode(result, *weights, {});
  }
  Rewriter r(inner);
  r.graph = std::move(result);
  for (std::size_t i = 0; i < inputs.size(); ++i) r.set(inner.inputs()[i], inputs[i]);
  for (const Node& node : inner.nodes()) r.copy(node, r.operands(node));
  return r.finish();
}

Node with_planes_as_inputs(const Graph& graph, Node node, const std::vector<bool>& foldable) {
  std::vector<std::optional<Encoded>> encoded;
  std::vector<ValueId> kept;
  std::vector<ValueId> planes;
  Ints cut;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const bool whole = is_passed_whole(node, i);
    const ValueId input = node.inputs[i];
    encoded.push_back(whole && foldable[input] ? as_encoded(graph, input) : std::nullopt);
    if (!encoded.back()) {
      kept.push_back(input);
      cut.push_back(whole ? 0 : 1);
      continue;
    }
    for (const Plane& plane : encoded.back()->planes) {
      if (!graph[plane.value].constant) planes.push_back(plane.value);
    }
  }
  if (kept.size() == node.inputs.size()) return node;
  for (Graph& inner : node.inner_graphs) inner = decode_inside(inner, graph, encoded);
  node.inputs = kept;
  node.inputs.insert(node.inputs.end(), planes.begin(), planes.end());
  cut.resize(node.inputs.size());
  if (node.is("slices")) node.attrs["cut"] = cut;
  return node;
}

}  // namespace

Graph narrow_weights(const Graph& given, std::string_view request, const std::vector<bool>& known) {
  const Graph graph = encode_weights(given, request, known);
  const auto has_inner_graphs = [](const Node& node) {
    return node.is("if") || node.is("loop") || node.is("slices");
  };
  if (std::ranges::none_of(graph.nodes(), has_inner_graphs)) return graph;
  const std::vector<bool> foldable = find_foldable(graph, known);
  Rewriter r(graph);
  for (Node node : graph.nodes()) {
    if (has_inner_graphs(node)) {
      node = with_planes_as_inputs(graph, std::move(node), foldable);
      std::vector<bool> inputs;
      for (std::size_t i = 0; i < node.inputs.size(); ++i)
        inputs.push_back(is_passed_whole(node, i) && foldable[node.inputs[i]]);
      for (Graph& inner : node.inner_graphs) inner = narrow_weights(inner, request, inputs);
    }
    r.copy(node, r.operands(node));
  }
  return remove_dead_code(r.finish());
}

}  // namespace tw
