// The tile that every product of matrices is made of. A block copies a slab of each operand to
// shared memory, and each thread multiplies them into sums that stay in its registers.
#pragma once

#include <functional>

#include "strategy/draft.h"

namespace tw::gpu {

struct Tile {
  std::int64_t thread_rows, thread_columns;  ///< How the threads of a block are arranged.
  std::int64_t rows, columns;                ///< Of one thread's sums.
  std::int64_t depth;                        ///< Of a slab.

  std::int64_t threads() const { return thread_rows * thread_columns; }
  std::int64_t height() const { return thread_rows * rows; }
  std::int64_t width() const { return thread_columns * columns; }
};

/// The sizes of `batches` products of [rows, depth] by [depth, columns].
struct ProductSizes {
  Expr batches, rows, columns, depth;
};

/// The tile of the least estimated time. `height`, if given, is the one that it must have.
Tile best_tile(const ProductSizes& sizes, DType type, std::int64_t height = 0);

/// A matrix for each batch, and the way to read it that keeps neighbouring threads together.
struct Operand {
  std::function<Expr(const Expr& batch, const Expr& row, const Expr& column)> element;
  bool by_columns = false;  ///< Whether a column, and not a row, lies together in memory.
  std::int64_t lanes = 1;
  bool is_padded = false;  ///< Whether it holds zeros up to the end of its last slab.
};

/// An operand that reads the matrices of a value, to which `locate` maps the three indices.
Operand operand_of(Draft& draft, ValueId value,
                   const std::function<Indices(const Expr&, const Expr&, const Expr&)>& locate);

/// The stages of a product. They are padded to whole tiles, so that no loop has a tail.
class TiledProduct {
 public:
  TiledProduct(const ProductSizes& sizes, const Tile& tile, DType type, Operand left,
               Operand right);

  const Tensor& sums() const { return sums_; }

  /// Given the loops of a reader of the sums over one tile's rows and columns, arranges them and
  /// computes the sums at the loop `at` around them.
  void schedule(Schedule& s, Loop at, Loop row, Loop column) const;

 private:
  std::vector<Loop> spread(Schedule& s, Loop row, Loop column) const;
  void load_together(Schedule& s, const Tensor& slab, const Operand& operand, Loop at) const;

  Tile tile_;
  Operand left_, right_;
  Tensor left_slab_, right_slab_, sums_;
};

}  // namespace tw::gpu
