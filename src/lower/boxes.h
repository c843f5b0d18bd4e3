#pragma once

#include <map>

#include "lower/iteration.h"

namespace tw {

/// The box that covers `shape`.
Box whole_box(const Shape& shape);

/// Works out which part of each tensor an iteration of a loop reads.
class Boxes {
 public:
  explicit Boxes(const ScheduleState& state);

  /// A stage's definition, simplified, and with `in_bounds` set on each load that deserves it.
  const Definition& definition(TensorId stage) const { return definitions_.at(stage); }

  /// `box` for the spatial axes of a stage, followed by all of each reduction axis.
  Box with_reduction(TensorId stage, Box box) const;

  /// What an iteration of `loop`, in which its own stage covers `box`, needs of each stage that is
  /// computed inside it and of each input that it prefetches.
  std::map<TensorId, Box> inside(IterId loop, const Box& box) const;

 private:
  Box reads(TensorId tensor, const std::map<TensorId, Box>& consumers) const;

  const ScheduleState& state_;
  std::map<TensorId, Definition> definitions_;
};

}  // namespace tw
