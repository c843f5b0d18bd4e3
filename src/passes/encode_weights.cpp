#include <algorithm>
#include <array>
#include <numeric>

#include "graph/structure.h"
#include "ir/scalar.h"
#include "ir/simplify.h"
#include "ops/lists.h"
#include "passes/passes.h"
#include "passes/weights.h"
#include "te/definition.h"

namespace tw {
namespace {

/// With fewer weights to each scale, floats would be about as small.
constexpr std::int64_t min_weights_per_scale = 2;

/// Those that mean what `cast` and `dequantize` do, from the narrowest on.
constexpr auto plain_encodings =
    std::to_array<std::string_view>({"uint2", "int4", "uint4", "uint4_real_zero", "int8", "uint8",
                                     "int16", "uint16", "float16", "bfloat16"});

std::int64_t count(const Shape& shape) { return as_integer(product(shape)).value(); }

Shape plane_shape(Shape shape, const Ints& blocks) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = simplify(ceil_div(shape[axis], blocks[axis]));
  return shape;
}

bool is_coarse(const Shape& shape, const Ints& blocks) {
  return count(plane_shape(shape, blocks)) * min_weights_per_scale <= count(shape);
}

/// The number that all of a constant's elements are.
std::optional<Expr> only_number(const Value& value) {
  if (!value.constant || value.constant->size() == 0) return std::nullopt;
  const Array& array = *value.constant;
  const std::span bytes(array.data(), array.bytes());
  const int size = size_of(value.dtype);
  if (!std::equal(bytes.begin() + size, bytes.end(), bytes.begin())) return std::nullopt;
  return constant(value.dtype, read_scalar(value.dtype, array.data(), 0));
}

/// The blocks of an operand that broadcasts against `shape`.
Ints broadcast_blocks(const Shape& shape, const Value& operand) {
  Ints blocks = *as_integers(shape);
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (!is_constant(operand.shape[axis], 1)) blocks[axis] = 1;
  }
  return blocks;
}

/// The largest blocks that lie within those of both.
Ints common_blocks(const Shape& shape, Ints a, const Ints& b) {
  for (std::size_t axis = 0; axis < a.size(); ++axis) {
    const auto is_whole = [&](std::int64_t block) { return block >= as_integer(shape[axis]); };
    a[axis] = is_whole(a[axis])   ? b[axis]
              : is_whole(b[axis]) ? a[axis]
                                  : std::gcd(a[axis], b[axis]);
  }
  return a;
}

/// A scale or a zero point of the node as a plane. A cast that widens a scale is left to the
/// decoding.
Plane as_plane(Rewriter& r, const Node& node, ValueId value, bool is_scale) {
  const Graph& graph = r.graph;
  const Shape& shape = r.old[node.outputs[0]].shape;
  if (const auto number = only_number(graph[value])) return uniform_plane(r.graph, shape, *number);
  if (const auto wide = as_encoded(graph, value);
      wide && is_scale && is_half(graph[wide->planes[0].value].dtype) &&
      scalar_value(graph, wide->planes.back().value) == 1) {
    value = wide->planes[0].value;
  }
  Ints blocks = broadcast_blocks(shape, graph[value]);
  if (node.is("dequantize_blocks") && graph[value].rank() > 0)
    blocks[node.attrs.integer("axis")] = node.attrs.integer("block");
  return {r.reshape(value, plane_shape(shape, blocks)), blocks};
}

/// Whether all the integers are known to fit in the field.
bool fits(const Graph& graph, ValueId value, const Field& field) {
  if (graph[value].dtype != field.type) return false;
  if (entries_per_element(field) == 1) return true;
  while (const Node* node = graph.producer(value)) {
    if (node->is("unpack_bits")) return node->attrs.integer("bits") <= field.bits;
    if (node->pattern != Pattern::View && !node->is("gather")) return false;
    value = node->inputs[0];
  }
  const std::optional<Array>& array = graph[value].constant;
  const int least = is_signed(field.type) ? -(1 << (field.bits - 1)) : 0;
  return array &&
         std::ranges::all_of(std::span(array->data<std::uint8_t>(), array->bytes()),
                             [&](std::uint8_t byte) {
                               return static_cast<std::uint8_t>(byte - least) < 1 << field.bits;
                             });
}

/// Whether the weights may lose digits on the way to their type, which another cast must not undo.
bool is_rounded(const Graph& graph, const Encoded& weights) {
  const Field& levels = weights.encoding->fields[0];
  const bool holds_levels = levels.bits <= 8 || levels.type == weights.dtype;
  return is_half(weights.dtype) &&
         !(holds_levels && scalar_value(graph, weights.planes.back().value) == 1);
}

