// A few rows against weights that arrive with each run, and are read where they lie.
#pragma once

#include "strategy/cpu/product.h"

namespace tw::cpu {

/// Whether each column's weights lie together, and the rows are too few to repay turning them.
bool takes_dot_products(Draft& draft, const Product& p, const Factors& f);

/// Lanes run along the depth, and are added at the end.
ScheduledKernel dot_products(Draft& draft, const Product& p, Rows rows, const Factors& f);

}  // namespace tw::cpu
