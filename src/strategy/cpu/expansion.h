#pragma once

#include "strategy/cpu/implementations.h"

namespace tw::cpu {

/// The convolution before a depthwise one, which is computed for one band of rows and one panel of
/// channels at a time. Its result, the largest tensor of a mobile network, never leaves the cache.
class Expansion {
 public:
  Expansion(Draft& draft, const Convolution& depthwise);

  /// Each iteration of `task` must read one band and one panel of the result.
  void compute_at(Schedule& s, Loop task, const Target& target) const;

  Convolution first;
  Tile tile;
  Expr bands;  ///< Of the rows of the depthwise convolution's output.
  Tensor result;

 private:
  Panels panels_;
  Tensor sums_;
  std::vector<Tensor> preparations_;
};

}  // namespace tw::cpu
