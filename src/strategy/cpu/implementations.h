// The ways to compute a contraction with its epilogue. Each is tensor expressions and a schedule.
#pragma once

#include "strategy/cpu/product.h"
#include "strategy/draft.h"

namespace tw::cpu {

/// Two matrix products with a softmax between them, a block of queries at a time.
ScheduledKernel attention(Draft& draft);

/// An algorithm that suits a convolution.
struct Method {
  std::string name;
  std::function<ScheduledKernel(Draft&)> build;
  double cycles = 0;  ///< Estimated, if there is a choice.
};

/// Direct convolution, and those below. A draft with two anchors is an expansion and the depthwise
/// convolution of its result.
std::vector<Method> convolution_methods(Draft& draft);

/// Direct convolution. The result refers to both arguments.
std::pair<Product, Rows> direct_product(Draft& draft, const Convolution& conv,
                                        const Factors& factors);

/// For one channel in each group.
ScheduledKernel depthwise(Draft& draft, const Convolution& conv);

/// Whether the result of `first` is too large for the cache, and cheap enough to be computed a band
/// at a time, with overlaps, by the depthwise convolution that reads it.
bool is_expansion(const Convolution& first, const Convolution& second, const Target& target);

/// The estimated cycles of Winograd's algorithm, by the sides of the output tiles that suit the
/// convolution. If there are any, the entry for 0 is that of direct convolution.
std::map<int, double> winograd_cycles(Draft& draft, const Convolution& conv);
ScheduledKernel winograd(Draft& draft, const Convolution& conv, int tile);

}  // namespace tw::cpu
