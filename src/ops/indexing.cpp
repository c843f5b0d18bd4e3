// Operators that read or write at positions that another tensor gives. A negative index counts from
// the end of its axis, and one that is out of range fails the run.
#include <fmt/format.h>

#include "ir/index_check.h"
#include "ir/simplify.h"
#include "ops/family.h"
#include "te/long_sums.h"
#include "tilewright/builder.h"

namespace tw {
namespace {

/// An index that is out of range reads as 0, so the axis must not be empty.
Expr checked_index(const Expr& given, const Expr& size) {
  const Expr index = cast(DType::Int64, given);
  return require_index((index >= -size) & (index < size), select(index < 0, index + size, index),
                       index, size);
}

void require_indexable(OpCall& call, const Tensor& indices, const Expr& size) {
  if (!is_integer(indices.dtype())) {
    throw InvalidModel(
        fmt::format("indices must be integers, not {}", dtype_name(indices.dtype())));
  }
  call.require((size > 0) | (product(indices.shape()) == 0), "an index points into an empty axis");
}

Tensors gather(OpCall& call) {
  call.expect_inputs(2);
  const Tensor& x = call.inputs[0];
  const Tensor& indices = call.inputs[1];
  const int axis = axis_of(call, x.rank());
  require_indexable(call, indices, x.shape()[axis]);
  const Shape shape = joined(joined(part(x.shape(), 0, axis), indices.shape()),
                             part(x.shape(), axis + 1, x.rank()));
  const auto element = [&](const Indices& i) {
    const int end = axis + indices.rank();
    const Expr index = checked_index(indices(part(i, axis, end)), x.shape()[axis]);
    return x(joined(joined(part(i, 0, axis), {index}), part(i, end, std::ssize(i))));
  };
  return {te::compute(shape, element, "gather")};
}

/// Checks indices that have one entry for each element that they select along `axis`.
int element_axis(OpCall& call, const Tensor& x, const Tensor& indices) {
  const int axis = axis_of(call, x.rank());
  expect_rank(indices, x.rank(), "the indices");
  require_indexable(call, indices, x.shape()[axis]);
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis) continue;
    call.require(indices.shape()[other] <= x.shape()[other],
                 "the indices have the size {} along axis {}, where the data has only {}",
                 {indices.shape()[other], other, x.shape()[other]});
  }
  return axis;
}

Tensors gather_elements(OpCall& call) {
  call.expect_inputs(2);
  const Tensor& x = call.inputs[0];
  const Tensor& indices = call.inputs[1];
  const int axis = element_axis(call, x, indices);
  const auto element = [&](const Indices& i) {
    return x(replaced(i, axis, checked_index(indices(i), x.shape()[axis])));
  };
  return {te::compute(indices.shape(), element, "gather_elements")};
}

/// Indices whose last axis holds the coordinates of a block of `x`, after `batch` shared axes.
struct Coordinates {
  Tensor x, indices;
  int batch, length, rows;
  Shape shape;  ///< Of all the blocks together.

  Coordinates(OpCall& call, std::int64_t batch_axes)
      : x(call.inputs[0]), indices(call.inputs[1]), rows(indices.rank() - 1) {
    if (batch_axes < 0 || batch_axes > rows) {
      throw InvalidModel(fmt::format("the indices need more than {} axes", batch_axes));
    }
    const auto count = as_integer(indices.shape().back());
    if (!count)
      throw Unsupported("the last size of the indices must be fixed; use --shape or --dim");
    if (*count + batch_axes > x.rank()) {
      throw InvalidModel(fmt::format("{} coordinates are too many for data of the shape {}", *count,
                                     to_string(x.shape())));
    }
    batch = static_cast<int>(batch_axes);
    length = static_cast<int>(*count);
    for (int axis = 0; axis < batch; ++axis) {
      call.require(indices.shape()[axis] == x.shape()[axis], "the batch sizes {} and {} differ",
                   {x.shape()[axis], indices.shape()[axis]});
    }
    require_indexable(call, indices, product(part(x.shape(), batch, batch + length)));
    shape = joined(part(indices.shape(), 0, rows), part(x.shape(), batch + length, x.rank()));
  }

  /// Where in `x` the element at `i` of the blocks is.
  Indices locate(const Indices& i) const {
    Indices at = part(i, 0, batch);
    for (int k = 0; k < length; ++k) {
      at.push_back(checked_index(indices(joined(part(i, 0, rows), {k})), x.shape()[batch + k]));
    }
    return joined(at, part(i, rows, std::ssize(i)));
  }
};

Tensors gather_nd(OpCall& call) {
  call.expect_inputs(2);
  const Coordinates coordinates(call, call.attrs.integer("batch_axes"));
  const auto element = [&](const Indices& i) { return coordinates.x(coordinates.locate(i)); };
  return {te::compute(coordinates.shape, element, "gather_nd")};
}

using IndexStep = std::function<void(const Indices&)>;

