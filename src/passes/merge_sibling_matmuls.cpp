#include <algorithm>
#include <map>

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
  if (!node.is("matmul") || !graph[node.inputs[1]].constant || graph[node.inputs[1]].rank() != 2) {
    return std::nullopt;
  }
  Projection projection{&node, std::nullopt, node.outputs[0]};
  if (has_one_use(graph, projection.result)) {
    const Node& user = graph.nodes()[graph[projection.result].users[0]];
    if (user.is("add")) {
      const ValueId other = user.inputs[user.inputs[0] == projection.result ? 1 : 0];
      const Value& bias = graph[other];
      if (!bias.constant || bias.rank() == 0 ||
          as_integer(bias.shape.back()) != bias.constant->size() ||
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

/// Adds the joint product, and notes the slice of it that each sibling's result is.
void merge(Rewriter& r, const std::vector<Projection>& siblings,
           std::map<ValueId, ValueId>& slices) {
  std::vector<ValueId> weights;
  std::vector<ValueId> biases;
  for (const Projection& sibling : siblings) {
    r.also_stand_for(*sibling.matmul);
    weights.push_back(r[sibling.matmul->inputs[1]]);
    if (sibling.bias) biases.push_back(r[*sibling.bias]);
  }
  ValueId joint =
      r.add("matmul", {r[siblings[0].matmul->inputs[0]], r.add("concat", weights, {{"axis", 1}})});
  const int rank = r.graph[joint].rank();
  if (!biases.empty()) joint = r.add("add", {joint, r.add("concat", biases, {{"axis", rank - 1}})});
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
  std::map<std::pair<ValueId, bool>, std::vector<Projection>> families;
  for (const Node& node : graph.nodes()) {
    if (const auto p = as_projection(graph, node))
      families[{node.inputs[0], p->bias.has_value()}].push_back(*p);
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
