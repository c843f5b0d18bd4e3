// How a product is cut to fit the registers, the caches and the threads.
#pragma once

#include "strategy/cpu/tile.h"
#include "strategy/product.h"

namespace tw::cpu {

/// What the cost of a blocking depends on, apart from the product's sizes.
struct Traffic {
  Expr row_elements;           ///< The input that one more row needs.
  bool scattered = false;      ///< See `best_tile`.
  bool shares_rows = false;    ///< Whether all batches read the same rows of memory, as groups do.
  bool stages_rows = false;    ///< Whether rows are worth computing only once, into a buffer.
  bool packs_weights = false;  ///< Whether panels are packed while the model runs.

  /// If they are, from weights so large that the next ones are fetched meanwhile: the steps that a
  /// slab should have. Otherwise 0.
  std::int64_t fetched_steps = 0;
};

/// A product too deep for a panel to stay in the cache is summed one slab at a time. A slab spans
/// `size` points of one axis of the depth, and all of the axes after it.
struct Slab {
  int axis;
  std::int64_t size;
  std::int64_t steps;  ///< Of the reduction, over all those axes.
};

/// What threads divide between them, since each takes a run of neighbouring tasks.
enum class Order : std::uint8_t { PanelsFirst, BatchesFirst, BlocksFirst };

/// Each block of rows meets every panel while it is in the cache. A task is one such meeting.
struct Blocking {
  Tile tile;
  std::optional<Slab> slab;
  Expr blocks = 1;  ///< A formula of the open sizes and the number of threads.
  bool parallel = false;
  Order order = Order::PanelsFirst;
  bool whole_blocks = false;  ///< Whether a task takes all panels, and so stages its own rows.
  bool own_panels = false;    ///< Whether a task packs its own panel.
};

/// For `Traffic::fetched_steps`. The weights are `wide` if they lie as [depth, columns].
std::int64_t count_fetched_steps(const Target& target, const Product& p, bool wide);

/// The tile and the slabs, for sums of `type`. The depth of `p` counts steps.
Blocking choose_tile(const Target& target, const Product& p, const Traffic& traffic, DType type);

/// Adds the blocks and the threads, for operands of `type`.
Blocking choose_blocks(const Target& target, const Product& p, const Traffic& traffic, DType type,
                       Blocking b);

/// What a task takes that prepares all the operands of its own results.
struct PackedBlock {
  std::int64_t rows;
  std::int64_t panels;  ///< 0 for all.
};

/// Each copy of large weights is used often enough by so many rows.
constexpr std::int64_t packed_block_rows = 256;

/// `row_bytes` counts what one more row reads and writes.
PackedBlock choose_packed_block(const Target& target, const Blocking& b, std::int64_t row_bytes);

/// The slabs of such a task. The depth may be open, and its last slab shorter.
Slab choose_packed_slab(const Target& target, const Shape& depth, std::int64_t step_bytes);

/// For `Tile::streams`. Short panels are dealt out, so that each of those that one row reads side
/// by side runs on into the next.
std::int64_t count_streams(const Product& p, const Tile& tile, std::int64_t weight_bits);

/// For one row: a tile across several panels, whose streams come from memory side by side.
Tile across_panels(const Target& target, const Tile& tile);

/// For one row: whether tiles of this width leave half of the threads or more without a task. It is
/// false where they are enough for a large machine.
Expr leaves_threads_idle(const Product& p, const Tile& tile);

}  // namespace tw::cpu
