#include "graph/decode.h"

#include <algorithm>
#include <set>

#include "graph/structure.h"
#include "ir/simplify.h"
#include "tilewright/te.h"

namespace tw {
namespace {

Indices entry_in(const Shape& shape, const Ints& blocks, Indices at) {
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    if (is_constant(shape[axis], 1)) {
      at[axis] = 0;
    } else if (blocks[axis] > 1) {
      at[axis] = at[axis] / blocks[axis];
    }
  }
  return at;
}

Encoded from_attrs(const Attrs& attrs, std::span<const ValueId> operands) {
  Encoded encoded{&encoding_named(attrs.text("encoding"))};
  encoded.dtype = attrs.dtype("dtype");
  const Ints& blocks = attrs.integers("blocks");
  const auto rank = std::ssize(blocks) / std::ssize(operands);
  for (std::ptrdiff_t i = 0; i < std::ssize(operands); ++i) {
    const auto first = blocks.begin() + i * rank;
    encoded.planes.push_back({operands[i], {first, first + rank}});
  }
  return encoded;
}

std::vector<Tensor> decode(OpCall& call) {
  const Encoded encoded = from_attrs(call.attrs, std::vector<ValueId>(call.inputs.size()));
  const auto element = [&](const Indices& at) {
    Exprs entries;
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      const Tensor& plane = call.inputs[i];
      entries.push_back(plane(entry_in(plane.shape(), encoded.planes[i].blocks, at)));
    }
    return encoded.weight(entries);
  };
  return {te::compute(call.inputs[0].shape(), element, "decode")};
}

}  // namespace

const OpRef& decode_op() {
  static const OpRef op = std::make_shared<Op>(
      Op{"decode", {{"encoding", ""}, {"dtype", DType::Float32}, {"blocks", Ints{}}}, decode});
  return op;
}

Indices Plane::entry_of(const Graph& graph, const Indices& at) const {
  return entry_in(graph[value].shape, blocks, at);
}

Field Encoded::field(const Graph& graph, std::size_t plane) const {
  if (plane < encoding->fields.size()) return encoding->fields[plane];
  const DType type = graph[planes[plane].value].dtype;
  return {type, 8 * size_of(type)};
}

Expr Encoded::weight(std::span<const Expr> entries) const {
  const auto [level, zero, step, offset] = parts(entries);
  const Expr scaled = cast(DType::Float32, is_constant(zero, 0) ? level : level - zero) * step;
  return cast(dtype, is_constant(offset, 0) ? scaled : scaled + offset);
}

Affine Encoded::parts(std::span<const Expr> entries) const {
  const auto [level, zero, step, offset] = encoding->meaning(entries.first(entries.size() - 1));
  const Expr scale = cast(DType::Float32, entries.back());
  return {level, cast(DType::Int32, zero), cast(DType::Float32, step) * scale,
          cast(DType::Float32, is_constant(offset, 0) ? offset : offset * scale)};
}

std::optional<Encoded> as_encoded(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  if (node == nullptr || node->op != decode_op()) return std::nullopt;
  return from_attrs(node->attrs, node->inputs);
}

ValueId add_decode(Graph& graph, const Encoded& encoded, std::vector<std::string> sources) {
  // As `Injective`, it joins no epilogue, so its operands stay apart from its result.
  Node node{.op = decode_op(), .sources = std::move(sources), .pattern = Pattern::Injective};
  Ints blocks;
  for (const Plane& plane : encoded.planes) {
    node.inputs.push_back(plane.value);
    blocks.insert(blocks.end(), plane.blocks.begin(), plane.blocks.end());
  }
  node.attrs = {{"encoding", std::string(encoded.encoding->name)},
                {"dtype", encoded.dtype},
                {"blocks", blocks}};
  const TensorType type{encoded.dtype, graph[node.inputs[0]].shape};
  return graph.append(std::move(node), {&type, 1})[0];
}

std::optional<std::int64_t> shift_of(const Graph& graph, const Node& node) {
  if (!node.is("subtract") && !node.is("cast")) return std::nullopt;
  const Value& from = graph[node.inputs[0]];
  const Value& to = graph[node.outputs[0]];
  if (!is_integer(from.dtype) || !is_integer(to.dtype) || size_of(to.dtype) < size_of(from.dtype) ||
      !same(from.shape, to.shape)) {
    return std::nullopt;
  }
  if (node.is("cast")) return 0;
  const std::optional<Array>& number = graph[node.inputs[1]].constant;
  return number && number->size() == 1 ? as_integer(elements_of(*number)[0]) : std::nullopt;
}

std::int64_t run_length(const Indices& indices, const Expr& axis) {
  const auto stays = [](const Indices& list, const Expr& variable) {
    return std::ranges::none_of(list, [&](const Expr& e) { return uses(simplify(e), variable); });
  };
  const std::int64_t extent = as_integer(simplify(axis->extent)).value();
  if (stays(indices, axis)) return std::max<std::int64_t>(extent, 1);
  std::set<std::int64_t, std::greater<>> divisors;
  for (const Expr& index : indices) {
    visit(simplify(index), [&](const Expr& node) {
      if (node->kind == Kind::Div) divisors.insert(as_integer(node->args[1]).value_or(1));
    });
  }
  for (const std::int64_t length : divisors) {
    if (length <= 1) break;
    const Expr within = axis_variable("within", length);
    const Expr at = size_variable("run") * length + within;
    Indices moved;
    for (const Expr& index : indices) moved.push_back(substitute(simplify(index), {{axis, at}}));
    if (stays(moved, within)) return length;
  }
  return 1;
}

}  // namespace tw
