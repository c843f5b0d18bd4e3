#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "driver/program.h"

namespace tw {

/// Where a buffer is while the model runs.
struct Home {
  enum class Kind : std::uint8_t { Unused, Input, Weights, Output, Slot };

  Kind kind = Kind::Unused;
  std::int64_t index = 0;  ///< Of the input, output or slot, or the offset in the weights.
};

struct MemoryPlan {
  std::vector<Home> homes;  ///< By buffer.
  std::int64_t slots = 0;
  std::vector<Array> weights;  ///< With their padding, in the order in which they are used.
  bool on_device = false;      ///< Whether all of it is a GPU's memory.

  /// The offset of each weight, by where its bytes are now and their number.
  std::map<std::pair<const void*, std::size_t>, std::int64_t> offsets;
};

/// Buffers that are never live together share a slot, which the session grows to fit them all. One
/// that is an output is written straight into the caller's memory. The weights begin with those of
/// the `earlier` plan, which is for another target of the same library, and repeat none of them.
MemoryPlan plan_memory(const Program& program, const MemoryPlan& earlier = {});

}  // namespace tw
