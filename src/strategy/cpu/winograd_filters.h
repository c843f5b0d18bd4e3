// Winograd's algorithm on filters that arrive with each run. What is otherwise done while compiling
// becomes stages of the kernel, and is vectorized.
#pragma once

#include "strategy/cpu/tile.h"
#include "strategy/cpu/winograd_fallback.h"

namespace tw::cpu {

/// Whether such filters can be transformed: floats with a fixed shape, in whole vectors, and a
/// window that is one piece.
bool can_transform_each_run(const Draft& draft, const Tiling& t);

/// What that adds to a run, or for direct convolution what packing does.
double cycles_each_run(const Tiling& t, const Target& target);

class GivenFilters {
 public:
  GivenFilters(Draft& draft, const Tiling& t, const Tile& tile);

  /// As they came, for the outputs that are convolved directly.
  Taps taps() const;

  void schedule(Schedule& s, const Target& target) const;

  Tensor transformed;  ///< Panels, as deep as the points and the channels.
  FilterProfile profile;

 private:
  Tile tile_;
  Tensor panels_;
};

}  // namespace tw::cpu
