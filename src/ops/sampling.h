#pragma once

#include <optional>
#include <string>

#include "graph/op.h"

namespace tw {

/// How the positions along one axis of a `resize` map to its input.
class Sampling {
 public:
  Expr size, length, scale;  ///< Of the input; of the result; the second over the first.

  Sampling(const OpCall& call, int axis);

  bool crops() const { return coordinates_ == "tf_crop_and_resize"; }
  bool is_identity() const;

  /// The point of the input, in `Float32`.
  Expr source(const Expr& index) const;

  /// The element of the input. Both sizes must fit `Int32`.
  Expr nearest(const Expr& index) const;

  Expr clamped(const Expr& index) const { return clamp(index, 0, size - 1); }

 private:
  std::optional<std::int64_t> repetitions() const;
  Expr nearest_by_integers(const Expr& index) const;
  Expr nearest_by_floats(const Expr& index) const;

  std::string coordinates_, rounding_;
  Expr start_, end_;
  Expr numerator_, denominator_;  ///< Of the scale, if it is a ratio of integers.
};

}  // namespace tw
