// The tile that every product of matrices is made of. A block copies a slab of each operand to
// shared memory, and each thread multiplies them into sums that stay in its registers.
#pragma once

#include <array>
#include <functional>

#include "strategy/draft.h"
#include "strategy/product.h"

namespace tw::gpu {

struct Tile {
  std::int64_t thread_rows, thread_columns;  ///< How the threads of a block are arranged.
  std::int64_t rows, columns;                ///< Of one thread's sums.
  std::int64_t depth;                        ///< Of a slab.

  std::int64_t threads() const { return thread_rows * thread_columns; }
  std::int64_t height() const { return thread_rows * rows; }
  std::int64_t width() const { return thread_columns * columns; }
};

/// Whether there are rows and columns enough for the reuse to repay shared memory.
bool fills_tiles(const Product& sizes);

/// The tile of the least estimated time. `height`, if given, is the one that it must have.
Tile best_tile(const Gpu& gpu, const Product& sizes, DType type, std::int64_t height = 0);

/// A stage that copies an operand, and the way to load it that keeps neighbouring threads together.
struct Slab {
  Tensor stage;
  bool by_columns = false;  ///< Whether a column, and not a row, lies together in memory.
  std::int64_t lanes = 1;
};

/// Given the loops of a reader of `sums` over one tile's rows and columns, arranges them, and
/// computes the sums at the loop `at` around them. In each stage the matrix is the last two axes.
void schedule_tile(Schedule& s, const Tile& tile, const Tensor& sums,
                   const std::array<Slab, 2>& slabs, Loop at, Loop row, Loop column);

/// Gives each tile of a stage's matrices a block. Returns its loop, and those within the tile.
std::array<Loop, 3> spread_tiles(Schedule& s, const Tensor& stage, std::int64_t height,
                                 std::int64_t width);

/// A matrix for each batch.
struct Operand {
  std::function<Expr(const Expr& batch, const Expr& row, const Expr& column)> element;
  bool by_columns = false;  ///< This and `lanes` are as in `Slab`.
  std::int64_t lanes = 1;
  bool is_padded = false;  ///< Whether it holds zeros up to the end of its last slab.
};

/// An operand that reads the matrices of a value, to which `locate` maps the three indices.
Operand operand_of(Draft& draft, ValueId value,
                   const std::function<Indices(const Expr&, const Expr&, const Expr&)>& locate);

/// The stages of a product. They are padded to whole tiles, so that no loop has a tail.
class TiledProduct {
 public:
  TiledProduct(const Product& sizes, const Tile& tile, DType type, const Operand& left,
               const Operand& right);

  const Tensor& sums() const { return sums_; }

  void schedule(Schedule& s, Loop at, Loop row, Loop column) const {
    schedule_tile(s, tile_, sums_, slabs_, at, row, column);
  }

 private:
  Tile tile_;
  std::array<Slab, 2> slabs_;
  Tensor sums_;
};

}  // namespace tw::gpu
