// Operators that move or make elements. They leave quantized numbers as they are.
#include <fmt/format.h>

#include <algorithm>

#include "import/composites.h"
#include "import/tflite/operators.h"
#include "import/tflite/quantized.h"
#include "import/tflite/schema.h"
#include "ir/simplify.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

Expr zero_of(const TensorDef& tensor) {
  return tensor.is_quantized() ? tensor.quantization.zero_point() : 0;
}

/// Gives the one size that is -1, if any, whatever the others leave of `total`.
Exprs resolve_rest(Exprs sizes, const Expr& total, bool is_product) {
  const auto is_open = [](const Expr& size) { return is_constant(size, -1); };
  const auto open = std::ranges::find_if(sizes, is_open);
  if (open == sizes.end()) return sizes;
  if (std::ranges::count_if(sizes, is_open) > 1) throw InvalidModel("only one size may be -1");
  *open = is_product ? 1 : 0;
  Expr rest = total;
  for (const Expr& size : sizes) rest = rest - size;
  *open = simplify(is_product ? total / product(sizes) : rest);
  return sizes;
}

Term change_shape(const Call& call) {
  const Term& x = call.input(0);
  const bool is_given = call.has_input(1) && call.input(1).rank() == 1;
  Exprs sizes =
      is_given ? call.sizes(1) : to_shape(list_of(options_of<schema::Reshape>(call.op).shape()));
  // Old converters wrote the shape of a scalar like this.
  if (!is_given && sizes.size() == 1 && is_constant(sizes[0], 0)) sizes.clear();
  if (sizes.size() > max_rank) throw InvalidModel("the shape has too many axes");
  return reshape(x, resolve_rest(sizes, product(x.shape()), true));
}

Term remove_axes(const Call& call) {
  const Term& x = call.input(0);
  const Ints listed = list_of(options_of<schema::Squeeze>(call.op).axes());
  std::vector<bool> goes(x.rank());
  for (const std::int64_t axis : listed) goes[resolve_axis(axis, x.rank())] = true;
  Term y = x;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (listed.empty() ? call.composer.fixed("which axes to squeeze", x.size(axis)) == 1
                       : goes[axis]) {
      y = squeeze(y, axis);
    }
  }
  return y;
}

Term permute(const Call& call) {
  Ints perm = call.integers(1, "the order of the axes");
  for (std::int64_t& axis : perm) axis = resolve_axis(axis, call.input(0).rank());
  return transpose(call.input(0), perm);
}

/// An input at the scale of the output.
Term rescaled(const Call& call, int position) {
  const TensorDef& from = call.input_tensor(position);
  const TensorDef& to = call.output_tensor();
  const bool differs = from.is_quantized() && to.is_quantized() &&
                       (from.quantization.scales != to.quantization.scales ||
                        from.quantization.zero_points != to.quantization.zero_points);
  return differs ? call.from_real(call.real(position)) : call.input(position);
}

Term concatenate(const Call& call) {
  const auto& options = options_of<schema::Concatenation>(call.op);
  if (options.activation() != 0) throw Unsupported("a fused activation is not supported");
  Terms parts{rescaled(call, 0)};
  for (int i = 1; i < std::ssize(call.inputs()); ++i) parts.push_back(rescaled(call, i));
  return concat(parts, options.axis());
}

Term pack(const Call& call) {
  const std::int64_t axis = options_of<schema::Pack>(call.op).axis();
  Terms parts{unsqueeze(call.input(0), axis)};
  for (int i = 1; i < std::ssize(call.inputs()); ++i)
    parts.push_back(unsqueeze(call.input(i), axis));
  return concat(parts, axis);
}

Terms unpack(const Call& call) {
  const std::int64_t axis = options_of<schema::Unpack>(call.op).axis();
  Terms parts = cut(call.input(0), axis, Exprs(call.op.outputs.size(), 1));
  for (Term& one : parts) one = squeeze(one, axis);
  return parts;
}

