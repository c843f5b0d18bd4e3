// The weights of a matrix product that are known while compiling. Each plane of their encoding lies
// as [matrix, depth, column] and keeps its bits. Levels that are neighbours along the depth share a
// word of 32 bits, so a load of 16 bytes always serves four columns.
#pragma once

#include <functional>
#include <vector>

#include "strategy/draft.h"
#include "strategy/product.h"

namespace tw::gpu {

/// Products that share weights have tiles that divide this, in columns and in depth.
constexpr std::int64_t common_padding = 128;

/// The shape to pack known weights in, given the one that the draft's own tiles need. Its last two
/// axes are their columns and their depth, in either order.
Shape packed_shape(const Draft& draft, Shape own);

class KnownWeights {
 public:
  using Entry = std::function<Expr(const Expr& matrix, const Expr& k, const Expr& column)>;

  /// Whether the draft's anchor multiplies floats by such weights, or by a choice among them.
  static bool suit(const Draft& draft);

  /// They can be read up to these padded sizes, and to the end of their last chunk.
  KnownWeights(Draft& draft, const Product& p, const Expr& padded_depth, const Expr& columns);

  /// Floats that have been packed in some other way.
  KnownWeights(Entry weight, std::int64_t chunk)
      : chunk(chunk), run(chunk), planes_{std::move(weight)} {}

  /// A weight in its parts. The level is a `Float32`, from which the zero has been taken.
  Affine parts(const Expr& matrix, const Expr& k, const Expr& column) const;
  Expr operator()(const Expr& matrix, const Expr& k, const Expr& column) const;

  std::int64_t chunk;  ///< The depth whose levels a thread should load at once; a power of two.
  std::int64_t run;    ///< The depth within which the step and the offset stay. It divides that.

 private:
  std::optional<Encoded> encoded_;
  std::vector<Entry> planes_;
};

}  // namespace tw::gpu
