#include <algorithm>
#include <array>

#include "passes/quantized.h"
#include "support/text.h"

namespace tw {
namespace {

bool is_quantized(const Node& node) {
  return node.op->name.starts_with("quantize") || node.is("dequantize") || node.is("requantize") ||
         node.is("look_up");
}

/// What goes into changing a scale, rounding, and keeping to a range.
bool may_rescale(const Node& node) {
  static constexpr auto names = std::to_array<std::string_view>(
      {"add", "cast", "clip", "dequantize", "divide", "multiply", "relu", "where"});
  return std::ranges::count(names, node.op->name) > 0;
}

}  // namespace

bool is_quantized(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) { return is_quantized(node); });
}

std::string describe_floats(const Graph& graph, const std::vector<NodeId>& nodes) {
  const bool has_integers =
      !is_float(graph[graph.nodes()[nodes.back()].outputs[0]].dtype) ||
      std::ranges::any_of(nodes, [&](NodeId id) { return is_quantized(graph.nodes()[id]); });
  std::vector<std::string> names;
  for (const NodeId id : nodes) {
    const Node& node = graph.nodes()[id];
    if (!is_float(graph[node.outputs[0]].dtype) || node.pattern == Pattern::View ||
        (has_integers && may_rescale(node)) || std::ranges::count(names, node.op->name) > 0) {
      continue;
    }
    names.push_back(node.op->name);
  }
  return names.empty() ? "" : "stays in float: " + join(names);
}

}  // namespace tw
