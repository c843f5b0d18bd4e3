// Operators that cut, join, pad and rearrange tensors.
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "import/composites.h"
#include "import/onnx/operators.h"
#include "ir/simplify.h"

namespace tw::onnx {
namespace {

/// Exporters write the limits of 32 or of 64 bits for "to the end". Any other bound is exact.
constexpr std::int64_t far_index = std::numeric_limits<std::int32_t>::max();

bool means_end(std::int64_t index) {
  return std::abs(index) >= max_size || std::abs(index) == far_index || index == -far_index - 1;
}

/// The listed axes counted from the start, or the first `count` if there is no list.
Ints listed_axes(const Ints& listed, bool given, int count, int rank) {
  Ints axes;
  for (const std::int64_t axis : given ? listed : axis_range(0, count)) {
    if (std::ranges::count(axes, resolve_axis(axis, rank)) != 0) {
      throw InvalidModel(fmt::format("the axis {} is listed twice", axis));
    }
    axes.push_back(resolve_axis(axis, rank));
  }
  if (std::ssize(axes) != count) {
    throw InvalidModel(fmt::format("there are {} axes for {} entries", axes.size(), count));
  }
  return axes;
}

Ints listed_axes(const Call& call, const Term& list, std::size_t count, int rank) {
  return listed_axes(list.defined() ? call.fixed_integers(list, "the axes") : Ints(),
                     list.defined(), static_cast<int>(count), rank);
}

/// Turns Python's slice bounds into a first index and a count, in formulas that stay plain.
class SliceAxis {
 public:
  SliceAxis(Composer& composer, Expr size) : composer_(composer), size_(std::move(size)) {}

  std::pair<Expr, Expr> forward(const Expr& start, const Expr& end, const Expr& step) const {
    const Expr first = larger(position(start), 0);
    return {first, ceil_div(larger(smaller(position(end), size_) - first, 0), step)};
  }

  std::pair<Expr, Expr> backward(const Expr& start, const Expr& end, const Expr& step) const {
    const Expr first = smaller(larger(position(start), 0), size_ - 1);
    return {first, ceil_div(larger(first - larger(position(end), -1), 0), -step)};
  }

 private:
  Expr position(const Expr& index) const {
    if (const auto far = as_integer(index); far && means_end(*far) && !as_integer(size_)) {
      if (std::abs(*far) < max_size) {
        composer_.require(size_ <= far_index,
                          "the bound {} stands for the end of the axis, which "
                          "has {} elements; pin its size",
                          {index, size_});
      }
      return *far > 0 ? size_ : Expr(-1);
    }
    return composer_.proves(index >= 0) ? index : select(index < 0, index + size_, index);
  }
  Expr larger(const Expr& a, const Expr& b) const {
    return composer_.proves(a >= b) ? a : composer_.proves(a <= b) ? b : max(a, b);
  }
  Expr smaller(const Expr& a, const Expr& b) const {
    return composer_.proves(a <= b) ? a : composer_.proves(a >= b) ? b : min(a, b);
  }

