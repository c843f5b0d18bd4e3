// Operators that move elements to places that depend on sizes alone.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "ir/simplify.h"
#include "ops/family.h"
#include "ops/laid_out.h"

namespace tw {
namespace {

/// The axes of a shape whose size is not the constant 1, with the products on either side of each
/// gap between them.
struct Runs {
  std::vector<int> axes;
  Shape sizes;
  Exprs before, after;

  explicit Runs(const Shape& shape) {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (is_constant(shape[axis], 1)) continue;
      axes.push_back(axis);
      sizes.push_back(shape[axis]);
    }
    for (std::size_t gap = 0; gap <= sizes.size(); ++gap) {
      before.push_back(simplify(product(std::span(sizes).first(gap))));
      after.push_back(simplify(product(std::span(sizes).subspan(gap))));
    }
  }

  int count() const { return static_cast<int>(axes.size()); }
};

/// The ends of the shortest runs of axes, from `i` and `j` on, that hold equally many elements.
std::pair<int, int> matching_runs(const Runs& from, int i, const Runs& to, int j) {
  for (int a = i + 1; a < from.count(); ++a) {
    for (int b = j + 1; b < to.count(); ++b) {
      if (same(from.before[a], to.before[b]) || same(from.after[a], to.after[b])) return {a, b};
    }
  }
  return {from.count(), to.count()};
}

Tensors reshape(OpCall& call) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  const Shape& shape = call.attrs.exprs("shape");
  require_sizes(call, shape);
  const Runs from(x.shape());
  const Runs to(shape);
  call.require(from.after[0] == to.after[0],
               "cannot reshape {} elements into a shape that holds {}",
               {from.after[0], to.after[0]});
  const auto element = [&](const Indices& indices) {
    Indices at(x.rank(), 0);
    for (int i = 0, j = 0; i < from.count();) {
      const auto [i_end, j_end] = matching_runs(from, i, to, j);
      Expr position = 0;
      for (int k = j; k < j_end; ++k) {
        position = k == j ? indices[to.axes[k]] : position * to.sizes[k] + indices[to.axes[k]];
      }
      const Indices run = unflatten_index(position, std::span(from.sizes).subspan(i, i_end - i));
      for (const Expr& index : run) at[from.axes[i++]] = index;
      j = j_end;
    }
    return x(at);
  };
  return {te::compute(shape, element, "reshape")};
}

Tensors transpose(OpCall& call) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  const Ints& perm = call.attrs.integers("perm");
  Ints axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(perm, axes)) {
    throw InvalidModel(
        fmt::format("[{}] is not an order of {} axes", fmt::join(perm, ", "), x.rank()));
  }
  Shape shape;
  for (const std::int64_t axis : perm) shape.push_back(x.shape()[axis]);
  const auto element = [&](const Indices& indices) {
    Indices at(x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) at[perm[axis]] = indices[axis];
    return x(at);
  };
  return {te::compute(shape, element, "transpose")};
}

/// The sizes follow the capitals of the source layout, and are needed only if that has padding.
Tensors layout_transform(OpCall& call) {
  call.expect_inputs(1);
  const std::string letters = letters_of(call.attrs.text("src_layout"));
  const LaidOut x(call, 0, "src_layout", "sizes", letters);
  const Layout to = parse_layout(call.attrs.text("dst_layout"), letters);
  const auto element = [&](const Indices& stored) {
    const Indices at = to.logical_indices(stored);
    if (!to.has_padding(x.sizes)) return x(at);
    return select(to.holds_element(at, x.sizes), x(at), constant(x.tensor.dtype(), 0.0));
  };
  return {te::compute(to.stored_shape(x.sizes), element, "layout_transform")};
}

Tensors slice(OpCall& call) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  const Exprs& starts = exprs_of(call, "starts", x.rank());
  const Shape& shape = exprs_of(call, "shape", x.rank());
  const Ints& steps = integers_of(call, "steps", x.rank());
  require_sizes(call, shape);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr& size = x.shape()[axis];
    const Expr& first = starts[axis];
    const Expr last = first + (shape[axis] - 1) * steps[axis];
    const Expr inside =
        steps[axis] > 0 ? (first >= 0) & (last < size) : (last >= 0) & (first < size);
    call.require((shape[axis] == 0) | inside, "the indices {} to {} leave an axis of size {}",
                 {first, last, size});
  }
  const auto element = [&](Indices at) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      at[axis] = simplify(starts[axis] + at[axis] * steps[axis]);
    }
    return x(at);
  };
  return {te::compute(shape, element, "slice")};
}

/// Repeats each axis whose size is 1, even where that is known only at run time.
Tensors expand(OpCall& call) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  const Shape& shape = call.attrs.exprs("shape");
  if (x.rank() != 0) expect_rank(x, static_cast<int>(shape.size()), "the input");
  require_sizes(call, shape);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr& size = x.shape()[axis];
    call.require((size == shape[axis]) | (size == 1), "the size {} cannot be broadcast to {}",
                 {size, shape[axis]});
  }
  const auto element = [&](const Indices& indices) {
    Indices at;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Expr& size = x.shape()[axis];
      const Expr step = same(size, shape[axis]) ? Expr(1) : select(size == 1, 0, 1);
      at.push_back(simplify(indices[axis] * step));
    }
    return x(at);
  };
  return {te::compute(shape, element, "expand")};
}

