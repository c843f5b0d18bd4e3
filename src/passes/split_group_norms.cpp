#include <algorithm>
#include <numeric>

#include "ir/simplify.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tw {
namespace {

/// The operand that `op` leaves as it is, because the other is filled with `neutral`; else `value`.
ValueId skip_neutral(const Graph& graph, ValueId value, std::string_view op, float neutral) {
  const Node* node = made_by(graph, value, op);
  if (node == nullptr || !same(graph[node->inputs[0]].shape, graph[value].shape)) return value;
  const std::optional<Array>& other = graph[node->inputs[1]].constant;
  const auto is_neutral = [&](float x) { return x == neutral; };
  return other &&
                 std::all_of(other->data<float>(), other->data<float>() + other->size(), is_neutral)
             ? node->inputs[0]
             : value;
}

Ints axes_after_channels(std::size_t rank) {
  Ints axes(std::max<std::size_t>(rank, 2) - 2);
  std::iota(axes.begin(), axes.end(), 2);
  return axes;
}

/// The mean over each group, for each of its channels.
ValueId group_mean(Rewriter& r, ValueId x, const Expr& groups) {
  const Ints pixels = axes_after_channels(r.graph[x].rank());
  const ValueId means = r.add("reduce", {x}, {{"kind", "mean"}, {"axes", pixels}});
  const Shape shape = r.graph[means].shape;
  const Shape grouped{shape[0], groups, simplify(shape[1] / groups)};
  const ValueId mean =
      r.add("reduce", {r.reshape(means, grouped)}, {{"kind", "mean"}, {"axes", Ints{2}}});
  return r.reshape(r.add("expand", {mean}, {{"shape", grouped}}), shape);
}

std::optional<ValueId> split(Rewriter& r, const Node& node) {
  const Graph& old = r.old;
  const Shape& shape = old[node.outputs[0]].shape;
  if (!node.is("reshape") || old[node.outputs[0]].dtype != DType::Float32 || shape.size() < 3)
    return std::nullopt;
  const Node* norm =
      made_by(old, skip_neutral(old, skip_neutral(old, node.inputs[0], "add", 0), "multiply", 1),
              "normalize");
  const Node* grouping = norm == nullptr ? nullptr : made_by(old, norm->inputs[0], "reshape");
  if (grouping == nullptr || !same(old[grouping->inputs[0]].shape, shape)) return std::nullopt;
  const Shape& grouped = old[norm->inputs[0]].shape;
  if (grouped.size() < 3 || norm->attrs.integers("axes") != axes_after_channels(grouped.size()) ||
      norm->attrs.integer("center") == 0 || !same(grouped[0], shape[0]) ||
      !can_prove((grouped[1] > 0) & (shape[1] % grouped[1] == 0))) {
    return std::nullopt;
  }
  r.also_stand_for(*norm);
  const auto number = [&](double value) {
    const Array array(DType::Float32, Ints(shape.size(), 1));
    *array.data<float>() = static_cast<float>(value);
    return r.graph.add_constant(array);
  };
  const ValueId x = r[grouping->inputs[0]];
  const ValueId mean = group_mean(r, x, grouped[1]);
  // Subtracting both ways gives each difference one reader, so that neither is stored.
  const ValueId deviation = r.add("subtract", {mean, x});
  const ValueId variance = group_mean(r, r.add("multiply", {deviation, deviation}), grouped[1]);
  const ValueId spread =
      r.add("sqrt", {r.add("add", {variance, number(norm->attrs.real("epsilon"))})});
  return r.add("multiply", {r.add("subtract", {x, mean}), r.add("divide", {number(1), spread})});
}

}  // namespace

Graph split_group_norms(const Graph& graph) { return rewrite(graph, split); }

}  // namespace tw
