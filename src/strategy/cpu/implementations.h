// The implementations of a contraction with its epilogue. Each is tensor expressions and a
// schedule.
#pragma once

#include "strategy/cpu/product.h"
#include "strategy/draft.h"

namespace tw::cpu {

/// The side that an open image is taken to have. What suits it loses little on larger ones.
constexpr std::int64_t small_side = 28;

/// For `dot_product_attention`, with one variant for many queries and one for a few.
ScheduledKernel attention(Draft& draft);

/// Whether the draft's matrix product may round its rows, and gains by multiplying integers.
bool multiplies_blocks(const Draft& draft);
ScheduledKernel block_product(Draft& draft);

using Build = std::function<ScheduledKernel(Draft&)>;

/// Offers each implementation that suits the draft's convolution, with its estimated cost if
/// there is a choice.
void offer_convolutions(Draft& draft, const std::function<void(std::string, Build, double)>& offer);

/// Whether neighbouring pixels are adjacent in memory, as in a model's own NCHW input.
bool is_planar(Draft& draft, const Convolution& conv);

/// A stage that holds the input, with its channels last.
Tensor stage_input(Draft& draft, const Convolution& conv);

/// The share of its terms that direct convolution computes. It skips padding where there is much.
double share_computed(const Convolution& conv);

/// Direct convolution. The result refers to both arguments.
std::pair<Product, Rows> direct_product(Draft& draft, const Convolution& conv,
                                        const Factors& factors);

/// For one channel in each group.
ScheduledKernel depthwise(Draft& draft, const Convolution& conv);

/// For too few filters to fill a vector, if the channels fill some.
bool has_few_filters(Draft& draft, const Convolution& conv);
ScheduledKernel few_filters(Draft& draft, const Convolution& conv);

/// Whether the result of `first` is too large for the cache, and cheap enough to be computed a band
/// at a time, with overlaps, by the depthwise convolution that reads it.
bool is_expansion(const Convolution& first, const Convolution& second, const Target& target);

struct Offer {
  std::string name;
  Build build;
  double cost;  ///< The estimated time, as a share of direct convolution's.
};

/// The sizes of Winograd's algorithm that suit the convolution.
std::vector<Offer> winograd_offers(Draft& draft, const Convolution& conv);

}  // namespace tw::cpu
