// A builder's promise that its runs do not meet cannot be proved, but can often be disproved.
#pragma once

#include "te/definition.h"

namespace tw::te {

/// Throws `InvalidModel` if two runs of a stage's statements certainly touch an element that one of
/// them writes.
void expect_independent_runs(const Tensor& stage);

}  // namespace tw::te
