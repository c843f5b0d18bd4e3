// The factors of a sum of products, as a multiplier takes them.
#pragma once

#include "schedule/state.h"

namespace tw {

/// Whether every value of the type `narrow` is one of `wide`.
bool holds(DType wide, DType narrow);

bool is_sum_of_products(const Definition& definition);

/// A factor is `narrow`, widened, plus an `offset` that is the same for all terms of a sum.
struct NarrowFactor {
  Expr narrow, offset;
};

/// Of a sum of products. Only integers have an offset other than zero.
NarrowFactor narrow_factor(const Definition& definition, int side);

/// `tensorize` of a loop over the depth that has no rows or columns inside it; false for any other.
/// Adds a stage that takes over the reduction, then one of words for each factor, and then the sums
/// that correct for offsets.
bool stage_factors(ScheduleState& state, IterId loop, const Multiplier& multiplier);

}  // namespace tw
