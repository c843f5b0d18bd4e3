// Resampling on a regular grid. Every list has an entry for each axis, so it has no layout.
#include "ops/family.h"
#include "ops/sampling.h"

namespace tw {
namespace {

Expr real(const Expr& value) { return cast(DType::Float32, value); }

/// The weight of an element at `distance` from the sampled point.
Expr filter(const Attrs& attrs, const Expr& distance) {
  const Expr d = abs(distance);
  if (attrs.text("mode") == "linear") return max(1 - d, 0);
  const double a = attrs.real("cubic_coefficient");
  return select(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1,
                select(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0));
}

Tensor interpolate(const Tensor& x, int axis, const Sampling& sampling, const Attrs& attrs) {
  const int radius = attrs.text("mode") == "linear" ? 1 : 2;
  const bool exclude_outside = attrs.integer("exclude_outside") != 0;
  // Antialiasing widens the filter by the factor by which the axis shrinks.
  const Expr sharpness = attrs.integer("antialias") != 0 ? min(sampling.scale, 1) : real(1);
  const bool widened = !is_constant(sharpness, 1);
  const Expr reach = cast(DType::Int64, ceil(radius / max(sharpness, 1 / real(sampling.size + 1))));
  // `Float32` has too few digits for integers of 32 bits.
  const bool is_wide = x.dtype() != DType::Float32 && size_of(x.dtype()) >= 4;
  const DType type = is_wide ? DType::Float64 : DType::Float32;

  const Expr taps = widened ? 2 * reach : Expr(2 * radius);
  const auto index = [&](const Expr& position, const Expr& tap) {
    return cast(DType::Int64, floor(sampling.source(position))) + 1 - taps / 2 + tap;
  };
  const auto weight = [&](const Expr& position, const Expr& tap) {
    const Expr at = index(position, tap);
    const Expr distance = cast(type, at) - cast(type, sampling.source(position));
    const Expr value = filter(attrs, distance * cast(type, sharpness));
    return exclude_outside ? select((at >= 0) & (at < sampling.size), value, 0) : value;
  };
  const auto total = [&](const ExprFunction& term) {
    if (widened) {
      const Expr tap = te::reduce_axis(taps);
      return te::sum(term(tap), {tap});
    }
    Expr sum = term(0);
    for (int tap = 1; tap < 2 * radius; ++tap) sum = sum + term(tap);
    return sum;
  };

  // All rows share these. They are flat, which keeps a schedule from computing them row by row.
  const auto table = [&](const std::function<Expr(const Expr&, const Expr&)>& entry,
                         std::string name) {
    const Expr& length = sampling.length;
    return te::compute(
        {taps * length}, [&](const Indices& i) { return entry(i[0] % length, i[0] / length); },
        std::move(name));
  };
  const Tensor sources = table(
      [&](const Expr& position, const Expr& tap) {
        return cast(DType::Int32, sampling.clamped(index(position, tap)));
      },
      "sources");
  const Tensor weights = table(weight, "weights");
  const auto element = [&](const Indices& at) {
    const auto entry = [&](const Expr& tap) { return tap * sampling.length + at[axis]; };
    const Expr sum = total([&](const Expr& tap) {
      const Expr source = cast(DType::Int64, sources(entry(tap)));
      return cast(type, x(replaced(at, axis, source))) * weights(entry(tap));
    });
    if (!widened && !exclude_outside) return sum;
    return sum / total([&](const Expr& tap) { return weights(entry(tap)); });
  };
  return te::compute(replaced(x.shape(), axis, sampling.length), element, "interpolate");
}

/// Integers are rounded and saturate. The largest of 64 bits is no float, so it has to be chosen.
Expr interpolated_as(DType type, const Expr& value) {
  if (is_float(type) || value.dtype() == type) return cast(type, value);
  return select(value >= cast(value.dtype(), highest(type)), highest(type),
                cast(type, max(round(value), cast(value.dtype(), lowest(type)))));
}

Tensors resize(OpCall& call) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  const Shape& shape = exprs_of(call, "shape", x.rank());
  const bool nearest = choice_of(call, "mode", {"nearest", "linear", "cubic"}) == "nearest";
  require_sizes(call, shape);
  std::vector<Sampling> axes;
  std::vector<int> order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    // The last axis is read element by element, so it goes where the tensor is smallest.
    const bool grows = as_number(axes.emplace_back(call, axis).scale).value_or(2) > 1;
    order.insert(axis == x.rank() - 1 && grows ? order.begin() : order.end(), axis);
  }
  Tensor sampled = x;
  for (const int axis : order) {
    const Sampling& sampling = axes[axis];
    if (sampling.is_identity()) continue;
    call.require((sampling.size > 0) | (sampling.length == 0), "an empty axis cannot be resized");
    const Expr longer = max(sampling.size, sampling.length);
    call.require(longer <= INT32_MAX, "an axis of size {} is too long to resize", {longer});
    if (!nearest) sampled = interpolate(sampled, axis, sampling, call.attrs);
  }
  const auto element = [&](Indices at) {
    Expr inside = true;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axes[axis].crops() && !axes[axis].is_identity()) {
        const Expr source = axes[axis].source(at[axis]);
        inside = inside & (source >= 0) & (source <= real(axes[axis].size - 1));
      }
      if (nearest) at[axis] = axes[axis].nearest(at[axis]);
    }
    return select(inside, interpolated_as(x.dtype(), sampled(at)),
                  constant(x.dtype(), call.attrs.real("outside")));
  };
  return {te::compute(shape, element, "resize")};
}

}  // namespace

std::vector<Op> resize_ops() {
  return {{"resize",
           {per_axis_attr("shape", Exprs{}),
            per_axis_attr("scales", Exprs{}),
            per_axis_attr("divisors", Exprs{}),  // Of the scales that are integers.
            per_axis_attr("starts", Exprs{}),
            per_axis_attr("ends", Exprs{}),
            {"mode", "nearest"},
            {"coordinates", "half_pixel"},
            {"rounding", "round_prefer_floor"},
            {"cubic_coefficient", -0.75},
            {"exclude_outside", 0},
            {"antialias", 0},
            {"outside", 0.0},
            {"data_layout", ""}},  // Only a label, for a later change of layout.
           resize,
           true}};
}

}  // namespace tw
