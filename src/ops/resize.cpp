// Resampling on a regular grid. Every list has an entry for each axis, so it has no layout.
#include <cmath>

#include "ir/simplify.h"
#include "ops/family.h"

namespace tw {
namespace {

Expr real(const Expr& value) { return cast(DType::Float32, value); }

/// How the positions along one axis of the result map to the input.
class Sampling {
 public:
  Expr size, length, scale;  ///< Of the input; of the result; the second over the first.

  Sampling(const OpCall& call, int axis)
      : size(call.inputs[0].shape()[axis]),
        length(exprs_of(call, "shape", call.inputs[0].rank())[axis]),
        scale(real(exprs_of(call, "scales", call.inputs[0].rank())[axis])),
        coordinates_(choice_of(
            call, "coordinates",
            {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
             "align_corners", "asymmetric", "tf_crop_and_resize"})),
        rounding_(choice_of(
            call, "rounding",
            {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "ceil_if_shrinking"})),
        start_(real(0)),
        end_(real(1)) {
    if (!crops()) return;
    start_ = real(exprs_of(call, "starts", call.inputs[0].rank())[axis]);
    end_ = real(exprs_of(call, "ends", call.inputs[0].rank())[axis]);
  }

  bool crops() const { return coordinates_ == "tf_crop_and_resize"; }
  bool is_identity() const {
    return same(size, length) && is_constant(scale, 1) && is_constant(start_, 0) &&
           is_constant(end_, 1);
  }

  Expr source(const Expr& index) const {
    const Expr at = real(index);
    const Expr last = real(size - 1);
    if (coordinates_ == "asymmetric") return at / scale;
    if (coordinates_ == "tf_half_pixel_for_nn") return (at + 0.5) / scale;
    if (coordinates_ == "align_corners") return select(length > 1, at * last / real(length - 1), 0);
    if (crops()) {
      return select(length > 1, start_ * last + at * (end_ - start_) * last / real(length - 1),
                    (start_ + end_) * 0.5 * last);
    }
    const Expr centered = (at + 0.5) / scale - 0.5;
    if (coordinates_ == "pytorch_half_pixel") return select(length > 1, centered, 0);
    if (coordinates_ == "half_pixel") return centered;
    return real(size) / 2 * (1 - real(length) / (real(size) * scale)) + centered;
  }

  Expr clamped(const Expr& index) const { return clamp(index, 0, size - 1); }

  Expr nearest(const Expr& index) const {
    if (is_identity()) return index;
    if (const auto factor = repetitions()) return index / *factor;
    const Expr at = source(index);
    const Expr rounded = rounding_ == "ceil_if_shrinking"   ? select(scale < 1, ceil(at), floor(at))
                         : rounding_ == "floor"             ? floor(at)
                         : rounding_ == "ceil"              ? ceil(at)
                         : rounding_ == "round_prefer_ceil" ? floor(at + 0.5)
                                                            : ceil(at - 0.5);
    return clamped(cast(DType::Int64, rounded));
  }

 private:
  /// How often each element is repeated, if that is all that the nearest neighbour does.
  std::optional<std::int64_t> repetitions() const {
    const double factor = as_number(scale).value_or(0);
    const bool whole = factor >= 1 && factor <= 1024 && factor == std::floor(factor) &&
                       can_prove(length == size * static_cast<std::int64_t>(factor));
    const bool aligned = (coordinates_ == "asymmetric" &&
                          (rounding_ == "floor" || rounding_ == "ceil_if_shrinking")) ||
                         (coordinates_ == "half_pixel" && rounding_.starts_with("round"));
    return whole && aligned ? std::optional(static_cast<std::int64_t>(factor)) : std::nullopt;
  }

  std::string coordinates_, rounding_;
  Expr start_, end_;
};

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
  const DType type = x.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;

  const Expr taps = widened ? 2 * reach : Expr(2 * radius);
  const auto index = [&](const Expr& position, const Expr& tap) {
    return cast(DType::Int64, floor(sampling.source(position))) + 1 - taps / 2 + tap;
  };
  const auto weight = [&](const Expr& position, const Expr& tap) {
    const Expr at = index(position, tap);
    const Expr value =
        cast(type, filter(attrs, (real(at) - sampling.source(position)) * sharpness));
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
    if (nearest) continue;
    call.require(sampling.size <= INT32_MAX, "an axis of size {} is too long to interpolate",
                 {sampling.size});
    sampled = interpolate(sampled, axis, sampling, call.attrs);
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
    Expr value = sampled(at);
    if (value.dtype() != x.dtype() && !is_float(x.dtype())) {
      value = clamp(round(cast(DType::Float64, value)), cast(DType::Float64, lowest(x.dtype())),
                    cast(DType::Float64, highest(x.dtype())));
    }
    return select(inside, cast(x.dtype(), value), constant(x.dtype(), call.attrs.real("outside")));
  };
  return {te::compute(shape, element, "resize")};
}

}  // namespace

std::vector<Op> resize_ops() {
  return {{"resize",
           {per_axis_attr("shape", Exprs{}),
            per_axis_attr("scales", Exprs{}),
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
