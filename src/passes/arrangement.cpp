#include "passes/arrangement.h"

#include <algorithm>

#include "ir/simplify.h"

namespace tw {
namespace {

Shape reordered(const Shape& sizes, const std::string& have, const std::string& want) {
  Shape result;
  for (const char letter : want) result.push_back(sizes[have.find(letter)]);
  return result;
}

std::string default_kernel_layout(const Node& node, const Arrangement& data) {
  const std::string spatial = spatial_letters(node);
  const int channels = static_cast<int>(data.letters.find('C'));
  const std::int64_t groups = node.attrs.integer("groups");
  if (const std::int64_t block = data.to.block(channels); block != 0) {
    const std::string size = std::to_string(block);
    return "OI" + spatial + (groups == 1 ? size + "i" : "") + size + "o";
  }
  if (data.to.order().back() != channels) return "OI" + spatial;
  const bool depthwise = groups > 1 && is_constant(data.sizes[channels], groups);
  return spatial + (depthwise && spatial == "HW" ? "OI" : "IO");
}

}  // namespace

std::string spatial_letters(const Node& convolution) {
  return std::string("DHW").substr(5 - letters_of(convolution.attrs.text("data_layout")).size());
}

Arrangement Arrangement::natural(const Shape& shape) {
  const Layout layout = Layout::natural(static_cast<int>(shape.size()));
  return {layout, layout, shape};
}

Arrangement Arrangement::between(const std::string& from, const std::string& to,
                                 const Shape& stored, const Shape& unpadded,
                                 const std::string& standard) {
  const std::string letters = letters_of(from);
  const Layout old = parse_layout(from, letters);
  return {old, parse_layout(to, letters),
          unpadded.empty() ? old.padded_sizes(stored) : reordered(unpadded, standard, letters),
          letters};
}

Shape Arrangement::unpadded(const std::string& standard) const {
  return to.has_padding(sizes) ? reordered(sizes, letters, standard) : Shape{};
}

Arrangement Arrangement::held_as(const Layout& layout) const {
  const Ints order = layout.order();
  Arrangement result{layout, to};
  for (Layout* renumbered : {&result.from, &result.to}) {
    for (Layout::Axis& axis : renumbered->axes)
      axis.dimension = static_cast<int>(std::ranges::find(order, axis.dimension) - order.begin());
  }
  for (const std::int64_t dimension : order) {
    result.sizes.push_back(sizes[dimension]);
    if (!letters.empty()) result.letters += letters[dimension];
  }
  return result;
}

ValueId add_transform(Rewriter& r, ValueId value, const Arrangement& change) {
  const auto& [from, to, sizes, letters] = change;
  if (from == to) return value;
  if (!from.is_blocked() && !to.is_blocked()) {
    Ints perm;
    Ints moved;
    for (const std::int64_t dimension : to.order()) {
      perm.push_back(from.position(dimension));
      if (!is_constant(sizes[dimension], 1)) moved.push_back(perm.back());
    }
    if (std::ranges::is_sorted(moved)) {
      const Shape shape = to.stored_shape(sizes);
      const std::optional<Array>& array = r.graph[value].constant;
      return array ? r.graph.add_constant(array->reshaped(*as_integers(shape)))
                   : r.reshape(value, shape);
    }
    if (letters.empty()) return r.add("transpose", {value}, {{"perm", perm}});
  }
  const std::string source = to_string(from, letters);
  return r.add("layout_transform", {value},
               {{"src_layout", source},
                {"dst_layout", to_string(to, letters)},
                {"sizes", from.has_padding(sizes) ? reordered(sizes, letters, letters_of(source))
                                                  : Shape{}}});
}

bool has_kernel_layout(const Node& node) {
  return node.attrs.contains("kernel_layout") && node.attrs.contains("kernel_sizes");
}

std::optional<std::vector<std::string>> native_layouts(const Node& node) {
  if (!is_convolution(node)) return std::nullopt;
  const std::string spatial = spatial_letters(node);
  return std::vector{"N" + spatial + "C", "OI" + spatial};
}

Rearranged rearrange_convolution(const Graph& graph, const Node& node,
                                 const std::vector<std::string>& layouts) {
  const std::string spatial = spatial_letters(node);
  Rearranged result{node.attrs};
  const auto arrange = [&](const std::string& role, const std::string& standard,
                           const std::string& layout) {
    const Arrangement operand = Arrangement::between(node.attrs.text(role + "_layout"), layout,
                                                     graph[node.inputs[result.inputs.size()]].shape,
                                                     node.attrs.exprs(role + "_sizes"), standard);
    result.attrs[role + "_layout"] = layout;
    result.attrs[role + "_sizes"] = operand.unpadded(standard);
    result.inputs.emplace_back(operand);
    return operand;
  };
  Arrangement data = arrange("data", "NC" + spatial, layouts[0]);
  arrange("kernel", "OI" + spatial,
          layouts[1] == "default" ? default_kernel_layout(node, data) : layouts[1]);
  result.inputs.resize(node.inputs.size());

  if (!data.from.is_blocked()) {
    data.sizes = graph[node.outputs[0]].shape;
  } else {
    // The result's shape hides its padding, so ask the operator what it gives without any.
    Node plain{.op = node.op, .attrs = node.attrs};
    plain.attrs["data_layout"] = data.letters;
    plain.attrs["data_sizes"] = Shape{};
    std::vector<Tensor> operands;
    for (const ValueId input : node.inputs) {
      operands.push_back(make_tensor("operand", graph[input].dtype,
                                     operands.empty() ? data.sizes : graph[input].shape));
    }
    data.sizes = simplify(define(plain, operands)[0].shape());
  }
  result.outputs = {data};
  return result;
}

}  // namespace tw
