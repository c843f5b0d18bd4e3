// Operators that read an image between its pixels.
#include "import/onnx/operators.h"
#include "import/onnx/operators/windows.h"

namespace tw::onnx {
namespace {

struct Sampling {
  std::string mode = "linear";
  std::string padding = "zeros";
  bool align_corners = false;
};

/// The pixels that contribute to each point, as tensors of the shape [N, points, taps].
struct Taps {
  Term index, weight, inside;
};

Term cubic_weight(const Term& distance) {
  constexpr double a = -0.75;
  const Term& d = distance;
  return where(d <= 1, (d * (a + 2) - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a);
}

/// The taps along one axis, for pixel coordinates of the shape [N, points].
Taps axis_taps(const Term& coordinates, const Expr& size, const Sampling& sampling) {
  const int count = sampling.mode == "nearest" ? 1 : sampling.mode == "linear" ? 2 : 4;
  const Term at = unsqueeze(clip(coordinates, -0x1p40, 0x1p40), 2);
  const Term base = count == 1 ? round(at) : floor(at);
  const Term offsets = iota(at.composer(), count) - (count - 1) / 2;
  const Term index = cast(DType::Int64, base) + offsets;
  const Term distance = abs(at - base - cast(at.dtype(), offsets));
  Taps taps = {clip(index, 0, size - 1), count == 1 ? full(at.composer(), at.dtype(), at.shape(), 1)
                                         : count == 2 ? 1 - distance
                                                      : cubic_weight(distance)};
  if (sampling.padding == "reflection") {
    const Expr period = sampling.align_corners ? max(2 * size - 2, 1) : 2 * size;
    const Term phase = index % period;
    taps.index = minimum(phase, (sampling.align_corners ? period : period - 1) - phase);
  }
  taps.inside = equal(index, sampling.padding == "zeros" ? taps.index : index);
  return taps;
}

/// Integers are rounded and saturate. The largest of 64 bits is no float, so it has to be chosen.
Term interpolated_as(DType type, const Term& value) {
  if (is_float(type)) return value;
  return where(value >= cast(value.dtype(), highest(type)), highest(type),
               cast(type, maximum(round(value), cast(value.dtype(), lowest(type)))));
}

/// Samples `x` [N, C, ...] at one tensor of pixel coordinates for each spatial axis. The result has
/// the shape [N, points, C].
Term sample(const Term& x, const Terms& coordinates, const Sampling& sampling) {
  if (coordinates.size() > 3) throw Unsupported("an image has at most three spatial axes");
  Taps all = axis_taps(coordinates[0], x.size(2), sampling);
  for (int axis = 1; axis < std::ssize(coordinates); ++axis) {
    const Taps next = axis_taps(coordinates[axis], x.size(axis + 2), sampling);
    const auto pairs = [](std::string_view op, const Term& a, const Term& b) {
      return reshape(elementwise(op, {unsqueeze(a, 3), unsqueeze(b, 2)}),
                     replaced(a.shape(), 2, a.size(2) * b.size(2)));
    };
    all = {pairs("add", all.index * x.size(axis + 2), next.index),
           pairs("multiply", all.weight, next.weight),
           pairs("bitwise_and", all.inside, next.inside)};
  }
  const Term pixels =
      move_axis(reshape(x, {x.size(0), x.size(1), product(part(x.shape(), 2))}), 1, 2);
  const Term values =
      x.composer().apply("gather_nd", {pixels, unsqueeze(all.index, 3)}, {{"batch_axes", 1}});
  const Term read = where(unsqueeze(all.inside, 3), values, 0);
  if (sampling.mode == "nearest") return squeeze(read, 2);
  const DType type = is_float(x.dtype()) ? x.dtype() : all.weight.dtype();
  const Term sums = reduce("sum", cast(type, read) * cast(type, unsqueeze(all.weight, 3)), {2});
  return interpolated_as(x.dtype(), squeeze(sums, 2));
}

Terms grid_sample(Call& call) {
  const DType type = call.input(0).dtype();
  call.widen_inputs();
  const Term x = call.input(0);
  const Term grid = ranked(call.input(1), x.rank(), "the grid");
  const int rank = x.rank() - 2;
  if (rank < 1) throw InvalidModel("the input has no spatial axes");
  call.composer.require(grid.size(-1) == rank, "the grid has {} coordinates for {} axes",
                        {grid.size(-1), rank});
  Sampling sampling = {call.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"}),
                       call.choice("padding_mode", {"zeros", "border", "reflection"}),
                       call.flag("align_corners")};
  if (sampling.mode.starts_with("bi")) sampling.mode.erase(0, 2);
  const Shape points = part(grid.shape(), 1, rank + 1);
  Terms coordinates;
  for (int axis = 0; axis < rank; ++axis) {
    const Term shifted =
        reshape(take(grid, -1, rank - 1 - axis), {grid.size(0), product(points)}) + 1;
    const Expr& size = x.size(axis + 2);
    // In this order a fused multiply-add rounds as plain arithmetic does, and moves no tie.
    const Term at =
        sampling.align_corners ? shifted * (size - 1) * 0.5 : shifted * size * 0.5 - 0.5;
    const bool weighs_integers = !is_float(type) && sampling.mode != "nearest";
    coordinates.push_back(weighs_integers && size_of(type) >= 4 ? cast(DType::Float64, at) : at);
  }
  const Term y = move_axis(sample(x, coordinates, sampling), 2, 1);
  return {cast(type, reshape(y, joined(part(x.shape(), 0, 2), points)))};
}

Terms affine_grid(Call& call) {
  const Term theta = ranked(call.input(0), 3, "theta");
  const Shape size = call.composer.read(call.input(1));
  if (size.size() != 4 && size.size() != 5) throw InvalidModel("the size needs 4 or 5 entries");
  const int rank = static_cast<int>(size.size()) - 2;
  call.composer.require((theta.size(1) == rank) & (theta.size(2) == rank + 1),
                        "theta needs {} rows and {} columns", {rank, rank + 1});
  const bool align_corners = call.flag("align_corners");
  const auto column = [&](int which) {
    return reshape(take(theta, 2, which), joined(joined({theta.size(0)}, Shape(rank, 1)), {rank}));
  };
  Term grid = column(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Expr& count = size[axis + 2];
    const Term steps = iota(call.composer, count, theta.dtype()) * 2;
    const Term places = (align_corners ? steps / max(count - 1, 1) : (steps + 1) / count) - 1;
    grid = grid + along_axis(places, axis + 1, rank + 2) * column(rank - 1 - axis);
  }
  return {grid};
}

/// Samples every tap of every window, and then multiplies by the weights as a matrix.
Terms deform_conv(Call& call) {
  Composer& composer = call.composer;
  const Term x = call.input(0);
  const Term weights = call.input(1);
  const Term offsets = ranked(call.input(2), x.rank(), "the offsets");
  const Windows windows(call, kernel_shape(call, x, weights));
  const int rank = windows.rank();
  const std::int64_t groups = call.positive("group", 1);
  const std::int64_t offset_groups = call.positive("offset_group", 1);
  const Shape output = part(offsets.shape(), 2);
  const Expr images = x.size(0) * offset_groups;
  const Expr taps = product(windows.kernel);
  const Expr pixels = product(output);

  const Term shifts =
      reshape(offsets, joined(joined({images}, windows.kernel), joined({rank}, output)));
  Terms coordinates;
  for (int axis = 0; axis < rank; ++axis) {
    const Expr padded = x.size(axis + 2) + windows.before[axis] + windows.after[axis];
    const Expr count = (padded - windows.reach(axis)) / windows.strides[axis] + 1;
    composer.require(count == output[axis], "there are {} windows but {} offsets",
                     {count, output[axis]});
    const Term regular =
        along_axis(iota(composer, windows.kernel[axis]) * windows.dilations[axis], axis, 2 * rank) +
        along_axis(iota(composer, output[axis]) * windows.strides[axis] - windows.before[axis],
                   rank + axis, 2 * rank);
    coordinates.push_back(
        reshape(take(shifts, rank + 1, axis) + cast(x.dtype(), regular), {images, taps * pixels}));
  }
  Term samples = sample(reshape(x, joined({images, x.size(1) / offset_groups}, part(x.shape(), 2))),
                        coordinates, {});
  if (const Term mask = call.optional_input(4); mask.defined())
    samples = samples * reshape(mask, {images, taps * pixels, 1});
  const Expr depth = weights.size(1) * taps;
  const Term y = matmul(reshape(weights, {groups, weights.size(0) / groups, depth}),
                        reshape(move_axis(samples, 2, 1), {x.size(0), groups, depth, pixels}));
  return {
      add_bias(reshape(y, joined({x.size(0), weights.size(0)}, output)), call.optional_input(3))};
}

Terms roi_align(Call& call) {
  const bool centered =
      call.opset >= 16 && call.choice("coordinate_transformation_mode",
                                      {"half_pixel", "output_half_pixel"}) == "half_pixel";
  call.input(2);
  return {call.composer.apply(
      "roi_align", call.inputs(),
      {{"kind", call.choice("mode", {"avg", "max"}) == "avg" ? "average" : "max"},
       {"bins", Ints{call.positive("output_height", 1), call.positive("output_width", 1)}},
       {"samples", call.integer("sampling_ratio", 0)},
       {"scale", call.real("spatial_scale", 1)},
       {"half_pixel", std::int64_t{centered}}})};
}

}  // namespace

Operators sampling_operators() {
  return {
      {"AffineGrid", widened(affine_grid)},
      {"DeformConv", widened(deform_conv)},
      {"GridSample", grid_sample, "One to three spatial axes."},
      {"RoiAlign", widened(roi_align)},
  };
}

}  // namespace tw::onnx
