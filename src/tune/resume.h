// Going on from the records of earlier runs.
#pragma once

#include <optional>

#include "tune/effort.h"

namespace tw::tuning {

/// Compiles the default, and takes up what earlier runs have found. Gives the default's attempt,
/// which has no trial if one of them has measured it.
Attempt resume(Effort& effort, const Target& target);

/// An earlier run may have ended between finding a winner and measuring it again.
std::optional<Attempt> unfinished_attempt(Effort& effort, const Target& target);

}  // namespace tw::tuning
