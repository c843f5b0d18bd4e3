#pragma once

#include "ops/terms.h"

namespace tw {

/// The probabilities of the classes, rows by classes, that agree best with those of each pair.
/// `pairs` has, at [row, i, j], that of class i given that it is i or j, and 0 where i is j.
Term couple_pairs(const Term& pairs);

}  // namespace tw