  Composer& composer_;
  Expr size_;
};

Term slice_axis(const Term& x, std::int64_t axis, const Expr& start, const Expr& end,
                const Expr& step) {
  Composer& composer = x.composer();
  composer.require(step != 0, "a step is 0");
  const SliceAxis bounds(composer, x.size(axis));
  if (const auto fixed = as_integer(step)) {
    const auto [first, count] =
        *fixed > 0 ? bounds.forward(start, end, step) : bounds.backward(start, end, step);
    return slice(x, axis, first, count, is_constant(simplify(count), 1) ? 1 : *fixed);
  }
  const auto [up, count_up] = bounds.forward(start, end, step);
  const auto [down, count_down] = bounds.backward(start, end, step);
  const Term counter = iota(composer, select(step > 0, count_up, count_down));
  return gather(x, counter * step + select(step > 0, up, down), axis);
}

Terms slice_axes(Call& call) {
  Term x = call.input(0);
  const auto read = [&](const Term& list) {
    return list.defined() ? call.composer.read(list) : Exprs();
  };
  const Exprs starts = read(call.list("starts", 1, 10));
  const Exprs ends = read(call.list("ends", 2, 10));
  const Ints axes = listed_axes(call, call.list("axes", 3, 10), starts.size(), x.rank());
  Exprs steps = read(call.list("steps", 4, 10));
  if (steps.empty()) steps.resize(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size()) {
    throw InvalidModel("the starts, ends and steps differ in length");
  }
  for (std::size_t i = 0; i < axes.size(); ++i)
    x = slice_axis(x, axes[i], starts[i], ends[i], steps[i]);
  return {x};
}

Terms split(Call& call) {
  const Term x = call.input(0);
  const std::int64_t axis = call.integer("axis", 0);
  const Expr total = x.size(axis);
  const int count = call.output_count();
  if (count == 0 || call.integer("num_outputs", count) != count) {
    throw InvalidModel("the number of outputs is wrong");
  }
  const Term given = call.list("split", 1, 13);
  Exprs sizes;
  if (given.defined() && given.value().constant) {
    sizes = to_shape(call.fixed_integers(given, "the sizes"));
  } else if (given.defined()) {
    sizes = call.composer.read(given);
  }
  if (sizes.empty()) {
    const Expr chunk = simplify(call.opset < 18 ? total / count : ceil_div(total, count));
    sizes.assign(count, chunk);
    if (call.opset >= 18) sizes.back() = total - chunk * (count - 1);
  }
  if (std::ssize(sizes) != count) {
    throw InvalidModel(fmt::format("there are {} sizes for {} outputs", sizes.size(), count));
  }
  return cut(x, axis, sizes);
}

Terms concatenate(Call& call) {
  call.input(0);
  return {concat(call.inputs(), call.integer("axis"))};
}

Terms transpose_axes(Call& call) {
  const Term x = call.input(0);
  Ints reversed = axis_range(0, x.rank());
  std::ranges::reverse(reversed);
  return {transpose(x, call.has("perm") ? call.integers("perm") : reversed)};
}

Terms pad_axes(Call& call) {
  const Term x = call.input(0);
  const Term given = call.list("pads", 1, 11);
  if (!given.defined()) throw InvalidModel("the pads are missing");
  const Exprs pads = call.composer.read(given);
  const Term listed = call.optional_input(3);
  if (pads.size() % 2 != 0 || (!listed.defined() && std::ssize(pads) != 2 * x.rank())) {
    throw InvalidModel(fmt::format("there are {} pads, but each axis needs two", pads.size()));
  }
  const Ints axes = listed_axes(call, listed, pads.size() / 2, x.rank());
  Exprs before(x.rank(), 0);
  Exprs after(x.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[i + axes.size()];
  }
  Term value = call.optional_input(2);
  if (!value.defined() || is_constant(product(value.shape()), 0)) {
    value = call.composer.scalar(x.dtype(), call.real("value", 0));
  }
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (std::ranges::all_of(pads, [](const Expr& pad) { return is_constant(pad, 0); })) return {x};
  return {call.composer.apply("pad", {x, call.one(value)},
                              {{"before", before}, {"after", after}, {"mode", mode}})};
}

Terms center_crop_pad(Call& call) {
  Term x = call.input(0);
  const Exprs sizes = call.composer.read(call.input(1));
  const Ints axes = listed_axes(call.integers("axes"), call.has("axes"),
                                static_cast<int>(sizes.size()), x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Expr growth = sizes[i] - x.size(axes[i]);
    const Expr before = select(growth < 0, -(-growth / 2), growth / 2);
    x = pad(x, axes[i], before, growth - before);
  }
  return {x};
}

Terms tile(Call& call) {
  Term x = call.input(0);
  const Exprs repeats = call.composer.read(call.input(1));
  if (std::ssize(repeats) != x.rank()) {
    throw InvalidModel(fmt::format("there are {} repeats for {} axes", repeats.size(), x.rank()));
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!is_constant(repeats[axis], 1)) x = repeat(x, axis, repeats[axis]);
  }
  return {x};
}

Terms depth_to_space(Call& call) {
  const Term x = ranked(call.input(0), 4, "the input");
  const std::int64_t block = call.positive("blocksize");
  const Expr channels = x.size(1) / (block * block);
  const Term blocks =
      call.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? transpose(reshape(x, {x.size(0), block, block, channels, x.size(2), x.size(3)}),
                      {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {x.size(0), channels, block, block, x.size(2), x.size(3)}),
                      {0, 1, 4, 2, 5, 3});
  return {reshape(blocks, {x.size(0), channels, x.size(2) * block, x.size(3) * block})};
}

Terms space_to_depth(Call& call) {
  const Term x = ranked(call.input(0), 4, "the input");
  const std::int64_t block = call.positive("blocksize");
  const Expr height = x.size(2) / block;
  const Expr width = x.size(3) / block;
  const Term blocks = reshape(x, {x.size(0), x.size(1), height, block, width, block});
  return {reshape(transpose(blocks, {0, 3, 5, 1, 2, 4}),
                  {x.size(0), x.size(1) * (block * block), height, width})};
}

Terms triangle(Call& call) {
  const Term x = call.input(0);
  const Term given = call.optional_input(1);
  const Operand k = given.defined() ? Operand(call.one(given)) : Operand(0);
  const Term diagonal =
      iota(call.composer, x.size(-1)) - unsqueeze(iota(call.composer, x.size(-2)), 1);
  return {where(call.flag("upper", true) ? diagonal >= k : diagonal <= k, x, 0)};
}

}  // namespace

Operators movement_operators() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", concatenate},
      {"DepthToSpace", depth_to_space},
      {"Pad", pad_axes, "Constant axes."},
      {"Slice", slice_axes, "Constant axes."},
      {"SpaceToDepth", space_to_depth},
      {"Split", split},
      {"Tile", tile},
      {"Transpose", transpose_axes},
      {"Trilu", triangle},
  };
}

}  // namespace tw::onnx
