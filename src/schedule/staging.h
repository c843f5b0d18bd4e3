// The steps that add or remove a stage. Their operands have been checked to exist.
#pragma once

#include "schedule/state.h"

namespace tw {

/// A new stage with plain loops, which runs just before `successor`.
Tensor add_stage(ScheduleState& state, std::string name, Definition definition, TensorId successor,
                 IterId compute_at);

/// Redefines a stage, which keeps its spatial loops and gets plain ones for any new reduction.
void replace_reduction(ScheduleState& state, TensorId id, Definition definition);

void compute_inline(ScheduleState& state, TensorId id);
void cache_read(ScheduleState& state, const Step& step);
void cache_write(ScheduleState& state, TensorId id);
void rfactor(ScheduleState& state, IterId loop, int axis);

}  // namespace tw