Terms split_evenly(const Call& call) {
  const std::int64_t axis = call.integer(0, "the axis");
  const std::int64_t count = std::ssize(call.op.outputs);
  return cut(call.input(1), axis, Exprs(count, call.input(1).size(axis) / count));
}

Terms split_by_sizes(const Call& call) {
  const std::int64_t axis = call.integer(2, "the axis");
  return cut(call.input(0), axis, resolve_rest(call.sizes(1), call.input(0).size(axis), false));
}

Term plain_slice(const Call& call) {
  Term y = call.input(0);
  const Exprs starts = call.sizes(1, y.rank());
  const Exprs sizes = call.sizes(2, y.rank());
  for (int axis = 0; axis < y.rank(); ++axis) {
    y = slice(y, axis, starts[axis],
              simplify(select(sizes[axis] == -1, y.size(axis) - starts[axis], sizes[axis])));
  }
  return y;
}

/// As numpy's indexing, with a bit for each entry in each of the masks.
Term strided_slice(const Call& call) {
  const auto& options = options_of<schema::StridedSlice>(call.op);
  const Ints steps = call.integers(3, "the strides");
  const Exprs begins = call.sizes(1, std::ssize(steps));
  const Exprs ends = call.sizes(2, std::ssize(steps));
  const auto has = [](std::int32_t mask, int entry) {
    return entry < 32 && (mask >> entry & 1) != 0;
  };
  Term y = call.input(0);
  int axis = 0;
  for (int entry = 0; entry < std::ssize(steps); ++entry) {
    if (has(options.ellipsis_mask(), entry)) {
      int later = 0;
      for (int next = entry + 1; next < std::ssize(steps); ++next)
        later += has(options.new_axis_mask(), next) ? 0 : 1;
      axis = std::max(axis, y.rank() - later);
      continue;
    }
    if (has(options.new_axis_mask(), entry)) {
      y = unsqueeze(y, axis++);
      continue;
    }
    const Expr size = y.size(axis);
    const std::int64_t step = steps[entry];
    if (step == 0) throw InvalidModel("a stride is zero");
    const Expr low = step > 0 ? 0 : -1;
    const auto position = [&](const Expr& index) { return select(index < 0, index + size, index); };
    const auto bound = [&](const Expr& index) { return clamp(position(index), low, size + low); };
    const Expr first = step > 0 ? Expr(0) : size - 1;
    if (has(options.shrink_mask(), entry)) {
      y = take(y, axis, has(options.begin_mask(), entry) ? first : position(begins[entry]));
      continue;
    }
    const Expr begin = has(options.begin_mask(), entry) ? first : bound(begins[entry]);
    const Expr end = has(options.end_mask(), entry) ? (step > 0 ? size : low)
                     : options.end_is_offset()      ? clamp(begin + ends[entry], low, size + low)
                                                    : bound(ends[entry]);
    const Expr count = ceil_div(step > 0 ? end - begin : begin - end, std::abs(step));
    y = slice(y, axis++, begin, max(count, 0), step);
  }
  return y;
}

/// The amounts before and after each axis.
Attrs margins(const Call& call) {
  const Exprs list = call.sizes(1, 2L * call.input(0).rank());
  Exprs before;
  Exprs after;
  for (std::size_t i = 0; i < list.size(); ++i) {
    call.composer.require(list[i] >= 0, "the padding {} is negative", {list[i]});
    (i % 2 == 0 ? before : after).push_back(list[i]);
  }
  return {{"before", before}, {"after", after}};
}

Term pad_with_constant(const Call& call) {
  const Term& x = call.input(0);
  const Term value = call.has_input(2)
                         ? reshape(call.input(2), {})
                         : call.composer.scalar(x.dtype(), zero_of(call.output_tensor()));
  return call.composer.apply("pad", {x, value}, margins(call));
}

