// Stages that read their source across its rows.
#pragma once

#include "strategy/cpu/loops.h"

namespace tw::cpu {

/// Walks a large transpose in square tiles. Takes no step, and gives false, for any other nest.
bool schedule_transpose(Schedule& s, const Nest& nest, const Target& target);

/// Whether that would apply to the stage, were it computed whole.
bool is_transpose(const Schedule& s, const Tensor& stage, const Target& target);

}  // namespace tw::cpu