class Encoder {
 public:
  /// Without `moves`, it only recognizes.
  Encoder(const Graph& graph, const std::vector<bool>& known, bool moves)
      : foldable_(find_foldable(graph, known)), moves_(moves) {}

  std::optional<ValueId> apply(Rewriter& r, const Node& node) const {
    const Value& result = r.old[node.outputs[0]];
    if (!foldable_[node.outputs[0]] || count(result.shape) <= min_encoded_elements ||
        (result.dtype != DType::Float32 && !is_half(result.dtype))) {
      return std::nullopt;
    }
    if (node.is("cast") || node.is("dequantize") || node.is("dequantize_blocks"))
      return recognize(r, node);
    if (!moves_) return std::nullopt;
    if (node.is("multiply")) {
      const auto scaled = scale_encoded(r, r[node.inputs[0]], r[node.inputs[1]]);
      return scaled ? scaled : scale_encoded(r, r[node.inputs[1]], r[node.inputs[0]]);
    }
    if (node.is("concat")) return concatenate(r, node);
    if (node.is("pad")) return pad(r, node);
    const bool is_view = node.is("reshape") || node.is("transpose") || node.is("slice") ||
                         node.is("layout_transform") || node.is("expand");
    return is_view && node.pattern == Pattern::View ? rearrange(r, node) : std::nullopt;
  }

 private:
  static std::optional<ValueId> recognize(Rewriter& r, const Node& node) {
    const Value& result = r.old[node.outputs[0]];
    const std::vector<ValueId> operands = r.operands(node);
    const Value& levels = r.graph[operands[0]];
    if (auto weights = as_encoded(r.graph, operands[0]);
        weights && node.is("cast") && !is_rounded(r.graph, *weights)) {
      weights->dtype = result.dtype;
      return add_decode(r.graph, *weights, node.sources);
    }
    if (size_of(levels.dtype) >= size_of(result.dtype) || !same(levels.shape, result.shape) ||
        (!node.is("cast") && is_float(levels.dtype))) {
      return std::nullopt;
    }
    const auto operand = [&](std::size_t i, DType type, double otherwise) {
      return i < operands.size() ? as_plane(r, node, operands[i], i == 1)
                                 : uniform_plane(r.graph, result.shape, constant(type, otherwise));
    };
    std::vector<Plane> planes{{operands[0], Ints(result.rank(), 1)}};
    if (!is_float(levels.dtype)) planes.push_back(operand(2, levels.dtype, 0));
    const auto holds = [&](const Plane& plane, const Field& field) {
      return fits(r.graph, plane.value, field);
    };
    for (const std::string_view name : plain_encodings) {
      const Encoding& encoding = encoding_named(name);
      if (!std::ranges::equal(planes, encoding.fields, holds)) continue;
      planes.push_back(operand(1, DType::Float32, 1));
      return add_decode(r.graph, {&encoding, planes, result.dtype}, node.sources);
    }
    return std::nullopt;
  }

  /// The same entries in `blocks` of the shape `to`, whose weight at `axes` was the one at `from`.
  static Plane moved(Rewriter& r, const Plane& plane, const Shape& to, const Ints& blocks,
                     const Indices& axes, const Indices& from) {
    const Indices entry = plane.entry_of(r.graph, from);
    const auto read = [&](const std::vector<Tensor>& old, const Indices& at) {
      Indices source;
      for (const Expr& index : entry) source.push_back(simplify(substitute(index, axes, at)));
      return old[0](source);
    };
    return compute_plane(r, to, blocks, {plane.value}, read);
  }

  static std::optional<ValueId> rearrange(Rewriter& r, const Node& node) {
    std::optional<Encoded> weights = as_encoded(r.graph, r[node.inputs[0]]);
    if (!weights) return std::nullopt;
    const Definition view = *define_alone(r.old, node)[0]->definition;
    const Shape& shape = r.old[node.outputs[0]].shape;
    const std::size_t level_fields = weights->encoding->level_fields;
    for (Plane& plane : std::span(weights->planes).subspan(level_fields)) {
      Ints blocks;
      if (node.is("transpose")) {
        // The planner sees through a transpose, and so can store a tied plane once.
        for (const std::int64_t axis : node.attrs.integers("perm"))
          blocks.push_back(plane.blocks[axis]);
        plane = {r.add(node.op, {plane.value}, node.attrs)[0], blocks};
        continue;
      }
      const Indices entry = plane.entry_of(r.graph, view.value->args);
      for (const Expr& axis : view.axes) blocks.push_back(run_length(entry, axis));
      if (!is_coarse(shape, blocks)) return std::nullopt;
      plane = moved(r, plane, shape, blocks, view.axes, view.value->args);
    }
    for (Plane& plane : std::span(weights->planes).first(level_fields))
      plane = {r.add(node.op, {plane.value}, node.attrs)[0], Ints(shape.size(), 1)};
    return add_decode(r.graph, *weights, node.sources);
  }

