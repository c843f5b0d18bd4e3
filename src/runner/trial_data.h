// The inputs that a trial makes up, and the check of its outputs.
#pragma once

#include <optional>
#include <string>

#include "runner/trial.h"

namespace tw::runner {

/// Floats have both signs, and weights are small, so that activations are not saturated. Integers
/// of over 16 bits are 0 or 1, since they are mostly indices.
Array make_input(const TrialInput& input);

/// Says where `actual` differs by more than another order of summing explains. Integers must be
/// equal, unless they `are_rounded` from floats; then a few may differ by one.
std::optional<std::string> find_mismatch(const Array& actual, const Array& expected,
                                         bool are_rounded);

}  // namespace tw::runner