/// The first `ordered` axes are taken in order, and the rest in any. Each step has its own loop
/// over the rest.
void for_each_index(te::Builder& builder, const Shape& shape, int ordered,
                    const std::vector<IndexStep>& steps) {
  Indices indices;
  for (const Expr& size : part(shape, 0, ordered)) indices.push_back(builder.begin_for(size));
  const Shape rest = part(shape, ordered);
  for (const IndexStep& step : steps) {
    if (rest.empty()) {
      step(indices);
    } else {
      step(joined(indices, unflatten_index(builder.begin_independent_for(product(rest)), rest)));
      builder.end();
    }
  }
  for (int axis = 0; axis < ordered; ++axis) builder.end();
}

/// Adds what rounding lost of one update to the next update at that place.
void add_with_carries(te::Builder& builder, const Tensor& result, const Tensor& updates,
                      const Shape& shape, int ordered,
                      const std::function<Indices(const Indices&)>& locate) {
  const Tensor lost = builder.output(result.shape(), result.dtype(), "lost");
  const Tensor terms = builder.output(part(shape, ordered), result.dtype(), "terms");
  const auto term = [&](const Indices& i) { return terms(part(i, ordered)); };
  const IndexStep clear = [&](const Indices& i) { builder.store(lost, i, cast(lost.dtype(), 0)); };
  const IndexStep take = [&](const Indices& i) {
    builder.store(terms, part(i, ordered), updates(i) + lost(locate(i)));
  };
  const IndexStep keep = [&](const Indices& i) {
    const Indices at = locate(i);
    builder.store(lost, at, te::left_after_carry(term(i), result(at), result(at) + term(i)));
  };
  const IndexStep add = [&](const Indices& i) {
    const Indices at = locate(i);
    builder.store(result, at, result(at) + term(i));
  };
  for_each_index(builder, result.shape(), 0, {clear});
  for_each_index(builder, shape, ordered, {take, keep, add});
}

Expr combine(std::string_view reduction, const Expr& old, const Expr& update) {
  const bool logical = old.dtype() == DType::Bool;
  if (reduction == "sum") return logical ? old | update : old + update;
  if (reduction == "prod") return logical ? old & update : old * update;
  if (reduction == "max") return logical ? old | update : max(old, update);
  if (reduction == "min") return logical ? old & update : min(old, update);
  return update;
}

/// Copies the data, then applies the updates. Those that differ along the first `ordered` axes may
/// meet in one place, up to `most_meeting` of them, so they go in order.
Tensors scatter(OpCall& call, const Shape& shape, int ordered, const Expr& most_meeting,
                const std::function<Indices(const Indices&)>& locate) {
  const Tensor& x = call.inputs[0];
  const Tensor& updates = call.inputs[2];
  const std::string& reduction =
      choice_of(call, "reduction", {"none", "sum", "prod", "max", "min"});
  expect_same_dtype(x, updates);
  expect_rank(updates, static_cast<int>(shape.size()), "the updates");
  for (int axis = 0; axis < updates.rank(); ++axis) {
    call.require(updates.shape()[axis] == shape[axis],
                 "the updates have the size {} along axis {}, but the indices call for {}",
                 {updates.shape()[axis], axis, shape[axis]});
  }
  te::Builder builder({});
  const Tensor result = builder.output(x.shape(), x.dtype(), "scatter");
  const IndexStep copy = [&](const Indices& i) { builder.store(result, i, x(i)); };
  const IndexStep update = [&](const Indices& i) {
    const Indices at = locate(i);
    builder.store(result, at, combine(reduction, result(at), updates(i)));
  };
  for_each_index(builder, x.shape(), 0, {copy});
  if (reduction == "sum" && !can_prove(!te::is_long_sum(x.dtype(), most_meeting))) {
    add_with_carries(builder, result, updates, shape, ordered, locate);
  } else {
    for_each_index(builder, shape, ordered, {update});
  }
  return {builder.finish()[0]};
}

Tensors scatter_elements(OpCall& call) {
  call.expect_inputs(3);
  const Tensor& x = call.inputs[0];
  const Tensor& indices = call.inputs[1];
  const int axis = element_axis(call, x, indices);
  return scatter(call, indices.shape(), axis + 1, indices.shape()[axis], [&](const Indices& i) {
    return replaced(i, axis, checked_index(indices(i), x.shape()[axis]));
  });
}

Tensors scatter_nd(OpCall& call) {
  call.expect_inputs(3);
  const Coordinates coordinates(call, 0);
  return scatter(call, coordinates.shape, coordinates.rows,
                 product(part(coordinates.shape, 0, coordinates.rows)),
                 [&](const Indices& i) { return coordinates.locate(i); });
}

}  // namespace

std::vector<Op> indexing_ops() {
  return {
      {"gather", {{"axis", 0}}, gather},
      {"gather_elements", {axis_attr("axis", 0)}, gather_elements, true},
      {"gather_nd", {{"batch_axes", 0}}, gather_nd},
      {"scatter_elements", {{"axis", 0}, {"reduction", "none"}}, scatter_elements},
      {"scatter_nd", {{"reduction", "none"}}, scatter_nd},
  };
}

}  // namespace tw
