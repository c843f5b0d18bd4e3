// The schedules that `specialize` steps hold.
#pragma once

#include <cstddef>

#include "schedule/state.h"

namespace tw {

/// Refuses a variant that, so many levels down, would make variants nest too deep.
void check_nesting(const ScheduleState& variant, int level);

/// The steps so far, less those that add variants.
Schedule without_variants(const Schedule& schedule);

/// The schedule with another variant, of the same tensors, in the step at this place of its trace.
Schedule with_variant(const Schedule& schedule, std::size_t step, const Schedule& variant);

}  // namespace tw
