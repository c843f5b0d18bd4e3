// What the loops of a `tensorize` step mean to its multiplier.
#pragma once

#include "schedule/state.h"

namespace tw {

struct TensorizedLoops {
  IterId rows = none, columns = none, depth = none;  ///< A CPU needs no rows, a formula no depth.
  int data = 0;  ///< Which of a term's two factors is the multiplier's data.
};

/// Of the nest that begins at `loop`. Throws `ScheduleError` unless its multiplier can compute it.
TensorizedLoops check_tensorized(const ScheduleState& state, IterId loop);

/// What a factor was before the casts that only widen it.
Expr unwidened(Expr factor);

}  // namespace tw