/// Reads the part that holds `indices`. The search is binary, so that many parts nest little.
Expr read_part(std::span<const Tensor> parts, std::span<const Expr> offsets, int axis,
               const Indices& indices) {
  if (parts.size() == 1) return parts[0](replaced(indices, axis, indices[axis] - offsets[0]));
  const std::size_t half = parts.size() / 2;
  return select(indices[axis] < offsets[half], read_part(parts.first(half), offsets, axis, indices),
                read_part(parts.subspan(half), offsets.subspan(half), axis, indices));
}

Tensors concat(OpCall& call) {
  if (call.inputs.empty()) throw InvalidModel("there is nothing to concatenate");
  const Tensor& first = call.inputs[0];
  const int axis = axis_of(call, first.rank());
  Exprs offsets = {0};
  for (const Tensor& part : call.inputs) {
    expect_same_dtype(first, part);
    expect_rank(part, first.rank(), "each input");
    for (int other = 0; other < first.rank(); ++other) {
      if (other == axis) continue;
      call.require(part.shape()[other] == first.shape()[other],
                   "the inputs have the sizes {} and {} along axis {}",
                   {first.shape()[other], part.shape()[other], other});
    }
    offsets.push_back(simplify(offsets.back() + part.shape()[axis]));
  }
  const auto element = [&](const Indices& at) { return read_part(call.inputs, offsets, axis, at); };
  return {te::compute(replaced(first.shape(), axis, offsets.back()), element, "concat")};
}

/// Brings an index that may lie outside [0, size) back into it.
Expr fold_index(const Expr& index, const Expr& size, std::string_view mode) {
  if (mode == "edge") return clamp(index, 0, size - 1);
  if (mode == "wrap") return index % size;
  const Expr period = max(2 * size - 2, 1);  // A single element is its own reflection.
  const Expr phase = index % period;
  return min(phase, period - phase);
}

/// Reads a row at a position that may lie outside it. Less than a row's length outside, reflecting
/// and wrapping read whole vectors and need no division.
Expr read_folded(const ExprFunction& row, const Expr& index, const Expr& size, const Expr& reach,
                 std::string_view mode) {
  if (mode == "edge") return row(fold_index(index, size, mode));
  const bool wraps = mode == "wrap";
  const Expr outside = select(index < 0, row(wraps ? index + size : -index),
                              row(wraps ? index - size : 2 * size - 2 - index));
  return select(simplify(reach < size), select((index >= 0) & (index < size), row(index), outside),
                row(fold_index(index, size, mode)));
}

/// A negative amount removes elements, before any are repeated.
Tensors pad(OpCall& call) {
  call.expect_inputs(2);
  const Tensor& x = call.inputs[0];
  const Tensor& value = call.inputs[1];
  expect_same_dtype(x, value);
  expect_rank(value, 0, "the padding value");
  const Exprs& before = exprs_of(call, "before", x.rank());
  const Exprs& after = exprs_of(call, "after", x.rank());
  const std::string& mode = choice_of(call, "mode", {"constant", "edge", "reflect", "wrap"});
  Shape shape;
  Shape kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape.push_back(x.shape()[axis] + before[axis] + after[axis]);
    kept.push_back(simplify(x.shape()[axis] + min(before[axis], 0) + min(after[axis], 0)));
    if (mode == "constant") continue;
    call.require((kept[axis] > 0) | (shape[axis] == 0), "an empty axis has no elements to repeat");
  }
  require_sizes(call, shape);
  const auto element = [&](Indices at) {
    Expr inside = true;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (is_constant(before[axis], 0) && is_constant(after[axis], 0)) continue;
      if (mode == "constant") {
        at[axis] = at[axis] - before[axis];
        inside = inside & (at[axis] >= 0) & (at[axis] < x.shape()[axis]);
        continue;
      }
      const Expr index = at[axis] - max(before[axis], 0);
      const Expr removed = -min(before[axis], 0);
      if (axis == x.rank() - 1) {
        return read_folded([&](const Expr& i) { return x(replaced(at, axis, i + removed)); }, index,
                           kept[axis], max(before[axis], after[axis]), mode);
      }
      at[axis] = fold_index(index, kept[axis], mode) + removed;
    }
    return select(inside, x(at), value());
  };
  return {te::compute(shape, element, "pad")};
}

/// 0, 1, 2 and so on.
Tensors iota(OpCall& call) {
  call.expect_inputs(0);
  const Shape& shape = exprs_of(call, "shape", 1);
  require_sizes(call, shape);
  return {te::compute(shape, [](const Indices& i) { return i[0]; }, "iota")};
}

}  // namespace

std::vector<Op> movement_ops() {
  return {
      {"reshape", {{"shape", Exprs{}}}, reshape},
      {"transpose", {{"perm", Ints{}}}, transpose},
      {"layout_transform",
       {{"src_layout", "NCHW"}, {"dst_layout", "NHWC"}, {"sizes", Exprs{}}},
       layout_transform},
      {"slice",
       {per_axis_attr("starts", Exprs{}), per_axis_attr("shape", Exprs{}),
        per_axis_attr("steps", Ints{})},
       slice,
       true},
      {"expand", {per_axis_attr("shape", Exprs{})}, expand, true},
      {"concat", {axis_attr("axis", 0)}, concat, true},
      {"pad",
       {per_axis_attr("before", Exprs{}), per_axis_attr("after", Exprs{}), {"mode", "constant"}},
       pad,
       true},
      {"iota", {{"shape", Exprs{}}}, iota},
  };
}

}  // namespace tw
