// The products among any tensor expressions get the loops of a built-in one, by public steps.
#pragma once

#include <set>

#include "strategy/cpu/product_forms.h"

namespace tw::cpu {

/// Takes the steps of `schedule` for any sizes, and again for each condition that it asked about.
void schedule_variants(Schedule& s, const Target& target,
                       const std::function<void(Schedule&, const Target&, Assumptions&)>& schedule);

/// Whether a stage pads, clamps or reshapes an operand of tiles, which would do so in every step.
bool would_slow_tiles(const Schedule& s, TensorId id, const Target& target);

/// Returns the stages that are then scheduled.
std::set<TensorId> schedule_contractions(Schedule& s, const Target& target,
                                         Assumptions& assumptions);

}  // namespace tw::cpu
