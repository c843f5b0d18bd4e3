#include "ops/sampling.h"

#include <cmath>
#include <numeric>

#include "ir/simplify.h"
#include "ops/family.h"

namespace tw {
namespace {

/// A scale such as 0.75 is meant exactly. One such as 0.6 only stands near a ratio.
constexpr std::int64_t exact_scale_steps = 1024;

/// How far from a half a point may lie and be a tie, if its scale is not exact. As ONNX Runtime.
constexpr double tie_tolerance = 1e-6;

Expr real(const Expr& value) { return cast(DType::Float32, value); }

/// `(step * index + first) / divisor`, for an index below 2^31 and a divisor below 2^32. Vectors
/// cannot divide integers, so this multiplies in fixed point, which gives at most one too much.
Expr divide_steps(const Expr& index, const Expr& step, const Expr& first, const Expr& divisor) {
  constexpr std::int64_t one = std::int64_t{1} << 31;
  const auto fraction = [&](const Expr& x) { return ceil_div(x % divisor * one, divisor); };
  const Expr guess =
      step / divisor * index + first / divisor + (fraction(step) * index + fraction(first)) / one;
  return guess - select(guess * divisor > step * index + first, 1, 0);
}

}  // namespace

Sampling::Sampling(const OpCall& call, int axis)
    : size(call.inputs[0].shape()[axis]),
      coordinates_(
          choice_of(call, "coordinates",
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                     "tf_half_pixel_for_nn", "align_corners", "asymmetric", "tf_crop_and_resize"})),
      rounding_(choice_of(
          call, "rounding",
          {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "ceil_if_shrinking"})) {
  const auto entry = [&](const std::string& name) {
    return exprs_of(call, name, call.inputs[0].rank())[axis];
  };
  length = entry("shape");
  start_ = real(crops() ? entry("starts") : 0);
  end_ = real(crops() ? entry("ends") : 1);
  const Expr given = entry("scales");
  scale = real(given);
  const double steps = as_number(given).value_or(0) * exact_scale_steps;
  if (is_integer(given.dtype())) {
    numerator_ = given;
    denominator_ = call.attrs.exprs("divisors").empty() ? 1 : entry("divisors");
    if (!is_constant(denominator_, 1)) scale = scale / real(denominator_);
  } else if (steps >= 1 && steps < 0x1p31 && steps == std::floor(steps)) {
    const std::int64_t common = std::gcd(static_cast<std::int64_t>(steps), exact_scale_steps);
    numerator_ = static_cast<std::int64_t>(steps) / common;
    denominator_ = exact_scale_steps / common;
  }
}

bool Sampling::is_identity() const {
  return same(size, length) && is_constant(scale, 1) && is_constant(start_, 0) &&
         is_constant(end_, 1);
}

Expr Sampling::source(const Expr& index) const {
  const Expr at = real(index);
  const Expr last = real(size - 1);
  const Expr gaps = real(length - 1);
  if (coordinates_ == "asymmetric") return at / scale;
  if (coordinates_ == "tf_half_pixel_for_nn") return (at + 0.5) / scale;
  if (coordinates_ == "align_corners") return select(length > 1, at * last / gaps, 0);
  if (crops()) {
    return select(length > 1, start_ * last + at * (end_ - start_) * last / gaps,
                  (start_ + end_) * 0.5 * last);
  }
  if (coordinates_ == "half_pixel_symmetric") return (at - gaps * 0.5) / scale + last * 0.5;
  const Expr centered = (at + 0.5) / scale - 0.5;
  return coordinates_ == "half_pixel" ? centered : select(length > 1, centered, 0);
}

Expr Sampling::nearest(const Expr& index) const {
  if (is_identity()) return index;
  if (const auto factor = repetitions()) return index / *factor;
  const bool is_exact = coordinates_ == "align_corners" || (numerator_.defined() && !crops());
  return clamped(is_exact ? nearest_by_integers(index) : nearest_by_floats(index));
}

/// How often each element is repeated, if that is all that the nearest neighbour does.
std::optional<std::int64_t> Sampling::repetitions() const {
  const double factor = as_number(scale).value_or(0);
  const bool whole = factor >= 1 && factor <= 1024 && factor == std::floor(factor) &&
                     can_prove(length == size * static_cast<std::int64_t>(factor));
  const bool aligned = (coordinates_ == "asymmetric" &&
                        (rounding_ == "floor" || rounding_ == "ceil_if_shrinking")) ||
                       (coordinates_ == "half_pixel" && rounding_.starts_with("round"));
  return whole && aligned ? std::optional(static_cast<std::int64_t>(factor)) : std::nullopt;
}

/// The point is (2 * from * index + offset) / (2 * to), and rounding adds to the offset.
Expr Sampling::nearest_by_integers(const Expr& index) const {
  const bool corners = coordinates_ == "align_corners";
  const Expr from = corners ? size - 1 : denominator_;
  const Expr to = max(corners ? length - 1 : numerator_, 1);
  Expr offset = 0;
  if (coordinates_ == "tf_half_pixel_for_nn") offset = from;
  if (coordinates_ == "half_pixel") offset = from - to;
  if (coordinates_ == "pytorch_half_pixel") offset = select(length > 1, from - to, 0);
  if (coordinates_ == "half_pixel_symmetric") offset = (size - 1) * to - (length - 1) * from;
  const Expr rounding = rounding_ == "ceil_if_shrinking"   ? select(to < from, 2 * to - 1, 0)
                        : rounding_ == "floor"             ? 0
                        : rounding_ == "ceil"              ? 2 * to - 1
                        : rounding_ == "round_prefer_ceil" ? to
                                                           : to - 1;
  return divide_steps(index, 2 * from, offset + rounding, 2 * to);
}

Expr Sampling::nearest_by_floats(const Expr& index) const {
  const Expr at = source(index);
  const Expr part = at - floor(at);
  const Expr goes_up = rounding_ == "ceil_if_shrinking"   ? (scale < 1) & (part > 0)
                       : rounding_ == "floor"             ? false
                       : rounding_ == "ceil"              ? part > 0
                       : rounding_ == "round_prefer_ceil" ? part >= 0.5 - tie_tolerance
                                                          : part > 0.5 + tie_tolerance;
  return cast(DType::Int64, select(goes_up, floor(at) + 1, floor(at)));
}

}  // namespace tw