Term pad_with_mirror(const Call& call) {
  Term y = call.input(0);
  Attrs attrs = margins(call);
  if (!options_of<schema::MirrorPad>(call.op).repeats_edge()) {
    attrs["mode"] = "reflect";
    return call.composer.apply("pad", {y, call.composer.scalar(y.dtype(), 0)}, attrs);
  }
  // This mirror repeats the element at the edge.
  for (int axis = 0; axis < y.rank(); ++axis) {
    const Expr& before = attrs.exprs("before")[axis];
    const Expr& after = attrs.exprs("after")[axis];
    Terms parts{y};
    if (!is_constant(before, 0)) parts.insert(parts.begin(), flip(slice(y, axis, 0, before), axis));
    if (!is_constant(after, 0))
      parts.push_back(flip(slice(y, axis, y.size(axis) - after, after), axis));
    y = concat(parts, axis);
  }
  return y;
}

Term tile(const Call& call) {
  Term y = call.input(0);
  const Exprs counts = call.sizes(1, y.rank());
  for (int axis = 0; axis < std::ssize(counts); ++axis) y = repeat(y, axis, counts[axis]);
  return y;
}

Term reverse(const Call& call) {
  Term y = call.input(0);
  for (const std::int64_t axis : call.integers(1, "the axes")) y = flip(y, axis);
  return y;
}

Term reverse_sequences(const Call& call) {
  const auto& options = options_of<schema::ReverseSequence>(call.op);
  const Term& x = call.input(0);
  return reverse_starts(x, cast(DType::Int64, call.input(1)), options.sequence_axis(),
                        options.batch_axis());
}

/// A start is moved as far as it takes for the update to fit.
Term update_slice(const Call& call) {
  const Term& x = call.input(0);
  Term update = ranked(call.input(1), x.rank(), "the update");
  const Exprs starts = call.sizes(2, x.rank());
  Term covered = call.composer.scalar(DType::Bool, true);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr size = update.size(axis);
    const Expr room = simplify(x.size(axis) - size);
    if (is_constant(room, 0)) continue;
    call.composer.require(room >= 0, "an update of {} elements does not fit into {}",
                          {size, x.size(axis)});
    const Expr start = simplify(clamp(starts[axis], 0, room));
    const Term at = along_axis(iota(call.composer, x.size(axis)), axis, x.rank()) - start;
    covered = covered & (at >= 0) & (at < size);
    update = pad(update, axis, start, room - start);
  }
  return where(covered, update, x);
}

Term gather_slices(const Call& call) {
  const auto& options = options_of<schema::Gather>(call.op);
  const Term& x = call.input(0);
  const Term& indices = call.input(1);
  const int axis = resolve_axis(options.axis(), x.rank());
  const std::int64_t given = options.batch_axes();
  const std::int64_t batches = given < 0 ? given + indices.rank() : given;
  if (batches == 0) return gather(x, indices, axis);
  if (batches < 0 || batches > std::min(axis, indices.rank())) {
    throw InvalidModel(fmt::format("there cannot be {} batch axes", given));
  }
  // The axes of the indices after the batch become one, which takes the place of `axis`.
  const Shape own = part(indices.shape(), batches);
  Shape spread = joined(part(indices.shape(), 0, batches), Shape(x.rank() - batches, 1));
  spread[axis] = product(own);
  const Term picked = gather_elements(
      x, expand(reshape(indices, spread), replaced(x.shape(), axis, spread[axis])), axis);
  return reshape(picked, joined(joined(part(x.shape(), 0, axis), own), part(x.shape(), axis + 1)));
}

Term look_up(const Call& call) {
  const Term rows = gather(call.input(1), call.input(0), 0);
  const Quantization& q = call.input_tensor(1).quantization;
  if (call.input_tensor(1).blocks) return cast(call.output_tensor().dtype(), rows);
  if (q.scales.empty() || !is_float(call.output_tensor().dtype())) return rows;
  if (q.scales.size() > 1 && q.axis != 0) throw Unsupported("the scales must go with the rows");
  const Term scales =
      channel_values(call.composer, DType::Float32, q.scales, 0, call.input(1).rank());
  return cast(DType::Float32, rows) *
         (scales.rank() == 0 ? scales : gather(scales, call.input(0), 0));
}