  /// Zeros can be added along the axes that have one block, if a level of 0 decodes to 0. Otherwise
  /// the padding gets scales of its own, which are 0.
  static std::optional<ValueId> pad(Rewriter& r, const Node& node) {
    std::optional<Encoded> weights = as_encoded(r.graph, r[node.inputs[0]]);
    if (!weights || scalar_value(r.old, node.inputs[1]) != 0) return std::nullopt;
    const Shape& shape = r.old[node.outputs[0]].shape;
    const Shape& unpadded = r.old[node.inputs[0]].shape;
    const auto is_padded = [&](std::size_t axis) {
      return !is_constant(node.attrs.exprs("before")[axis], 0) ||
             !is_constant(node.attrs.exprs("after")[axis], 0);
    };
    const auto with_zeros = [&](ValueId value) {
      const Expr zero = constant(r.graph[value].dtype, 0.0);
      return r.add(node.op, {value, uniform_plane(r.graph, {}, zero).value}, node.attrs)[0];
    };
    const std::span others = std::span(weights->planes).subspan(1);
    Exprs fields{constant(weights->encoding->fields[0].type, 0.0)};
    bool has_one_block = true;
    for (const Plane& plane : others) {
      const Value& entries = r.graph[plane.value];
      fields.push_back(only_number(entries).value_or(variable("entry", entries.dtype)));
      for (std::size_t axis = 0; axis < shape.size(); ++axis)
        has_one_block = has_one_block && (!is_padded(axis) || is_constant(entries.shape[axis], 1));
    }
    fields.back() = 1.0;
    const bool keeps_planes = has_one_block && is_constant(weights->weight(fields), 0);
    for (Plane& plane : others) {
      Ints blocks = plane.blocks;
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (is_padded(axis)) blocks[axis] = keeps_planes ? *as_integer(shape[axis]) : 1;
      }
      if (keeps_planes) {
        plane.blocks = blocks;
        continue;
      }
      if (!is_coarse(shape, blocks)) return std::nullopt;
      const Indices axes = te::axes_of(unpadded);
      plane = {with_zeros(moved(r, plane, unpadded, blocks, axes, axes).value), blocks};
    }
    weights->planes[0].value = with_zeros(weights->planes[0].value);
    return add_decode(r.graph, *weights, node.sources);
  }

  static std::optional<Plane> join_planes(Rewriter& r, const Node& node,
                                          const std::vector<Plane>& parts) {
    const Shape& shape = r.old[node.outputs[0]].shape;
    const std::int64_t axis = node.attrs.integer("axis");
    const Value& first = r.graph[parts[0].value];
    std::optional<Expr> number = only_number(first);
    Ints blocks = parts[0].blocks;
    std::int64_t along = 0;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Value& entries = r.graph[parts[i].value];
      if (entries.dtype != first.dtype) return std::nullopt;
      const std::optional<Expr> own = only_number(entries);
      if (number && !(own && same(*own, *number))) number.reset();
      blocks = common_blocks(shape, blocks, parts[i].blocks);
      along = std::gcd(
          along, std::gcd(parts[i].blocks[axis], *as_integer(r.old[node.inputs[i]].shape[axis])));
    }
    if (number) return uniform_plane(r.graph, shape, *number);
    blocks[axis] = along;
    if (!is_coarse(shape, blocks)) return std::nullopt;
    std::vector<ValueId> values;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Shape& own = r.old[node.inputs[i]].shape;
      const Indices axes = te::axes_of(own);
      values.push_back(blocks == parts[i].blocks
                           ? parts[i].value
                           : moved(r, parts[i], own, blocks, axes, axes).value);
    }
    return Plane{r.add(node.op, values, node.attrs)[0], blocks};
  }

  static std::optional<ValueId> concatenate(Rewriter& r, const Node& node) {
    std::optional<Encoded> whole = as_encoded(r.graph, r[node.inputs[0]]);
    if (!whole) return std::nullopt;
    std::vector<std::vector<Plane>> parts(whole->planes.size());
    for (const ValueId input : r.operands(node)) {
      const std::optional<Encoded> part = as_encoded(r.graph, input);
      if (!part || part->encoding != whole->encoding) return std::nullopt;
      for (std::size_t i = 0; i < parts.size(); ++i) parts[i].push_back(part->planes[i]);
    }
    const std::size_t level_fields = whole->encoding->level_fields;
    for (std::size_t i = level_fields; i < parts.size(); ++i) {
      const std::optional<Plane> joined = join_planes(r, node, parts[i]);
      if (!joined) return std::nullopt;
      whole->planes[i] = *joined;
    }
    for (std::size_t i = 0; i < level_fields; ++i) {
      std::vector<ValueId> levels;
      for (const Plane& part : parts[i]) levels.push_back(part.value);
      whole->planes[i].value = r.add(node.op, levels, node.attrs)[0];
    }
    return add_decode(r.graph, *whole, node.sources);
  }

  std::vector<bool> foldable_;
  bool moves_;
};

