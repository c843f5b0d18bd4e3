// The implementations for tensor cores. The draft's anchor says by `rounds_to` whether it may
// round.
#pragma once

#include <optional>

#include "strategy/gpu/tensor_tile.h"
#include "strategy/product.h"

namespace tw::gpu {

/// Whether the node is a product that is large enough for them.
bool suits_tensor_cores(const Graph& graph, const Node& node);

/// `data_runs_deep` is as in `Factor`. Gives nothing where tensor cores are not to be used.
std::optional<ScheduledKernel> tensor_product(Draft& draft, const Product& p, bool data_runs_deep,
                                              const std::string& implementation);

}  // namespace tw::gpu
