// A float that grows drops ever more of each term that is added to it, and in the end all of it. So
// a long sum has two parts: a small total that takes the terms, and what is kept of earlier blocks
// of them. The blocks depend on sizes alone, and never on threads.
#pragma once

#include "te/definition.h"

namespace tw::te {

/// Whether a sum of so many terms needs blocks. Both give a constant where they can.
Expr is_long_sum(DType type, const Expr& terms);
Expr is_long_sum(const Reduction& reduction);

/// How many terms a total takes between two carries.
std::int64_t block_terms(DType type);

/// What stays of `total`, now that adding it has brought the kept part from `before` to `after`.
/// That is what rounding lost, so the error does not grow with the number of blocks.
Expr left_after_carry(const Expr& total, const Expr& before, const Expr& after);

}  // namespace tw::te
