#pragma once

#include <vector>

#include "graph/op.h"

namespace tw {

/// How a pass is divided into independent loops. Vectors need runs of neighbours, but the threads
/// of a GPU would wait for each other after each run.
enum class Butterflies : std::uint8_t { InRuns, AtOnce };

Op fourier_op(Butterflies order);

std::vector<Op> fourier_ops();

}  // namespace tw
