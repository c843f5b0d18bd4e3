// Winograd's algorithm mixes all the pixels of a tile, so each output has the rounding error of the
// largest, and any NaN. This finds the outputs for which that matters, and convolves them directly.
#pragma once

#include "strategy/cpu/winograd_tiles.h"
#include "strategy/draft.h"

namespace tw::cpu {

/// A weight by its tap and channel, and its filter.
using Taps = std::function<Expr(const Indices& k, const Expr& filter)>;

/// Whether some weight is known to be too large to transform, or not to be a number.
bool has_huge_weights(const Value& weights);

/// What the fallback needs to know of filters that arrive with each run, with the stages that lead
/// to it. Their reductions run over the window, and then over the filters or the channels.
struct FilterProfile {
  Tensor channel_peaks, filter_peaks, negligible, summary;
};

FilterProfile profile_filters(const Convolution& conv, const Taps& taps);

class Fallback {
 public:
  /// Constant filters need no `profile`, since theirs is made while compiling.
  Fallback(Draft& draft, const Tiling& tiling, const Tensor& profile = {});

  /// For each tile, zero if it may be transformed and otherwise NaN. Added to the first point of
  /// the transformed data, this reaches `repair` through the products.
  Tensor mark(const Input& input, const Tensor& data_columns);

  /// The output `at` a tile, row, column and filter: that of `fast` if it can be trusted.
  Expr repair(const Input& input, const Taps& taps, const Tensor& products, const TileElement& fast,
              const Indices& at);

  // Each places its stages in a loop over tiles.
  void schedule_marks(Schedule& s, Loop tile, std::int64_t lanes) const;
  void schedule_repair(Schedule& s, Loop tile, std::int64_t lanes) const;

 private:
  Expr has_sparse_filters() const;
  void define_doubts(const Tensor& products, const TileElement& fast);

  Tiling tiling_;
  Tensor profile_;
  Tensor peaks_, levels_, marks_, scales_, faintest_, doubts_, direct_;
};

}  // namespace tw::cpu
