#pragma once

#include "schedule/state.h"
#include "target/target.h"

namespace tw {

/// Unrolls the short innermost loops that a schedule has left unmarked, and vectorizes the next one
/// if it steps through memory. No result changes. A schedule with no steps stays plain.
ScheduleState mark_inner_loops(ScheduleState state, const Target& target);

}  // namespace tw