Graph encode(const Graph& graph, const std::vector<bool>& known, bool moves) {
  const Encoder encoder(graph, known, moves);
  return remove_dead_code(
      rewrite(graph, [&](Rewriter& r, const Node& node) { return encoder.apply(r, node); }));
}

}  // namespace

Plane uniform_plane(Graph& graph, const Shape& shape, const Expr& number) {
  return {add_sizes(graph, {number.dtype(), Shape(shape.size(), 1)}, {number}, {}),
          *as_integers(shape)};
}

Plane compute_plane(Rewriter& r, const Shape& shape, const Ints& blocks,
                    std::vector<ValueId> operands,
                    const std::function<Expr(const std::vector<Tensor>&, const Indices&)>& entry) {
  // The node is defined again whenever a kernel needs it, so it keeps the formula and not `entry`.
  std::vector<Tensor> sources;
  for (const ValueId operand : operands)
    sources.push_back(te::placeholder(r.graph[operand].shape, r.graph[operand].dtype));
  const Indices axes = te::axes_of(plane_shape(shape, blocks));
  Indices first;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) first.push_back(axes[axis] * blocks[axis]);
  const auto define = [sources, axes, sizes = plane_shape(shape, blocks),
                       formula = entry(sources, first)](OpCall& call) {
    const auto reread = [&](const Expr& e) {
      for (std::size_t i = 0; e->kind == Kind::Load && i < sources.size(); ++i) {
        if (same(e->tensor, sources[i])) return call.inputs[i](e->args);
      }
      return e;
    };
    const auto element = [&](const Indices& at) {
      return transform(substitute(formula, axes, at), reread);
    };
    return std::vector{te::compute(sizes, element, "plane")};
  };
  return {r.add(std::make_shared<Op>(Op{"encode", {}, define}), std::move(operands), {})[0],
          blocks};
}

std::optional<ValueId> scale_encoded(Rewriter& r, ValueId weights, ValueId factor) {
  std::optional<Encoded> encoded = as_encoded(r.graph, weights);
  if (!encoded || encoded->dtype != DType::Float32) return std::nullopt;
  const Shape shape = r.graph[weights].shape;
  const Value& numbers = r.graph[factor];
  for (int axis = 0; axis < numbers.rank(); ++axis) {
    if (!is_constant(numbers.shape[axis], 1) && !same(numbers.shape[axis], shape[axis]))
      return std::nullopt;
  }
  const Ints own = broadcast_blocks(shape, numbers);
  Plane& scales = encoded->planes.back();
  const Ints blocks = common_blocks(shape, scales.blocks, own);
  if (!is_coarse(shape, blocks)) return std::nullopt;
  const Plane factors{r.reshape(factor, plane_shape(shape, own)), own};
  const auto scaled = [&](const std::vector<Tensor>& planes, const Indices& at) {
    return cast(DType::Float32, planes[0](simplify(scales.entry_of(r.graph, at)))) *
           planes[1](simplify(factors.entry_of(r.graph, at)));
  };
  scales = compute_plane(r, shape, blocks, {scales.value, factors.value}, scaled);
  return add_decode(r.graph, *encoded, std::vector(r.graph.producer(weights)->sources));
}

Graph encode_weights(const Graph& graph, std::string_view request, const std::vector<bool>& known) {
  if (request.empty()) return encode(graph, known, true);
  // Rounding comes before the moves, while a tied embedding is still one tensor.
  const Graph recognized = encode(widen_tables_first(graph), known, false);
  return encode(round_weights(recognized, requested_encoding(request), known), known, true);
}

}  // namespace tw
