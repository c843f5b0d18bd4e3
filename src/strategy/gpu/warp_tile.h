// The tile of a product on tensor cores.
#pragma once

#include "strategy/gpu/tensor_tile.h"
#include "strategy/product.h"

namespace tw::gpu {

/// Shorter rows of a slab would split the sectors of global memory.
constexpr std::int64_t slab_bytes = 64;

struct WarpTile {
  std::int64_t warps_down, warps_across;
  std::int64_t rows, columns;  ///< Of one warp's sums.
  std::int64_t parts;  ///< Of the depth. If there are several, a second launch adds them up.
  std::int64_t depth = 0, buffers = 0;  ///< Of the slabs.

  std::int64_t warps() const { return warps_down * warps_across; }
  std::int64_t threads() const { return warps() * warp_threads; }
  std::int64_t height() const { return warps_down * rows; }
  std::int64_t width() const { return warps_across * columns; }
};

struct TileLimits {
  bool may_divide = false;  ///< Whether it may have several parts.
  std::int64_t width = INT64_MAX;
};

/// The one of the least estimated time.
WarpTile best_warp_tile(const Gpu& gpu, const Multiplier& multiplier, const Product& sizes,
                        const Factor& data, const Factor& weights, const TileLimits& limits);

}  // namespace tw::gpu
