#pragma once

#include "strategy/cpu/tile.h"

namespace tw::cpu {

/// A matrix product or a convolution, seen as `batches` products of [rows, depth] by
/// [depth, columns]. The weights are the second operand of the draft's anchor.
struct Product {
  std::string implementation;
  Expr batches, rows, columns;
  Shape depth;

  bool shares_rows = false;  ///< Whether all batches read the same rows of memory, as groups do.
  bool scattered = false;    ///< See `best_tile`.
  bool stages_left = false;  ///< Whether `left` is worth computing only once, into a buffer.
  Expr row_elements;         ///< The input that one more row needs, to size the blocks by.

  /// Unless it is staged, it must be in the form of `Factors::data`, and allow the last axis of the
  /// depth to run on to the end of a word.
  std::function<Expr(const Expr& batch, const Expr& row, const Indices& depth)> left;
  std::function<Expr(const Expr& row)> zero_point_at;
  std::function<Indices(const Expr& batch, const Indices& depth, const Expr& column)> weight_at;
  std::function<Indices(const Expr& batch, const Expr& row, const Expr& column)> result_at;

  std::vector<Tensor> preparations;  ///< Stages that `left` reads, to be computed whole.
};

/// The loops are: block of rows, panel of weights, tile of rows, depth. The epilogue is applied to
/// a tile's sums while they are in registers. A deep product has a loop over slabs in each panel.
ScheduledKernel tiled_product(Draft& draft, const Product& product);

}  // namespace tw::cpu
