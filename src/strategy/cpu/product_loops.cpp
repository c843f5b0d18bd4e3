#include "strategy/cpu/product_loops.h"

#include <algorithm>
#include <numeric>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "ir/words.h"
#include "schedule/decisions.h"
#include "strategy/accesses.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"
#include "target/multipliers.h"

namespace tw::cpu {
namespace {

/// From this many operations on, as with a sigmoid, an epilogue waits on its own latency.
constexpr std::int64_t long_epilogue = 16;

/// Whether a term of a sum of bytes is one instruction, together with its addition.
bool adds_by_itself(const Expr& term) {
  const Multiplier* multiplier = multiplier_of(term);
  return multiplier != nullptr && multiplier->accumulates && size_of(multiplier->data) == 1;
}

/// Enough steps to hide the cost of the loop, and none left over unless the tile is thin. Their
/// prefetches come in one burst, so steps that each take several lines of packed floats go in
/// pairs. So do those of open rows, whose code is repeated for each height of the tile, unless they
/// are in a slab.
std::int64_t count_unrolled(const Definition& sums, int row_axis, const Tile& tile, bool in_slab) {
  const DType type = sums.value.dtype();
  const std::int64_t depth = as_integer(sums.reduction->axes.back()->extent).value_or(1);
  const bool is_wide = is_float(type) && tile.width() * size_of(type) >= 2 * cache_line;
  const auto is_open = [&](int axis) { return !as_integer(sums.axes.end()[axis]->extent); };
  const bool in_pairs =
      is_wide || (!in_slab && !tile.is_thin && tile.rows > 1 && is_open(row_axis) && !is_open(-1));
  // Integer steps that take two instructions leave no registers to look ahead with, except in a
  // single row.
  const bool unrolls =
      is_float(type) || tile.rows == 1 || (tile.vectors <= 2 && adds_by_itself(sums.value));
  const std::int64_t steps = depth <= 4 || tile.is_thin ? std::clamp<std::int64_t>(depth, 1, 4)
                                                        : std::gcd(depth, in_pairs ? 2 : 4);
  std::vector<std::int64_t> divisors{1, 2, 3, 4, 8};
  std::erase_if(divisors, [&](std::int64_t n) { return depth % n != 0 && n != steps; });
  return decide("unrolled steps", unrolls ? steps : 1, divisors);
}

/// The loops over a stage's rows and columns, of which the second is that of axis `rank - 1`.
/// Where it has no rows, a loop of one iteration stands for them.
std::pair<Loop, Loop> rows_and_columns(Schedule& s, const Tensor& stage, int rank, int row_axis) {
  const std::vector<Loop> own = own_loops(s, stage);
  if (rank > 1) return {own[rank + row_axis], own[rank - 1]};
  const auto [column, row] = s.split(own[0], 1);
  return {row, column};
}

/// Unrolls the rows and columns of a stage that is one tile, and so many steps of its sums, inside
/// all its other loops. Gives the innermost of those.
Loop keep_in_registers(Schedule& s, const Tensor& stage, int row_axis, Loop at, const Tile& tile,
                       std::int64_t unrolled = 0) {
  s.compute_at(stage, at);
  const std::vector<Loop> own = own_loops(s, stage);
  const int rank = stage.rank() - (tile.along_depth ? 1 : 0);
  const auto [row, column] = rows_and_columns(s, stage, rank, row_axis);
  const auto [vector, lane] =
      tile.along_depth ? std::pair(column, own[rank]) : s.split(column, tile.lanes);
  std::vector<Loop> inner{tile.is_thin ? vector : row, tile.is_thin ? row : vector};
  if (unrolled > 0) {
    const auto [steps, step] = s.split(own.back(), unrolled);
    inner.insert(inner.begin(), step);
    at = steps;
  }
  for (const Loop loop : inner) s.unroll(loop);
  inner.push_back(lane);
  std::vector<Loop> order = other_loops(s, stage, inner);
  order.insert(order.end(), inner.begin(), inner.end());
  s.reorder(order);
  s.vectorize(lane);
  return at;
}

/// The inner sums of one block. One row decodes its weights, whose steps share stored elements.
void sum_blocks(Schedule& s, const ProductNest& nest, Loop block, const Tile& tile) {
  const Expr steps = definition_of(s, nest.blocks).reduction.value().axes[0]->extent;
  keep_in_registers(s, nest.blocks, nest.row_axis, block, tile,
                    std::min(typical(steps), tile.rows == 1 ? 8L : 2L));
  if (tile.rows > 1) return;
  // The words of a single row fit in registers, so each vector of columns can end before the next.
  std::vector<Loop> order = own_loops(s, nest.blocks);
  std::rotate(order.end() - 5, order.end() - 3, order.end() - 1);
  s.reorder(order);
}

/// The host applies its epilogue to each tile of sums.
Loop sum_by_tiles(Schedule& s, const ProductNest& nest, Loop tiles, Loop row, Loop column,
                  const Tile& tile) {
  const auto sum = [&](const Tensor& sums) {
    const bool has_blocks = nest.blocks.defined();
    const std::int64_t unrolled =
        has_blocks ? 1 : count_unrolled(definition_of(s, sums), nest.row_axis, tile, false);
    const Loop steps = keep_in_registers(s, sums, nest.row_axis, tiles, tile, unrolled);
    if (has_blocks) sum_blocks(s, nest, steps, tile);
    return steps;
  };
  if (tile.along_depth) {
    s.unroll(row);
    s.unroll(column);
    s.vectorize(own_loops(s, nest.host).back());
    return sum(nest.sums);
  }
  const bool is_long = count_operations(definition_of(s, nest.host).value) >= long_epilogue;
  if (nest.stack == 1 &&
      (tile.vectors == 1 || tile.is_thin || !decide("epilogue apart", is_long))) {
    s.unroll(row);
    unroll_vectors(s, column, tile.lanes);
    return sum(nest.sums);
  }
  // The sums move to the stack, which frees the registers for the epilogue's constants and for
  // the steps of several vectors side by side. Stacked rows come apart on the way back.
  const bool by_fours =
      tile.vectors % 4 == 0 && can_prove(nest.sums.shape().back() % (4 * tile.lanes) == 0);
  unroll_vectors(s, column, tile.lanes * (by_fours ? 4 : 2));
  const Tensor inner = s.cache_write(nest.sums);
  keep_in_registers(s, nest.sums, nest.row_axis, tiles, tile);
  return sum(inner);
}

}  // namespace

ProductLoops sum_by_slabs(Schedule& s, const ProductNest& nest, Loop at, const Blocking& b,
                          Span span) {
  const int rank = nest.sums.rank();
  std::vector<Loop> loops = own_loops(s, nest.sums);
  std::vector<Loop> outer(loops.begin() + rank, loops.begin() + rank + b.slab->axis + 1);
  if (b.slab->size > 1) outer.back() = s.split(outer.back(), b.slab->size).first;
  const Tensor inner = s.rfactor(s.fuse(outer));

  s.compute_at(nest.sums, at);
  const Loop slab = own_loops(s, nest.sums)[rank];
  auto [rows, column] = rows_and_columns(s, nest.sums, rank, nest.row_axis);
  loops = other_loops(s, nest.sums, {slab, rows, column});
  const auto [tiles, row] = s.split(rows, b.tile.rows, Tail::Balance);
  std::vector<Loop> order{slab};
  if (span == Span::Columns)
    std::tie(order.emplace_back(), column) = s.split(column, b.tile.width());
  if (span != Span::Panel) order.insert(order.end(), loops.begin(), loops.end());
  const Loop piece = order[span == Span::Panel ? 0 : 1];
  order.insert(order.end(), {tiles, row, column});
  s.reorder(order);
  s.unroll(row);
  unroll_vectors(s, column, b.tile.lanes);
  // The steps of a slab that is read in place are its streams.
  const std::int64_t unrolled =
      span == Span::Columns ? b.slab->steps
                            : count_unrolled(definition_of(s, inner), nest.row_axis, b.tile, true);
  return {at, piece, tiles, keep_in_registers(s, inner, nest.row_axis, tiles, b.tile, unrolled),
          slab};
}

ProductLoops schedule_product(Schedule& s, const ProductNest& nest, const Blocking& b,
                              const Expr& rows) {
  const Tile& tile = b.tile;
  // Slabs make their own tiles, and the host then goes by rows.
  std::vector<Loop> inner = nest.rows;
  std::vector<Loop> innermost;
  std::optional<Loop> in_stack;
  if (nest.stack > 1) std::tie(inner.back(), in_stack) = s.split(inner.back(), nest.stack);
  if (!b.slab) {
    const bool is_even = inner.size() == 1 && can_prove(rows % tile.rows == 0);
    std::tie(inner.back(), innermost.emplace_back()) =
        s.split(inner.back(), tile.rows, is_even ? Tail::Peel : Tail::Balance);
  }
  auto [panel, column] = s.split(nest.columns, tile.width() / nest.stack);
  if (nest.streams > 1) {
    const auto [turn, stream] = s.split(panel, nest.streams);
    s.reorder({stream, turn});
    panel = s.fuse({stream, turn});
  }
  if (in_stack) innermost.push_back(*in_stack);
  innermost.push_back(column);
  std::vector<Loop> outer = nest.batches;
  outer.push_back(panel);
  const auto reorder = [&] {
    std::vector<Loop> order = outer;
    for (const auto* loops : {&inner, &innermost})
      order.insert(order.end(), loops->begin(), loops->end());
    s.reorder(order);
  };
  reorder();
  if (!is_constant(b.blocks, 1)) {
    const auto [block, in_block] =
        split_into(s, s.fuse(inner), ceil_div(rows, tile.rows), b.blocks, b.slab ? tile.rows : 1);
    outer.insert(b.order == Order::BlocksFirst
                     ? outer.begin()
                     : outer.end() - (b.order == Order::BatchesFirst ? 1 : 0),
                 block);
    inner = {in_block};
    reorder();
  }
  if (b.whole_blocks) outer.pop_back();
  const Loop task = b.parallel ? s.fuse(outer) : outer.back();
  if (b.parallel) s.parallel(task);

  const Loop each_panel = b.whole_blocks ? panel : task;
  if (!b.slab)
    return {task, each_panel, inner.back(),
            sum_by_tiles(s, nest, inner.back(), innermost[0], column, tile)};
  unroll_vectors(s, column, tile.lanes);
  ProductLoops loops = sum_by_slabs(s, nest, each_panel, b, Span::Panel);
  loops.task = task;
  return loops;
}

ProductLoops schedule_product_at(Schedule& s, const Tensor& host, const Tensor& sums, Loop at,
                                 const Tile& tile, int row_axis) {
  s.compute_at(host, at);
  const auto [rows, columns] = rows_and_columns(s, host, host.rank(), row_axis);
  std::vector<Loop> batches = other_loops(s, host, {rows, columns});
  if (tile.along_depth) batches.pop_back();
  const Expr count = host.rank() > 1 ? host.shape().end()[row_axis] : 1;
  return schedule_product(s, {host, sums, batches, {rows}, columns, row_axis}, {tile}, count);
}

void unroll_vectors(Schedule& s, Loop column, std::int64_t lanes) {
  const auto [vector, lane] = s.split(column, lanes);
  s.unroll(vector);
  s.vectorize(lane);
}

Tensor sum_over(const Shape& shape, const Shape& depth, const Term& term, std::string name,
                const Term& where) {
  const auto sum = [&](const Indices& i) {
    Indices k;
    for (const Expr& extent : depth) k.push_back(te::reduce_axis(extent));
    return te::sum(term(i, k), k, where ? where(i, k) : true);
  };
  return te::compute(shape, sum, std::move(name));
}

Tensor compute_where(const Shape& shape, const Formula& is_needed, const Formula& element,
                     std::string name) {
  Definition definition = *te::compute(shape, element)->definition;
  definition.where = simplify(is_needed(definition.axes));
  return te::define(std::move(definition), std::move(name));
}

}  // namespace tw::cpu
