// Steps as JSON. docs/schedules.md describes the format.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "schedule/state.h"

namespace tw {

std::string write_trace(const ScheduleState& state);

/// The steps of a trace, for a state that has had none. Each has the operands of its kind, but may
/// be illegal. Throws `ScheduleError` at text that is not a trace for such tensor expressions.
std::vector<Step> read_trace(const ScheduleState& plain, std::string_view text);

}  // namespace tw
