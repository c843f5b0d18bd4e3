#pragma once

#include <set>

#include "schedule/state.h"
#include "target/target.h"

namespace tw::cpu {

/// Gives a register tile to each reduction that has the form of a matrix product: of its loads,
/// some vary along the rows and some along the columns, but none along both. Returns the stages
/// that are then scheduled.
std::set<TensorId> schedule_contractions(Schedule& s, const Target& target);

}  // namespace tw::cpu
