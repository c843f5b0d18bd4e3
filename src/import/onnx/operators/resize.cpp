#include <fmt/format.h>

#include <cmath>

#include "import/onnx/operators.h"
#include "ir/simplify.h"

namespace tw::onnx {
namespace {

Expr real(const Expr& value) { return cast(DType::Float32, value); }

bool is_given(const Term& term) {
  return term.defined() && !is_constant(simplify(product(term.shape())), 0);
}

/// The elements of a list of numbers. Those that arrive at run time are read by their bits.
Exprs read_reals(const Term& list) {
  const Term single = cast(DType::Float32, list);
  if (const auto known = single.known_elements()) return *known;
  Exprs values = list.composer().read(elementwise("bitcast", {single}, {{"dtype", DType::Int32}}));
  for (Expr& value : values) value = bitcast(DType::Float32, cast(DType::Int32, value));
  return values;
}

/// `size * scale`, rounded down, as a formula of integers where that is exact.
Expr scaled_size(const Expr& size, const Expr& scale) {
  constexpr std::int64_t denominator = 64;
  const double numerator = as_number(scale).value_or(0) * denominator;
  if (numerator >= 1 && numerator <= 0x1p20 && numerator == std::floor(numerator)) {
    return size * static_cast<std::int64_t>(numerator) / denominator;
  }
  return cast(DType::Int64, min(real(size) * scale, real(max_size)));
}

/// The sizes and scales of every axis.
class Geometry {
 public:
  Geometry(const Term& x, const Ints& listed)
      : x_(x), shape_(x.shape()), scales_(x.rank(), real(1)), divisors_(x.rank(), 1) {
    for (const std::int64_t axis : listed.empty() ? axis_range(0, x.rank()) : listed) {
      axes_.push_back(resolve_axis(axis, x.rank()));
    }
  }

  /// A list with an entry for each listed axis, as one with an entry for every axis.
  Exprs spread(const Exprs& listed, Exprs all) const {
    if (listed.size() != axes_.size()) {
      throw InvalidModel(
          fmt::format("a list has {} entries for {} axes", listed.size(), axes_.size()));
    }
    for (std::size_t i = 0; i < axes_.size(); ++i) all[axes_[i]] = listed[i];
    return all;
  }

  void scale_by(const Exprs& scales) {
    scales_ = spread(scales, scales_);
    for (const std::int64_t axis : axes_) {
      x_.composer().require(scales_[axis] > 0, "a scale is not positive");
      shape_[axis] = scaled_size(x_.size(axis), scales_[axis]);
    }
  }

  /// The scales stay ratios of integers, so that ties can be told exactly.
  void resize_to(const Exprs& sizes, std::string_view policy) {
    shape_ = spread(sizes, shape_);
    for (const std::int64_t axis : axes_) {
      const Expr& size = x_.size(axis);
      const Expr whole = same(shape_[axis], size) ? 1 : simplify(shape_[axis] / max(size, 1));
      const bool is_multiple = as_integer(whole) && can_prove(whole * size == shape_[axis]);
      scales_[axis] = is_multiple ? whole : shape_[axis];
      divisors_[axis] = is_multiple ? 1 : size;
    }
    if (policy != "stretch" && !axes_.empty()) keep_aspect_ratio(policy == "not_larger");
  }

  /// With a fractional size, the standard's tests align the corners of a grid of that size, while
  /// its text, ONNX Runtime and PyTorch align those of the result.
  void expect_whole_sizes() const {
    constexpr std::string_view problem =
        "runtimes disagree on align_corners where a scale gives a fractional size; give sizes "
        "instead of scales";
    for (const std::int64_t axis : axes_) {
      const double scale = *as_number(scales_[axis]);
      if (scale == std::floor(scale)) continue;
      const Expr exact = simplify(real(x_.size(axis)) * scales_[axis] == real(shape_[axis]));
      if (is_constant(exact, 0)) throw Unsupported(std::string(problem));
      x_.composer().require(exact, std::string(problem));
    }
  }

