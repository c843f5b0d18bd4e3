// The fastest multiplier of bytes may saturate where a pair of products adds up beyond 16 bits,
// which takes two weights whose sum is beyond 128. The second of such a pair moves to an extra step
// at the end of its panel, and a table says which word of the data each step reads.
#pragma once

#include "strategy/cpu/factors.h"
#include "strategy/cpu/product.h"

namespace tw::cpu {

/// The extra steps that the worst panel needs, or nothing if bytes would not be faster.
std::optional<std::int64_t> count_extra_steps(const Draft& draft, const Product& p,
                                              const Tile& tile);

struct ExtendedPanels {
  Tensor panels;
  Tensor words;  ///< By panel and step.
};

ExtendedPanels extend_panels(Draft& draft, const Product& p, const Tile& tile,
                             const Factors& factors, std::int64_t extra_steps);

}  // namespace tw::cpu
