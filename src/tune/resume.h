// Going on from the records of earlier runs.
#pragma once

#include <vector>

#include "tune/effort.h"

namespace tw::tuning {

/// Compiles the default, and takes up what earlier runs have found. Gives the default's attempt,
/// which has no trial if one of them has measured it at these sizes and `threads`. 0 suits any.
Attempt resume(Effort& effort, const Target& target, int threads);

/// An earlier run may have ended between finding a winner and measuring it again, or have measured
/// its winners at other sizes or threads.
std::vector<Attempt> unfinished_attempts(Effort& effort, const Target& target, int threads);

}  // namespace tw::tuning