Term scatter(const Call& call) {
  const Term zeros = full(call.composer, call.input(1).dtype(), call.sizes(2), 0);
  return call.composer.apply("scatter_nd", {zeros, call.input(0), call.input(1)},
                             {{"reduction", "sum"}});
}

Term one_hot(const Call& call) {
  const Term& indices = call.input(0);
  const int axis = resolve_axis(options_of<schema::OneHot>(call.op).axis(), indices.rank() + 1);
  const Term classes = iota(call.composer, call.sizes(1, 1)[0], indices.dtype());
  const Shape shape = replaced(Shape(indices.rank() + 1, 1), axis, classes.size(0));
  return where(equal(unsqueeze(indices, axis), reshape(classes, shape)), reshape(call.input(2), {}),
               reshape(call.input(3), {}));
}

Term range(const Call& call) {
  const Term start = reshape(call.input(0), {});
  const Term step = reshape(call.input(2), {});
  Expr count;
  if (is_float(start.dtype())) {
    const Term steps = elementwise("ceil", {(reshape(call.input(1), {}) - start) / step});
    count = call.composer.read_count(cast(DType::Int64, clip(steps, 0, INT32_MAX)));
  } else {
    const Expr delta = call.sizes(2, 1)[0];
    call.composer.require(delta != 0, "the step is zero");
    count = max(-((call.sizes(0, 1)[0] - call.sizes(1, 1)[0]) / delta), 0);
  }
  return iota(call.composer, count, start.dtype()) * step + start;
}

Term shape_of(const Call& call) {
  const Term& x = call.input(0);
  return call.composer.tensor(call.output_tensor().dtype(), {x.rank()}, x.shape());
}

Term broadcast_arguments(const Call& call) {
  const Shape shape = broadcast_shape(call.composer, call.sizes(0), call.sizes(1));
  return call.composer.tensor(call.output_tensor().dtype(), {std::ssize(shape)}, shape);
}

Term zeros_like(const Call& call) {
  return full(call.composer, call.input(0).dtype(), call.input(0).shape(), 0);
}

}  // namespace

Operators movement_operators() {
  using C = const Call&;
  return {
      {"BROADCAST_ARGS", broadcast_arguments},
      {"BROADCAST_TO", [](C call) { return expand(call.input(0), call.sizes(1)); }},
      {"CONCATENATION", concatenate},
      {"DENSIFY", [](C call) { return call.input(0); }},
      {"DYNAMIC_UPDATE_SLICE", update_slice},
      {"EMBEDDING_LOOKUP", look_up},
      {"EXPAND_DIMS", [](C call) { return unsqueeze(call.input(0), call.integer(1, "the axis")); }},
      {"FILL", [](C call) { return expand(reshape(call.input(1), {}), call.sizes(0)); }},
      {"GATHER", gather_slices},
      {"GATHER_ND",
       [](C call) { return call.composer.apply("gather_nd", {call.input(0), call.input(1)}); }},
      {"MIRROR_PAD", pad_with_mirror},
      {"ONE_HOT", one_hot},
      {"PACK", pack},
      {"PAD", pad_with_constant},
      {"PADV2", pad_with_constant},
      {"RANGE", range},
      {"RANK", [](C call) { return call.composer.scalar(DType::Int32, call.input(0).rank()); }},
      {"RESHAPE", change_shape},
      {"REVERSE_SEQUENCE", reverse_sequences},
      {"REVERSE_V2", reverse},
      {"SCATTER_ND", scatter},
      {"SHAPE", shape_of},
      {"SLICE", plain_slice},
      {"SPLIT", split_evenly},
      {"SPLIT_V", split_by_sizes},
      {"SQUEEZE", remove_axes},
      {"STRIDED_SLICE", strided_slice},
      {"TILE", tile},
      {"TRANSPOSE", permute},
      {"UNPACK", unpack},
      {"ZEROS_LIKE", zeros_like},
  };
}

}  // namespace tw::tflite
