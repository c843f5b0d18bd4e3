// Operators that make tensors from sizes, or change only a tensor's shape.
#include <fmt/format.h>

#include <algorithm>

#include "import/onnx/operators.h"
#include "ir/polynomial.h"
#include "ir/simplify.h"

namespace tw::onnx {
namespace {

Terms constant_node(Call& call) {
  Composer& composer = call.composer;
  if (call.has("value_int")) return {composer.scalar(DType::Int64, call.integer("value_int"))};
  if (call.has("value_ints")) return {composer.vector(to_shape(call.integers("value_ints")))};
  if (call.has("value_float")) {
    return {composer.scalar(DType::Float32, call.real("value_float"))};
  }
  if (call.has("value_floats")) {
    const Reals values = call.reals("value_floats");
    return {composer.tensor(DType::Float32, {std::ssize(values)}, {values.begin(), values.end()})};
  }
  if (call.has("value_string") || call.has("value_strings")) {
    throw Unsupported("the element type string is not supported");
  }
  return {composer.constant(call.tensor(call.has("sparse_value") ? "sparse_value" : "value"))};
}

Terms constant_of_shape(Call& call) {
  const Term value = call.has("value") ? call.one(call.composer.constant(call.tensor("value")))
                                       : call.composer.scalar(DType::Float32, 0);
  return {expand(value, call.composer.read(call.input(0)))};
}

Terms shape_of(Call& call) {
  const Shape& shape = call.input(0).shape();
  const std::int64_t rank = std::ssize(shape);
  const auto bound = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const std::int64_t start = bound(call.integer("start", 0));
  const std::int64_t end = std::max(start, bound(call.integer("end", rank)));
  for (const Expr& size : shape) call.composer.assume(size >= 0);
  return {call.composer.vector(part(shape, start, end))};
}

/// The size that makes `others` hold as many elements as `shape`.
Expr remaining_size(Shape shape, const Shape& others) {
  Expr divisor = 1;
  for (const Expr& size : others) {
    const auto match =
        std::ranges::find_if(shape, [&](const Expr& own) { return same(own, size); });
    if (match == shape.end() || is_constant(size, 0)) {
      divisor = divisor * size;
    } else {
      shape.erase(match);
    }
  }
  const Expr total = simplify(product(shape));
  divisor = simplify(divisor);
  if (is_constant(divisor, 0)) throw InvalidModel("a size of -1 is ambiguous beside a size of 0");
  const auto [quotient, rest] = Polynomial(total).divide(Polynomial(divisor));
  return rest.is_zero() ? quotient.to_expr() : total / divisor;
}

Terms reshape_to(Call& call) {
  Composer& composer = call.composer;
  const Term x = call.input(0);
  Shape shape = composer.read(call.input(1));
  const bool zero_copies = !call.flag("allowzero");
  std::vector<int> open;  // The axes that may hold -1.
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Expr& size = shape[axis];
    const bool is_size = composer.proves(size >= 0);
    if (!is_size) open.push_back(axis);
    if (!zero_copies || axis >= x.rank() || same(size, x.size(axis))) continue;
    if (!is_size || as_integer(size)) {
      size = simplify(select(size == 0, x.size(axis), size));
    } else if (!composer.proves(size != 0)) {
      // Checking, where a select would be exact, keeps every later shape a plain formula.
      composer.require((size != 0) | (x.size(axis) == 0),
                       "a computed size of 0 would stand for the input's size {}", {x.size(axis)});
    }
  }
  Shape given = shape;
  Expr inferred = 0;
  for (const int axis : open) {
    inferred = inferred + cast(DType::Int64, shape[axis] == -1);
    given[axis] = simplify(select(shape[axis] == -1, 1, shape[axis]));
  }
  composer.require(inferred <= 1, "the shape has more than one -1");
  for (const int axis : open) {
    if (composer.proves(shape[axis] != -1)) continue;
    shape[axis] = select(shape[axis] == -1, remaining_size(x.shape(), given), shape[axis]);
  }
  return {reshape(x, shape)};
}

Terms flatten_around(Call& call) {
  const Term x = call.input(0);
  const std::int64_t given = call.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : resolve_axis(given, x.rank());
  return {reshape(x, {product(part(x.shape(), 0, axis)), product(part(x.shape(), axis))})};
}

Terms squeeze_axes(Call& call) {
  const Term x = call.input(0);
  const Term given = call.list("axes", 1, 13);
  const Ints axes = given.defined() ? call.fixed_integers(given, "the axes") : Ints();
  std::vector<bool> removed(x.rank());
  for (const std::int64_t axis : axes) removed[resolve_axis(axis, x.rank())] = true;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr& size = x.size(axis);
    // The importer has branched on each size that may or may not be 1.
    if (axes.empty() ? call.composer.proves(size == 1) : removed[axis]) {
      call.composer.require(size == 1, "cannot remove an axis of size {}", {size});
    } else {
      shape.push_back(size);
    }
  }
  return {reshape(x, shape)};
}

