// What the kernels for tensor cores share. A block copies slabs of both factors to shared memory,
// in the multiplier's types, and each of its warps multiplies them into sums of its own.
#pragma once

#include <functional>
#include <string>

#include "strategy/draft.h"
#include "target/multipliers.h"

namespace tw::gpu {

/// The attribute of a `Float32` product that may round its operands: their type as in `Multiplier`.
constexpr const char* rounds_to = "rounds_to";

/// The threads that execute a multiplier together.
constexpr std::int64_t warp_threads = 32;

/// The multiplier for the draft's anchor, or null if it has none or may not use it.
const Multiplier* tensor_multiplier(const Draft& draft);

/// An implementation's name, with what its operands are for this multiplier.
std::string named_for(const std::string& implementation, const Multiplier& multiplier);

/// `value` cast to `type`. What was only widened from that type is taken as it was.
Expr as_operand(DType type, const Expr& value);

/// A factor: for each batch, `size` rows of data or columns of weights, of `depth` elements each.
struct Factor {
  using Element = std::function<Expr(const Expr& batch, const Expr& line, const Expr& k)>;

  /// Finds how many elements one access can move, and puts zeros beyond the sizes, unless the
  /// factor `is_padded` and so is never read there.
  Factor(Element given, Expr batches, const Expr& size, const Expr& depth, bool runs_deep,
         bool is_padded = false);

  Element element;
  Expr batches;
  bool runs_deep;  ///< Whether neighbours along the depth lie together in memory.
  std::int64_t lanes = 1;
  bool is_copied = false;  ///< Whether its elements are loaded as they are, 16 bytes at a time.
};

/// A stage that copies a factor, with the axis last along which that runs.
class TensorSlab {
 public:
  TensorSlab(const Factor& factor, const Expr& size, const Expr& depth, std::string name);

  /// An element, in the type of the sums.
  Expr operator()(const Expr& batch, const Expr& line, const Expr& k, DType type) const;

  /// Has the block's threads copy, at the loop `at`, a part of so many lines and so much depth.
  void schedule(Schedule& s, Loop at, std::int64_t threads, std::int64_t lines,
                std::int64_t depth) const;

 private:
  Tensor stage_;
  bool runs_deep_;
  std::int64_t lanes_;
};

/// Gives each warp so many `rows` and `columns` of these two loops, which are followed by no other
/// than that over a slab's depth.
void give_to_warps(Schedule& s, Loop row, Loop column, std::int64_t rows, std::int64_t columns,
                   const Multiplier& multiplier);

/// `index < extent`, in a form that is the same for all of `lanes` neighbours where it can be.
Expr is_below(const Expr& index, const Expr& extent, std::int64_t lanes);

}  // namespace tw::gpu
