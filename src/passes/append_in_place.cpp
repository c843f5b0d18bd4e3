#include "passes/append_in_place.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "graph/state.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "support/dtype.h"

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

/// A model that computes in half precision may have float32 ports, or the other way round.
ValueId before_casts(const Graph& graph, ValueId value) {
  const auto is_cached = [&](ValueId end) {
    return graph[end].dtype == DType::Float32 || is_half(graph[end].dtype);
  };
  while (const Node* cast = made_by(graph, value, "cast")) {
    if (!is_cached(value) || !is_cached(cast->inputs[0])) break;
    value = cast->inputs[0];
  }
  return value;
}

struct Append {
  const Node* concat;
  ValueId next;  ///< Its result, in the type of the state.
};

/// By the value that they append to.
std::map<ValueId, Append> find_appends(const Graph& graph) {
  std::map<ValueId, Append> appends;
  std::map<ValueId, int> states_of;
  for (const StateTensor& state : graph.state())
    ++states_of[graph.outputs()[ends_of(graph, state).output].value];
  for (const StateTensor& state : graph.state()) {
    const auto [input, output] = ends_of(graph, state);
    const ValueId current = graph.inputs()[input];
    const ValueId next = graph.outputs()[output].value;
    const Node* concat = made_by(graph, before_casts(graph, next), "concat");
    if (concat == nullptr || concat->inputs.size() < 2) continue;
    if (before_casts(graph, concat->inputs[0]) != current) continue;
    // An initial value is stored in the order of the declared shape.
    const bool keeps_order =
        concat->attrs.integer("axis") == 0 || !state.initial || state.initial->size() <= 1;
    if (keeps_order && states_of[next] == 1) appends[current] = {concat, next};
  }
  return appends;
}

/// Gives the next value of the state, in the order of its memory.
ValueId add_append(Rewriter& r, const Append& append, ValueId stored) {
  static const OpRef op = std::make_shared<Op>(Op{"append", {{"axis", 0}, {"symbols", Exprs{}}}});
  const Node& concat = *append.concat;
  const std::int64_t axis = concat.attrs.integer("axis");
  std::vector<ValueId> parts = r.operands(concat);
  parts.erase(parts.begin());
  ValueId part = parts.size() == 1 ? parts[0] : r.add("concat", parts, concat.attrs);
  TensorType type = r.old[append.next];
  if (r.graph[part].dtype != type.dtype) part = r.add("cast", {part}, {{"dtype", type.dtype}});
  std::swap(type.shape[0], type.shape[axis]);
  return r.graph.append({.op = op,
                         .attrs = {{"axis", axis}, {"symbols", Exprs{}}},
                         .inputs = {stored, swap_axes(r, part, axis)},
                         .sources = concat.sources},
                        {&type, 1})[0];
}

}  // namespace

Graph append_in_place(const Graph& graph) {
  const std::map<ValueId, Append> appends = find_appends(graph);
  if (appends.empty()) return graph;
  Rewriter r(graph);
  std::map<const Node*, std::pair<Append, ValueId>> stored;  // By what makes the next value.
  for (const auto& [current, append] : appends) {
    const std::int64_t axis = append.concat->attrs.integer("axis");
    Shape shape = graph[current].shape;
    std::swap(shape[0], shape[axis]);
    r.work_on(*append.concat);
    const ValueId memory = r.reshape(r[current], shape);
    stored[graph.producer(append.next)] = {append, memory};
    r.set(current, swap_axes(r, memory, axis));
  }
  for (const Node& node : graph.nodes()) {
    r.work_on(node);
    if (const auto found = stored.find(&node); found != stored.end()) {
      auto& [append, memory] = found->second;
      memory = add_append(r, append, memory);
      r.set(append.next, swap_axes(r, memory, append.concat->attrs.integer("axis")));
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
      outputs[end] = r.reshape(found->second.second, graph[next].shape);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i)
    r.graph.add_output(graph.outputs()[i].name, outputs[i]);
  return remove_dead_code(r.graph);
}

}  // namespace tw
