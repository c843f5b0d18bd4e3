#pragma once

#include <fmt/format.h>

#include "schedule/state.h"
#include "tilewright/error.h"

namespace tw {

/// The state after one more step. New loops and stages get the next free ids. Throws
/// `ScheduleError` if the step is illegal.
ScheduleState apply_step(ScheduleState state, Step step);

/// Throws `ScheduleError` unless lowering `state` keeps every result.
void check_legality(const ScheduleState& state);

/// Refuses the current step unless `condition` holds.
template <class... Args>
void demand(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) throw ScheduleError(fmt::format(message, std::forward<Args>(args)...));
}

/// "stage.loop", in quotes.
std::string loop_name(const ScheduleState& state, IterId loop);

}  // namespace tw