Terms unsqueeze_axes(Call& call) {
  const Term x = call.input(0);
  const Term given = call.list("axes", 1, 13);
  if (!given.defined()) throw InvalidModel("the axes are missing");
  const Ints axes = call.fixed_integers(given, "the axes");
  Shape shape(x.rank() + axes.size());
  for (const std::int64_t axis : axes) {
    Expr& size = shape[resolve_axis(axis, static_cast<int>(shape.size()))];
    if (size.defined()) throw InvalidModel(fmt::format("the axis {} is listed twice", axis));
    size = 1;
  }
  auto next = x.shape().begin();
  for (Expr& size : shape) {
    if (!size.defined()) size = *next++;
  }
  return {reshape(x, shape)};
}

Terms expand_to(Call& call) {
  const Term x = call.input(0);
  return {expand(x, broadcast_shape(call.composer, x.shape(), call.composer.read(call.input(1))))};
}

Terms range(Call& call) {
  Composer& composer = call.composer;
  call.ignore("stash_type");
  const Term start = call.one(call.input(0));
  const Term limit = call.one(call.input(1));
  const Term delta = call.one(call.input(2));
  const Expr moves = call.read_one(not_equal(delta, 0));
  composer.require(moves != 0, "the step is 0");
  const auto is = [](const Term& term, double value) {
    return term.value().constant && is_constant(term.known_elements()->front(), value);
  };
  Expr count;
  if (is_float(start.dtype())) {
    const Term steps = cast(DType::Float64, limit - start) / cast(DType::Float64, delta);
    const Term whole = cast(DType::Int64, clip(elementwise("ceil", {steps}), 0, max_size));
    count = composer.read_count(maximum(whole, 0));
  } else if (is(delta, 1) && !(start.known_elements() && limit.known_elements())) {
    count = composer.read_count(maximum(cast(DType::Int64, limit) - cast(DType::Int64, start), 0));
  } else {
    const Expr back = call.read_one(cast(DType::Int64, start) - cast(DType::Int64, limit));
    count = simplify(-(back / call.read_one(delta)));
    if (!composer.proves(count >= 0)) count = max(count, 0);
  }
  const Term counter = iota(composer, count, start.dtype());
  return {is(start, 0) && is(delta, 1) ? counter : counter * delta + start};
}

Terms eye_like(Call& call) {
  const Term x = ranked(call.input(0), 2, "the input");
  const Term rows = unsqueeze(iota(call.composer, x.size(0)), 1);
  const Term diagonal = equal(iota(call.composer, x.size(1)) - rows, call.integer("k", 0));
  return {cast(call.dtype("dtype", x.dtype()), diagonal)};
}

}  // namespace

Operators shape_operators() {
  return {
      {"Constant", constant_node},
      {"ConstantOfShape", constant_of_shape},
      {"Expand", expand_to},
      {"EyeLike", eye_like},
      {"Flatten", flatten_around},
      {"Range", widened(range)},
      {"Reshape", reshape_to},
      {"Shape", shape_of},
      {"Size",
       [](Call& call) {
         return Terms{call.composer.scalar(DType::Int64, product(call.input(0).shape()))};
       }},
      {"Squeeze", squeeze_axes, "Constant axes."},
      {"Unsqueeze", unsqueeze_axes, "Constant axes."},
  };
}

}  // namespace tw::onnx
