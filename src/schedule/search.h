// The step that lets an `argmin` or `argmax` read its row once.
#pragma once

#include <optional>

#include "schedule/state.h"

namespace tw {

/// The stage of the extreme whose position the stage `id` finds, if `narrow_search` accepts that.
std::optional<TensorId> searched_extreme(const ScheduleState& state, TensorId id);

void narrow_search(ScheduleState& state, TensorId id);

}  // namespace tw
