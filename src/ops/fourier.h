#pragma once

#include <vector>

#include "graph/op.h"

namespace tw {

std::vector<Op> fourier_ops();

}  // namespace tw
