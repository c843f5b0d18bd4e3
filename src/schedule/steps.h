#pragma once

#include "schedule/state.h"
#include "tilewright/error.h"

namespace tw {

/// The state after one more step. New loops and stages get the next free ids. Throws
/// `ScheduleError` if the step is illegal.
ScheduleState apply_step(ScheduleState state, const Step& step);

/// Throws `ScheduleError` unless lowering `state` keeps every result.
void check_legality(const ScheduleState& state);

/// "stage.loop", in quotes.
std::string loop_name(const ScheduleState& state, IterId loop);

}  // namespace tw