  Term apply(Attrs attrs) const {
    attrs["shape"] = shape_;
    attrs["scales"] = scales_;
    attrs["divisors"] = divisors_;
    return x_.composer().apply("resize", {x_}, std::move(attrs));
  }

 private:
  void keep_aspect_ratio(bool takes_least) {
    Expr scale = scales_[axes_[0]];
    Expr divisor = divisors_[axes_[0]];
    for (const std::int64_t axis : axes_) {
      const Expr lead = scales_[axis] * divisor - scale * divisors_[axis];
      const Expr wins = simplify(takes_least ? lead < 0 : lead > 0);
      scale = select(wins, scales_[axis], scale);
      divisor = select(wins, divisors_[axis], divisor);
    }
    for (const std::int64_t axis : axes_) {
      scales_[axis] = scale;
      divisors_[axis] = divisor;
      shape_[axis] = min((2 * x_.size(axis) * scale + divisor) / max(2 * divisor, 1), max_size);
    }
  }

  Term x_;
  Ints axes_;
  Shape shape_;
  Exprs scales_, divisors_;
};

/// Upsample, and Resize before opset 11.
Terms upsample(Call& call) {
  Geometry geometry(call.input(0), {});
  const Reals listed = call.reals("scales");
  Exprs scales;
  for (const double scale : listed) scales.push_back(real(scale));
  geometry.scale_by(listed.empty() ? read_reals(call.input(1)) : scales);
  const bool nearest = call.choice("mode", {"nearest", "linear", "bilinear"}) == "nearest";
  return {geometry.apply({{"mode", nearest ? "nearest" : "linear"},
                          {"coordinates", "asymmetric"},
                          {"rounding", "ceil_if_shrinking"}})};
}

Terms resize(Call& call) {
  if (call.opset < 11) return upsample(call);
  const Term x = call.input(0);
  const Term roi = call.optional_input(1);
  const Term scales = call.optional_input(2);
  const Term sizes = call.optional_input(3);
  const std::string coordinates = call.text("coordinate_transformation_mode", "half_pixel");
  const std::string policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  Geometry geometry(x, call.integers("axes"));
  if (is_given(scales) == is_given(sizes)) throw InvalidModel("it needs either scales or sizes");
  if (is_given(sizes)) {
    geometry.resize_to(call.composer.read(sizes), policy);
  } else {
    geometry.scale_by(read_reals(scales));
    if (coordinates == "align_corners" && call.opset >= 19 && call.producer != "pytorch") {
      if (!scales.value().constant) call.composer.refuse_unknown("the scales", scales);
      geometry.expect_whole_sizes();
    }
  }
  Attrs attrs = {{"mode", call.text("mode", "nearest")},
                 {"coordinates", coordinates},
                 {"rounding", call.text("nearest_mode", "round_prefer_floor")},
                 {"cubic_coefficient", call.real("cubic_coeff_a", -0.75)},
                 {"exclude_outside", call.integer("exclude_outside", 0)},
                 {"antialias", call.integer("antialias", 0)},
                 {"outside", call.real("extrapolation_value", 0)}};
  if (coordinates == "tf_crop_and_resize") {
    if (!is_given(roi)) throw InvalidModel("tf_crop_and_resize needs a region");
    const Exprs corners = read_reals(roi);
    const auto half = std::ssize(corners) / 2;
    attrs["starts"] = geometry.spread(part(corners, 0, half), Exprs(x.rank(), real(0)));
    attrs["ends"] = geometry.spread(part(corners, half), Exprs(x.rank(), real(1)));
  }
  return {geometry.apply(attrs)};
}

}  // namespace

Operators resize_operators() {
  return {
      {"Resize", resize,
       "From opset 19 on, `align_corners` needs sizes, or constant scales that give whole sizes, "
       "unless PyTorch wrote the model."},
      {"Upsample", upsample},
  };
}

}  // namespace tw::onnx
