// Stencils that feed stencils.
#pragma once

#include <map>
#include <vector>

#include "schedule/state.h"
#include "strategy/cpu/loops.h"

namespace tw::cpu {

/// Stages that move down an image together, so that each keeps only the few rows that are read
/// next.
struct Pipeline {
  TensorId host = none;
  std::map<TensorId, int> row_axes;  ///< Of the host and of every other stage.
  std::int64_t halo = 0;             ///< The most rows that two neighbouring strips both compute.
  bool has_tiles = true;  ///< Whether a piece of a row needs only a like piece of every stage.
};

/// Those among `stages`, which lists readers first, that would otherwise pass a large tensor
/// through memory.
std::vector<Pipeline> find_pipelines(const ScheduleState& state,
                                     const std::vector<TensorId>& stages, const Target& target);

/// Gives threads strips of rows. `nests` hold the pipeline's stages, readers first.
void schedule_pipeline(Schedule& s, const Pipeline& pipeline, const std::vector<Nest>& nests,
                       const Target& target);

}  // namespace tw::cpu
