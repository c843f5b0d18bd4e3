#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "graph/decode.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tw {
namespace {

/// A product with constant weights, with its bias if it has one.
struct Projection {
  const Node* matmul;
  std::optional<ValueId> bias;
  ValueId result;
};

/// One that is followed by more arithmetic is left alone, to keep that as its epilogue.
std::optional<Projection> as_projection(const Graph& graph, const Node& node) {
  const auto is_stored = [&](ValueId value) {
    const Node* turn = made_by(graph, value, "transpose");
    return graph[turn != nullptr ? turn->inputs[0] : value].constant || as_encoded(graph, value);
  };
  if (!node.is("matmul") || !is_stored(node.inputs[1]) || graph[node.inputs[1]].rank() != 2) {
    return std::nullopt;
  }
  Projection projection{&node, std::nullopt, node.outputs[0]};
  if (has_one_use(graph, projection.result)) {
    const Node& user = graph.nodes()[graph[projection.result].users[0]];
    if (user.is("add")) {
      const ValueId other = user.inputs[user.inputs[0] == projection.result ? 1 : 0];
      const Value& bias = graph[other];
      if (!is_stored(other) || bias.rank() == 0 || !same(bias.shape.back(), product(bias.shape)) ||
          !same(bias.shape.back(), graph[projection.result].shape.back())) {
        return std::nullopt;
      }
      projection = {&node, other, user.outputs[0]};
    }
  }
  const auto is_reshape = [&](NodeId user) { return graph.nodes()[user].is("reshape"); };
  if (graph.is_output(projection.result) ||
      !std::ranges::all_of(graph[projection.result].users, is_reshape)) {
    return std::nullopt;
  }
  return projection;
}

/// Weights can be joined as they are stored only if this is the same.
std::string storage_of(const Graph& graph, ValueId weights) {
  const std::optional<Encoded> encoded = as_encoded(graph, weights);
  if (!encoded) return {};
  std::string text(encoded->encoding->name);
  for (const Plane& plane : encoded->planes) {
    text += fmt::format(" {} {}", dtype_name(graph[plane.value].dtype), plane.blocks[0]);
    // Blocks that run across the columns must not straddle two products.
    const std::int64_t columns = *as_integer(graph[weights].shape[1]);
    if (plane.blocks[1] < columns && columns % plane.blocks[1] != 0) return std::to_string(weights);
    if (plane.blocks[0] == 1) text += fmt::format("x{}", plane.blocks[1]);
  }
  return text;
}

/// A stored value in the new graph, even if its nodes come later in the old one.
ValueId made_early(Rewriter& r, ValueId value) {
  if (const Node* node = r.old.producer(value)) {
    std::vector<ValueId> operands;
    for (const ValueId input : node->inputs) operands.push_back(made_early(r, input));
    r.copy(*node, operands);
  }
  return r[value];
}

/// Adds the joint product, and notes the slice of it that each sibling's result is.
void merge(Rewriter& r, const std::vector<Projection>& siblings,
           std::map<ValueId, ValueId>& slices) {
  std::vector<ValueId> weights;
  std::vector<ValueId> biases;
  for (const Projection& sibling : siblings) {
    r.also_stand_for(*sibling.matmul);
    r.also_stand_for(*r.old.producer(sibling.result));
    weights.push_back(made_early(r, sibling.matmul->inputs[1]));
    if (sibling.bias) biases.push_back(made_early(r, *sibling.bias));
  }
  const Node& eldest = *siblings[0].matmul;
  ValueId joint = r.add(eldest.op, {r[eldest.inputs[0]], r.add("concat", weights, {{"axis", 1}})},
                        eldest.attrs)[0];
  const int rank = r.graph[joint].rank();
  if (!biases.empty()) joint = r.add("add", {joint, r.add("concat", biases, {{"axis", rank - 1}})});
  // The slices join the kernels that read them, which do none of these nodes' work.
  r.work_on({});
  Exprs starts(rank, 0);
  for (const Projection& sibling : siblings) {
    const Shape& shape = r.old[sibling.result].shape;
    slices[sibling.result] =
        r.add("slice", {joint}, {{"starts", starts}, {"shape", shape}, {"steps", Ints(rank, 1)}});
    starts.back() = starts.back() + shape.back();
  }
}

}  // namespace

Graph merge_sibling_matmuls(const Graph& graph) {
  std::map<std::tuple<ValueId, bool, bool, std::string>, std::vector<Projection>> families;
  for (const Node& node : graph.nodes()) {
    const auto p = as_projection(graph, node);
    if (!p) continue;
    const std::tuple kind{node.inputs[0], p->bias.has_value(), node.attrs.contains("round_rows"),
                          storage_of(graph, node.inputs[1])};
    families[kind].push_back(*p);
  }
  std::map<const Node*, const std::vector<Projection>*> by_eldest;
  for (const auto& [key, siblings] : families) {
    if (siblings.size() > 1) by_eldest[siblings[0].matmul] = &siblings;
  }
  std::map<ValueId, ValueId> slices;
  return rewrite(graph, [&](Rewriter& r, const Node& node) -> std::optional<ValueId> {
    if (const auto family = by_eldest.find(&node); family != by_eldest.end())
      merge(r, *family->second, slices);
    const auto slice = slices.find(node.outputs[0]);
    return slice == slices.end() ? std::nullopt : std::optional(slice->second);
  });
}

}  // namespace tw
