#include <algorithm>
#include <map>

#include "graph/layout.h"
#include "ir/simplify.h"
#include "passes/arrangement.h"
#include "passes/passes.h"
#include "passes/weights.h"
#include "strategy/product.h"
#include "tilewright/te.h"

namespace tw {
namespace {

/// By axis of a product's weights, how many share a scale. Nothing for any other node, and for a
/// depthwise convolution, whose few weights are the ones that rounding harms most.
std::optional<Ints> choose_blocks(const Graph& graph, const Node& node, ValueId weights,
                                  const Rounding& rounding) {
  if (!node.is("matmul") && !has_kernel_layout(node)) return std::nullopt;
  const Ints shape = *as_integers(graph[weights].shape);
  Ints blocks(shape.size(), 1);
  std::size_t depth = shape.size() - 2;
  if (has_kernel_layout(node)) {
    const std::string& layout = node.attrs.text("kernel_layout");
    if (letters_of(layout) != layout) return std::nullopt;
    depth = layout.find('I');
    if (shape[depth] == 1 && node.attrs.integer("groups") > 1) return std::nullopt;
    if (rounding.block == 0 || shape[depth] < rounding.block) blocks = shape;
    blocks[layout.find('O')] = 1;
  }
  blocks[depth] = rounding.block == 0 ? shape[depth] : std::min(rounding.block, shape[depth]);
  return blocks;
}

/// The most bits in which the model holds the weights that `value` is made of.
int stored_bits(const Graph& graph, ValueId value) {
  if (const auto encoded = as_encoded(graph, value)) return encoded->encoding->level_bits();
  const Node* node = graph.producer(value);
  return node != nullptr && node->pattern == Pattern::View ? stored_bits(graph, node->inputs[0])
                                                           : 8 * size_of(graph[value].dtype);
}

ValueId round_to(Rewriter& r, ValueId weights, const Encoding& encoding, const Ints& blocks) {
  const Rounding& rounding = *encoding.rounding;
  const Shape shape = r.graph[weights].shape;
  const auto scale = [&](const std::vector<Tensor>& operands, Indices at) {
    Indices within;
    Expr inside = true;
    for (std::size_t axis = 0; axis < at.size(); ++axis) {
      if (blocks[axis] == 1) continue;
      within.push_back(te::reduce_axis(blocks[axis]));
      at[axis] = at[axis] + within.back();
      inside = simplify(inside & (at[axis] < shape[axis]));
    }
    const Expr weight = cast(DType::Float32, operands[0](at));
    return cast(rounding.scale_type, rounding.scale(te::reduce_min(weight, within, inside),
                                                    te::reduce_max(weight, within, inside)));
  };
  const Plane scales = compute_plane(r, shape, blocks, {weights}, scale);
  const auto level = [&](const std::vector<Tensor>& operands, const Indices& at) {
    const Expr step = cast(DType::Float32, operands[1](scales.entry_of(r.graph, at)));
    return cast(encoding.fields[0].type,
                rounding.nearest(cast(DType::Float32, operands[0](at)) / step));
  };
  Encoded result{.encoding = &encoding, .dtype = r.graph[weights].dtype};
  result.planes = {compute_plane(r, shape, Ints(shape.size(), 1), {weights, scales.value}, level)};
  for (const Field& field : std::span(encoding.fields).subspan(1))
    result.planes.push_back(uniform_plane(r.graph, shape, constant(field.type, 0.0)));
  result.planes.push_back(scales);
  return add_decode(r.graph, result, {});
}

}  // namespace

Graph round_weights(const Graph& graph, const Encoding& encoding, const std::vector<bool>& known) {
  const std::vector<bool> foldable = find_foldable(graph, known);
  std::map<ValueId, Ints> chosen;
  for (const Node& node : graph.nodes()) {
    if (node.inputs.size() != 2) continue;
    ValueId weights = node.inputs[1];
    if (const Node* maker = graph.producer(weights); maker && chooses_matrices(graph, *maker))
      weights = maker->inputs[0];
    if (!foldable[weights]) continue;
    const DType type = graph[weights].dtype;
    std::optional<Ints> blocks = choose_blocks(graph, node, weights, *encoding.rounding);
    if (!blocks || (type != DType::Float32 && !is_half(type)) ||
        as_integer(product(graph[weights].shape)) <= min_encoded_elements ||
        stored_bits(graph, weights) <= encoding.level_bits()) {
      continue;
    }
    while (const Node* transpose = made_by(graph, weights, "transpose")) {
      const Ints after = *blocks;
      for (std::size_t axis = 0; axis < after.size(); ++axis)
        (*blocks)[transpose->attrs.integers("perm")[axis]] = after[axis];
      weights = transpose->inputs[0];
    }
    chosen.try_emplace(weights, *blocks);
  }
  if (chosen.empty()) return graph;

  Rewriter r(graph);
  for (const Node& node : graph.nodes()) {
    r.work_on(node);
    for (const ValueId input : node.inputs) {
      if (const auto found = chosen.extract(input))
        r.set(input, round_to(r, r[input], encoding, found.mapped()));
    }
    r.copy(node, r.operands(node));
  }
  return r.finish();
}

}  // namespace tw
