// Weights less a zero point that is off centre take 16 bits. But x (w - z) is x w - (sum of x) z,
// in which they stay bytes.
#include <algorithm>

#include "graph/decode.h"
#include "graph/structure.h"
#include "ir/simplify.h"
#include "ops/lists.h"
#include "passes/arrangement.h"
#include "passes/quantized.h"
#include "passes/rewriter.h"

namespace tw {
namespace {

using enum DType;

/// Weights as `levels - zero`, of `Int8` and `Int16`. The second broadcasts against the first.
struct Split {
  ValueId levels, zero;
};

std::optional<Split> split(Rewriter& r, ValueId weights) {
  if (const Node* node = made_by(r.old, weights, "transpose")) {
    const std::optional<Split> parts = split(r, node->inputs[0]);
    if (!parts) return std::nullopt;
    return Split{r.transpose_like(*node, parts->levels), r.transpose_like(*node, parts->zero)};
  }
  const Node* difference = made_by(r.old, weights, "subtract");
  const Node* widening = difference ? made_by(r.old, difference->inputs[0], "cast") : nullptr;
  if (widening == nullptr) return std::nullopt;
  const Value& bytes = r.old[widening->inputs[0]];
  const Split parts{r[widening->inputs[0]], r[difference->inputs[1]]};
  if (!same(bytes.shape, r.old[weights].shape)) return std::nullopt;
  if (bytes.dtype != UInt8) return bytes.dtype == Int8 ? std::optional(parts) : std::nullopt;
  return Split{
      signed_bytes(r, parts.levels),
      r.add("subtract", {parts.zero, add_sizes(r.graph, {Int16}, {integer(Int16, 128)}, {})})};
}

/// The data less its zero point, summed over the terms of each result. There is one column.
ValueId sum_terms(Rewriter& r, const Node& node, int channel_axis, int zero_axis) {
  const ValueId x = r[node.inputs[0]];
  const Shape shape = r.graph[x].shape;
  ValueId zero = r[node.inputs[2]];
  if (r.graph[zero].rank() > 0)
    zero = r.reshape(zero, replaced(Shape(shape.size(), 1), zero_axis, r.graph[zero].shape[0]));
  const ValueId sums = r.add("reduce", {r.add("subtract", {r.cast(Int32, x), r.cast(Int32, zero)})},
                             {{"kind", "sum"}, {"axes", Ints{channel_axis}}});
  if (!is_convolution(node)) return sums;

  const std::string& layout = node.attrs.text("data_layout");
  const std::string& kernel = node.attrs.text("kernel_layout");
  const std::string letters = spatial_letters(node);
  Ints window;
  for (const char letter : letters)
    window.push_back(as_integer(r.old[node.inputs[1]].shape[kernel.find(letter)]).value());
  const auto by_axis = [&]<class List>(const List& spatial, int otherwise) {
    List all(layout.size(), otherwise);
    for (std::size_t i = 0; i < spatial.size(); ++i) all[layout.find(letters[i])] = spatial[i];
    return all;
  };
  const bool is_one_to_one =
      std::ranges::count(window, 1) == std::ssize(window) &&
      same(r.graph[sums].shape, replaced(r.old[node.outputs[0]].shape, channel_axis, 1)) &&
      std::ranges::all_of(node.attrs.integers("strides"), [](auto s) { return s == 1; });
  if (is_one_to_one) return sums;
  return r.add("pool", {sums},
               {{"kind", "sum"},
                {"data_layout", layout},
                {"window", by_axis(window, 1)},
                {"strides", by_axis(node.attrs.integers("strides"), 1)},
                {"dilations", by_axis(node.attrs.integers("dilations"), 1)},
                {"pads_before", by_axis(node.attrs.exprs("pads_before"), 0)},
                {"pads_after", by_axis(node.attrs.exprs("pads_after"), 0)}});
}

std::optional<ValueId> split_product(Rewriter& r, const Node& node) {
  const bool is_matmul = node.is("quantized_matmul");
  if (!is_matmul && !(is_convolution(node) && node.attrs.integer("groups") == 1))
    return std::nullopt;
  const Value& weights = r.old[node.inputs[1]];
  const int rank = r.old[node.outputs[0]].rank();
  const auto is_plain = [&](const char* layout) {
    return std::ssize(node.attrs.text(layout)) == rank;
  };
  if (weights.dtype != Int16 || as_integer(product(weights.shape)) <= min_encoded_elements ||
      (is_matmul ? weights.rank() != 2 : !is_plain("data_layout") || !is_plain("kernel_layout"))) {
    return std::nullopt;
  }
  const auto axis = [&](const char* layout, char letter, int of_matmul) {
    return is_matmul ? of_matmul : static_cast<int>(node.attrs.text(layout).find(letter));
  };
  const std::optional<Split> parts = split(r, node.inputs[1]);
  if (!parts) return std::nullopt;
  const Shape zeros = r.graph[parts->zero].shape;
  const Expr count = zeros.empty() ? 1 : zeros[axis("kernel_layout", 'O', 1)];
  if (!same(simplify(product(zeros)), count)) return std::nullopt;

  const int channel_axis = axis("data_layout", 'C', rank - 1);
  const ValueId zero = r.reshape(parts->zero, replaced(Shape(rank, 1), channel_axis, count));
  const ValueId excess = r.add(
      "multiply",
      {sum_terms(r, node, channel_axis, axis("data_layout", 'N', rank - 2)), r.cast(Int32, zero)});
  const std::vector operands{r[node.inputs[0]], parts->levels, r[node.inputs[2]]};
  return r.add("subtract", {r.add(node.op, operands, node.attrs)[0], excess});
}

}  // namespace

ValueId signed_bytes(Rewriter& r, ValueId bytes) {
  if (r.graph[bytes].dtype == Int8) return bytes;
  const ValueId middle = add_sizes(r.graph, {UInt8}, {integer(UInt8, 128)}, {});
  return r.cast(Int8, r.add("subtract", {bytes, middle}));
}

Graph split_zero_points(const Graph& graph) { return rewrite(graph, split_product); }

}  // namespace tw
