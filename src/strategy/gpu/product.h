// What matrix products and convolutions share. The draft's anchor takes data, weights, and if it is
// quantized the data's zero point.
#pragma once

#include <optional>

#include "strategy/gpu/tile.h"

namespace tw::gpu {

/// The epilogue is applied while the sums are in registers. Gives nothing if the result has too few
/// rows or columns to fill a tile.
std::optional<ScheduledKernel> tiled_product(Draft& draft, const Product& p, const Operand& left,
                                             std::string implementation);

DType sum_type(const Draft& draft);

/// An element of the data as a factor. `position` is its image, or its row of a matrix.
Expr read_data(Draft& draft, const Indices& at, const Expr& position);

}  // namespace tw::gpu
