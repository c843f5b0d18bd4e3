// A product too deep for a panel of weights to stay in the cache is summed one slab at a time.
#pragma once

#include "strategy/cpu/tile.h"

namespace tw::cpu {

/// A slab spans `size` points of one axis of the depth, and all of the axes after it.
struct Slab {
  int axis;
  std::int64_t size;
  std::int64_t steps;  ///< Of the reduction, over all those axes.
};

/// Nothing, if the product is better summed in one go.
std::optional<Slab> choose_slab(const Target& target, DType type, const Expr& rows,
                                const Expr& columns, const Shape& depth);

/// The loops of a product between which weights can be prefetched.
struct WeightLoops {
  Loop piece;  ///< Each iteration meets the next weights in memory.
  Loop steps;  ///< The innermost one over the depth that is not unrolled.
};

/// Keeps `sums`, whose last axes are rows and columns, in scratch memory in each iteration of
/// `panel`. Each tile sums a slab in registers, and adds that to them. `column` is the loop of
/// the stage that then reads them.
WeightLoops schedule_slabs(Schedule& s, Loop column, const Tensor& sums, Loop panel,
                           const Tile& tile, const Slab& slab);

}  // namespace tw::cpu
