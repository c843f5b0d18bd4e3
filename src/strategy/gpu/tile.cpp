#include "strategy/gpu/tile.h"

#include <algorithm>
#include <cmath>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "schedule/decisions.h"
#include "strategy/estimate.h"
#include "strategy/gpu/loops.h"
#include "te/definition.h"

namespace tw::gpu {
namespace {

/// A slab's row of 16 floats is two whole sectors of global memory. Two such slabs of the largest
/// tile take 19 KB of shared memory.
constexpr std::int64_t max_slab_bytes = 64;
constexpr std::int64_t max_side = 128;

// What an element costs to load, in multiply-adds.
constexpr std::int64_t shared_load_cost = 2;
constexpr double global_load_cost = 8;

/// A multiprocessor runs `block_threads` at full speed, and fewer finish no sooner.
double estimate_time(const Gpu& gpu, const Product& sizes, const Tile& tile) {
  const double step = static_cast<double>(tile.rows * tile.columns +
                                          shared_load_cost * (tile.rows + tile.columns)) +
                      global_load_cost * static_cast<double>(tile.height() + tile.width()) /
                          static_cast<double>(tile.threads());
  double blocks = static_cast<double>(typical(sizes.batches));
  blocks *= static_cast<double>(ceil_div(typical(sizes.rows), tile.height()));
  blocks *= static_cast<double>(ceil_div(typical(sizes.columns), tile.width()));
  const double busiest = std::ceil(blocks / static_cast<double>(gpu.multiprocessors)) *
                         static_cast<double>(tile.threads());
  return step * std::max(busiest / block_threads, 1.0);
}

Slab define_slab(const Operand& operand, const Expr& batches, const Shape& sizes,
                 const Shape& padded, DType type, std::string name) {
  const auto element = [&](const Indices& i) {
    const Expr value = cast(type, operand.element(i[0], i[1], i[2]));
    if (operand.is_padded) return value;
    return select(is_below(i[1], sizes[0]) & is_below(i[2], sizes[1]), value, 0);
  };
  return {te::compute({batches, padded[0], padded[1]}, element, std::move(name)),
          operand.by_columns, operand.lanes};
}

/// Neighbouring threads have neighbouring rows, and neighbouring vectors of columns. So they store
/// together, and read different banks of shared memory. Gives the threads' loops, then a thread's.
std::vector<Loop> spread(Schedule& s, const Tile& tile, Loop row, Loop column) {
  const auto [own_row, thread_row] = s.split(row, tile.thread_rows);
  const auto [vector, lane] = s.split(column, vector_lanes);
  const auto [own_vector, thread_column] = s.split(vector, tile.thread_columns);
  const std::vector<Loop> order{thread_row, thread_column, own_row, own_vector, lane};
  s.reorder(order);
  s.bind(thread_row, GpuAxis::ThreadY);
  s.bind(thread_column, GpuAxis::ThreadX);
  s.unroll(own_row);
  s.unroll(own_vector);
  s.vectorize(lane);
  return order;
}

void load_together(Schedule& s, const Slab& slab, std::int64_t threads, Loop at) {
  const std::vector<Loop> loops = s.get_loops(slab.stage);
  s.compute_at(slab.stage, at);
  std::vector<Loop> order(loops.end() - 2, loops.end());
  if (slab.by_columns) std::swap(order[0], order[1]);
  s.reorder(order);
  s.unroll(spread_over_threads(s, order, threads, GpuAxis::ThreadX, slab.lanes));
}

}  // namespace

bool fills_tiles(const Product& sizes) {
  return std::min(typical(sizes.rows), typical(sizes.columns)) >= vector_lanes;
}

Tile best_tile(const Gpu& gpu, const Product& sizes, DType type, std::int64_t height) {
  std::int64_t depth = max_slab_bytes / std::max(size_of(type), 4);
  while (depth > vector_lanes && as_integer(sizes.steps()).value_or(depth) <= depth / 2) depth /= 2;
  std::vector<Tile> tiles;
  for (const std::int64_t thread_columns : {16, 8, 4}) {
    for (const std::int64_t thread_rows : {8, 16, 32}) {
      for (const std::int64_t columns : {4, 8}) {
        for (const std::int64_t rows : {1, 2, 4, 8}) {
          tiles.push_back({thread_rows, thread_columns, rows, columns, depth});
        }
      }
    }
  }
  // The sums of a thread take a quarter of its registers, and its operands as much again.
  std::erase_if(tiles, [&](const Tile& tile) {
    return tile.threads() < 2 * gpu.warp || tile.threads() > block_threads ||
           tile.height() > max_side ||
           tile.rows * tile.columns * std::max(size_of(type), 4) > gpu.register_bytes / 4 ||
           (height != 0 && (tile.height() != height || tile.columns > vector_lanes));
  });
  const auto fastest = [&] {
    return std::ranges::min(tiles, {},
                            [&](const Tile& tile) { return estimate_time(gpu, sizes, tile); });
  };
  // Each decision narrows the tiles that the next one has to choose from.
  for (const auto& [name, field] : {std::pair{"tile rows", &Tile::rows},
                                    {"tile columns", &Tile::columns},
                                    {"thread rows", &Tile::thread_rows},
                                    {"thread columns", &Tile::thread_columns}}) {
    std::vector<std::int64_t> options;
    options.reserve(tiles.size());
    for (const Tile& tile : tiles) options.push_back(tile.*field);
    const std::int64_t chosen = decide(name, fastest().*field, options);
    std::erase_if(tiles, [&, field = field](const Tile& tile) { return tile.*field != chosen; });
  }
  Tile best = fastest();
  // A block waits for global memory once a slab, so a small tile takes deeper ones.
  while (height == 0 && 2 * best.depth * (best.height() + best.width()) <= depth * 2 * max_side &&
         can_prove(sizes.steps() % (2 * best.depth) == 0)) {
    best.depth *= 2;
  }
  if (height == 0)
    best.depth =
        decide("slab depth", best.depth, {std::max(best.depth / 2, vector_lanes), 2 * best.depth});
  return best;
}

Operand operand_of(Draft& draft, ValueId value,
                   const std::function<Indices(const Expr&, const Expr&, const Expr&)>& locate) {
  const Shape& shape = draft.graph()[value].shape;
  const Indices axes = te::axes_of(shape);
  const Expr sample = draft.read(value, axes);
  const bool by_columns = !runs_along(sample, axes.back()) && runs_along(sample, axes.end()[-2]);
  return {[&draft, value, locate](const Expr& batch, const Expr& row, const Expr& column) {
            return draft.read(value, locate(batch, row, column));
          },
          by_columns, lanes_in(shape.end()[by_columns ? -2 : -1])};
}

void schedule_tile(Schedule& s, const Tile& tile, const Tensor& sums,
                   const std::array<Slab, 2>& slabs, Loop at, Loop row, Loop column) {
  spread(s, tile, row, column);
  const std::vector<Loop> loops = s.get_loops(sums);
  s.compute_at(sums, at);
  // Four steps at a time, so that a thread reads the left slab by vectors too.
  const auto [slab, in_slab] = s.split(loops.back(), tile.depth);
  const auto [steps, step] = s.split(in_slab, vector_lanes);
  s.reorder({slab, steps, step, loops.end()[-3], loops.end()[-2]});
  std::vector<Loop> order = spread(s, tile, loops.end()[-3], loops.end()[-2]);
  order.insert(order.begin() + 2, {steps, step});
  s.reorder(order);
  s.unroll(step);
  for (const Slab& operand : slabs) load_together(s, operand, tile.threads(), slab);
}

std::array<Loop, 3> spread_tiles(Schedule& s, const Tensor& stage, std::int64_t height,
                                 std::int64_t width) {
  std::vector<Loop> loops = s.get_loops(stage);
  const auto [rows, columns, row, column] = s.tile(loops.end()[-2], loops.back(), height, width);
  loops.end()[-2] = rows;
  loops.back() = columns;
  const Loop block = s.fuse(loops);
  s.bind(block, GpuAxis::BlockX);
  return {block, row, column};
}

TiledProduct::TiledProduct(const Product& sizes, const Tile& tile, DType type, const Operand& left,
                           const Operand& right)
    : tile_(tile) {
  const Expr rows = rounded_up(sizes.rows, tile.height());
  const Expr columns = rounded_up(sizes.columns, tile.width());
  const Expr depth = rounded_up(sizes.steps(), tile.depth);
  slabs_ = {
      define_slab(left, sizes.batches, {sizes.rows, sizes.steps()}, {rows, depth}, type, "left"),
      define_slab(right, sizes.batches, {sizes.steps(), sizes.columns}, {depth, columns}, type,
                  "right")};
  const auto sum = [&](const Indices& i) {
    const Expr k = te::reduce_axis(depth);
    return te::sum(slabs_[0].stage(i[0], i[1], k) * slabs_[1].stage(i[0], k, i[2]), {k});
  };
  sums_ = te::compute({sizes.batches, rows, columns}, sum, "sums");
}

}  // namespace tw::gpu
