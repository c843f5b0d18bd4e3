#include "passes/append_in_place.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "graph/state.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tw {
namespace {

/// Swaps the growing axis with the first, which is its own inverse.
ValueId swap_axes(Rewriter& r, ValueId value, std::int64_t axis) {
  if (axis == 0) return value;
  Ints order(r.graph[value].rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[0], order[axis]);
  return r.add("transpose", {value}, {{"perm", order}});
}

/// The concatenations that append, by the value that they append to.
std::map<ValueId, const Node*> find_appends(const Graph& graph) {
  std::map<ValueId, const Node*> appends;
  std::map<ValueId, int> states_of;
  for (const StateTensor& state : graph.state())
    ++states_of[graph.outputs()[ends_of(graph, state).output].value];
  for (const StateTensor& state : graph.state()) {
    const auto [input, output] = ends_of(graph, state);
    const ValueId current = graph.inputs()[input];
    const ValueId next = graph.outputs()[output].value;
    const Node* concat = made_by(graph, next, "concat");
    if (concat == nullptr || concat->inputs.size() < 2 || concat->inputs[0] != current) continue;
    // An initial value is stored in the order of the declared shape.
    const bool keeps_order =
        concat->attrs.integer("axis") == 0 || !state.initial || state.initial->size() <= 1;
    if (keeps_order && states_of[next] == 1) appends[current] = concat;
  }
  return appends;
}

/// Gives the next value of the state, in the order of its memory.
ValueId add_append(Rewriter& r, const Node& concat, ValueId stored) {
  static const OpRef op = std::make_shared<Op>(Op{"append", {{"axis", 0}, {"symbols", Exprs{}}}});
  const std::int64_t axis = concat.attrs.integer("axis");
  std::vector<ValueId> parts = r.operands(concat);
  parts.erase(parts.begin());
  const ValueId part = parts.size() == 1 ? parts[0] : r.add("concat", parts, concat.attrs);
  TensorType type = r.old[concat.outputs[0]];
  std::swap(type.shape[0], type.shape[axis]);
  return r.graph.append({.op = op,
                         .attrs = {{"axis", axis}, {"symbols", Exprs{}}},
                         .inputs = {stored, swap_axes(r, part, axis)},
                         .sources = concat.sources},
                        {&type, 1})[0];
}

}  // namespace

Graph append_in_place(const Graph& graph) {
  const std::map<ValueId, const Node*> appends = find_appends(graph);
  if (appends.empty()) return graph;
  Rewriter r(graph);
  std::map<const Node*, ValueId> stored;
  for (const auto& [current, concat] : appends) {
    const std::int64_t axis = concat->attrs.integer("axis");
    Shape shape = graph[current].shape;
    std::swap(shape[0], shape[axis]);
    r.work_on(*concat);
    stored[concat] = r.reshape(r[current], shape);
    r.set(current, swap_axes(r, stored[concat], axis));
  }
  for (const Node& node : graph.nodes()) {
    r.work_on(node);
    if (const auto found = stored.find(&node); found != stored.end()) {
      found->second = add_append(r, node, found->second);
      r.set(node.outputs[0], swap_axes(r, found->second, node.attrs.integer("axis")));
    } else {
      r.copy(node, r.operands(node));
    }
  }
  std::vector<ValueId> outputs;
  for (const GraphOutput& output : graph.outputs()) outputs.push_back(r[output.value]);
  for (const StateTensor& state : graph.state()) {
    const std::size_t end = ends_of(graph, state).output;
    const ValueId next = graph.outputs()[end].value;
    if (const auto found = stored.find(graph.producer(next)); found != stored.end())
      outputs[end] = r.reshape(found->second, graph[next].shape);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i)
    r.graph.add_output(graph.outputs()[i].name, outputs[i]);
  return remove_dead_code(r.graph);
}

}  // namespace tw
