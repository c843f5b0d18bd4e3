// The loops of every product on a CPU: block of rows, panel of weights, tile of rows, depth.
#pragma once

#include "strategy/cpu/blocking.h"

namespace tw::cpu {

/// A product among the stages of a schedule. `host` takes each of the `sums` where it lies, so it
/// can while they are in registers. The last axis of both is the columns.
struct ProductNest {
  Tensor host, sums;
  std::vector<Loop> batches;  ///< Loops of the host along which the weights change.
  std::vector<Loop> rows;     ///< Its others. Tiles run along the last of them.
  Loop columns;
  int row_axis = -2;         ///< Of the tiles' rows, where that of the columns is -1.
  int stack = 1;             ///< The host's rows that share one of the sums; see `Factors::stack`.
  Tensor blocks;             ///< If given, each term of the sums takes one of these inner sums.
  std::int64_t streams = 1;  ///< The panels were dealt to so many, and are taken as they lie.
};

struct ProductLoops {
  Loop task;
  Loop piece;  ///< Each iteration meets the next weights in memory: a panel, or a slab of one.
  Loop tiles;
  Loop steps;  ///< The innermost one over the depth that is not unrolled.
  Loop slab;   ///< If there are slabs.
};

/// `rows` counts those of the product, if the nest runs over all of them.
ProductLoops schedule_product(Schedule& s, const ProductNest& nest, const Blocking& b,
                              const Expr& rows = 1);

/// The same for a host whose loops are still those of its axes. An iteration of `at` computes it.
ProductLoops schedule_product_at(Schedule& s, const Tensor& host, const Tensor& sums, Loop at,
                                 const Tile& tile, int row_axis = -2);

/// The columns that each slab meets.
enum class Span : std::uint8_t {
  Panel,
  Panels,   ///< The first axis of the sums counts them.
  Columns,  ///< They are yet to be cut into panels.
};

/// The sums that an iteration of `at` reads wait in scratch memory. Each tile sums a slab in
/// registers, and adds that.
ProductLoops sum_by_slabs(Schedule& s, const ProductNest& nest, Loop at, const Blocking& b,
                          Span span);

void unroll_vectors(Schedule& s, Loop column, std::int64_t lanes);

using Term = std::function<Expr(const Indices& at, const Indices& k)>;

/// A stage that sums `term` over a `depth`, or over those of its points `where` a condition holds.
Tensor sum_over(const Shape& shape, const Shape& depth, const Term& term, std::string name,
                const Term& where = {});

using Formula = std::function<Expr(const Indices&)>;

/// A stage that is computed only at the points where `is_needed`.
Tensor compute_where(const Shape& shape, const Formula& is_needed, const Formula& element,
                     std::string name);

}  // namespace tw::cpu
