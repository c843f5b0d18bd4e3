#pragma once

#include <span>

#include "graph/graph.h"

namespace tw {

/// Reads a node's pattern off the tensor expressions that give `results` from `inputs`.
Pattern classify(std::span<const Tensor> inputs, std::span<const Tensor> results);

}  // namespace tw
