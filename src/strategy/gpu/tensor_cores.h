// The implementations for tensor cores. The draft's anchor says by `rounds_to` whether it may
// round.
#pragma once

#include <optional>

#include "strategy/attention.h"
#include "strategy/gpu/tensor_tile.h"
#include "strategy/product.h"

namespace tw::gpu {

/// Whether a node of either kind has sizes that they serve.
bool product_suits_tensor_cores(const Graph& graph, const Node& node);
bool attention_suits_tensor_cores(const Graph& graph, const Node& node);

/// `data_runs_deep` is as in `Factor`. Gives nothing where tensor cores are not to be used.
std::optional<ScheduledKernel> tensor_product(Draft& draft, const Product& p, bool data_runs_deep,
                                              const std::string& implementation);

/// `few` serves the runs that have few queries.
std::optional<ScheduledKernel> tensor_attention(Draft& draft,
                                                AttentionVariant (*few)(const Attention&));

}  // namespace tw::gpu
