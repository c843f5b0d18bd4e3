// What the two variants of a CPU's attention share.
#pragma once

#include "strategy/attention.h"
#include "strategy/cpu/product_loops.h"

namespace tw::cpu {

/// The softmax along the last axis of some scores, short of the division.
struct Softmax {
  /// `is_needed` is the same for each run of `width` scores, and says which of them exist. `factor`
  /// gives that of a score's weight.
  Softmax(const Attention& a, const Tensor& scores, std::int64_t width, const Formula& is_needed,
          const Formula& factor);

  Tensor peak, powers, total;
  Tensor weights;  ///< The powers, with their factors.

  void schedule(Schedule& s, Loop at) const;

 private:
  std::int64_t width_;
};

/// For many queries: two products over packed keys and values. The output must have whole tiles.
AttentionVariant attend_by_tiles(const Attention& a, Shape& domain);

/// For a few queries: one pass over the keys and values, where they lie.
AttentionVariant attend_in_place(const Attention& a);

}  // namespace tw::cpu
