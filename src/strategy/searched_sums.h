// The decisions of a searched schedule that add stages around a reduction.
#pragma once

#include "strategy/searched_loops.h"

namespace tw::searched {

/// May narrow a search, or else hand the terms to one of the target's multipliers and give the sums
/// another layout. Gives the stages of sums that this adds.
std::vector<Subject> restate_reduction(Schedule& s, const Subject& subject, const Target& target);

/// May give a stage with a partial result for each piece of a reduction, which threads can share,
/// or for each lane of it, which can be part of a tile.
std::optional<Subject> divide_reduction(Schedule& s, const Subject& subject, const Target& target);

struct Copy {
  Subject subject;
  Tensor source;
};

/// May copy the operands that several tiles read, and schedules the sums if they are apart, which
/// adds to the `homes`. Gives the copies, which are yet to be placed.
std::vector<Copy> feed_tiles(Schedule& s, const Subject& subject, Arranged& arranged);

}  // namespace tw::searched
