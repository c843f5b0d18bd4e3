// The implementations of a contraction with its epilogue. Each is tensor expressions and a
// schedule.
#pragma once

#include "strategy/cpu/product.h"
#include "strategy/draft.h"

namespace tw::cpu {

/// Two matrix products with a softmax between them, a block of queries at a time.
ScheduledKernel attention(Draft& draft);

using Build = std::function<ScheduledKernel(Draft&)>;

/// Offers each implementation that suits the draft's convolution, with its estimated cycles if
/// there is a choice.
void offer_convolutions(Draft& draft, const std::function<void(std::string, Build, double)>& offer);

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
