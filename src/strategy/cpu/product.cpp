#include "strategy/cpu/product.h"

#include <algorithm>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// With fewer, threads would wait long for the last one.
constexpr std::int64_t min_tasks = 8;

struct Stages {
  Tensor left, panels, sums, output;  ///< The first two may be undefined.
};

/// How the rows are cut into blocks, each of which meets every panel while it is in the cache.
struct Blocking {
  std::int64_t tiles;  ///< In a block.
  std::int64_t count;
  bool panels_first;  ///< Whether threads divide the weights between them, rather than the rows.
};

Blocking choose_blocks(const Product& p, const Tile& tile, DType type, const Target& target) {
  const std::int64_t tiles = ceil_div(typical(p.rows), tile.rows);
  const std::int64_t others = ceil_div(typical(p.columns), tile.width()) * typical(p.batches);
  const std::int64_t tile_bytes = tile.rows * typical(p.row_elements) * size_of(type);
  const std::int64_t weight_bytes = typical(product(p.depth) * p.columns) * size_of(type);
  // The cache also holds two panels, and what is written. Small weights stay there, so short
  // blocks cost nothing, and keep the rows in the first level.
  const std::int64_t budget =
      std::clamp<std::int64_t>(weight_bytes / 2, 16 * 1024L, target.private_cache() / 4);
  const std::int64_t fit = std::max<std::int64_t>(budget / tile_bytes, 1);
  if (!as_integer(p.rows)) return {fit, ceil_div(tiles, fit), false};
  std::int64_t count = ceil_div(tiles, fit);
  const bool panels_first = count == 1 && !p.shares_rows;
  count = std::max(count, ceil_div(min_tasks, others));
  if (count * others % 2 != 0 && count * others < 4 * min_tasks) ++count;
  return {ceil_div(tiles, count), std::min(count, tiles), panels_first};
}

Stages define_stages(Draft& draft, const Product& p, const Tile& tile, DType type) {
  Stages stages;
  const ValueId weights = draft.anchor().inputs[1];
  const auto direct = [&](const Expr& batch, const Indices& k, const Expr& column) {
    return draft.read(weights, p.weight_at(batch, k, column));
  };
  // Weights that only one tile reads are not worth packing while the model runs.
  if (draft.is_foldable(weights) || typical(p.rows) > tile.rows) {
    stages.panels = draft.packed(weights, [&](const Tensor& source) {
      return make_panels(tile, {p.batches}, p.depth, p.columns,
                         [&](const Indices& batch, const Indices& k, const Expr& column) {
                           return source(p.weight_at(batch[0], k, column));
                         });
    });
  }
  if (p.stages_left) {
    const auto element = [&](const Indices& i) { return cast(type, p.left(i[0], i[1], {i[2]})); };
    stages.left = te::compute({p.batches, p.rows, p.depth[0]}, element, "left");
  }
  const Shape domain{p.batches, p.rows, tile.padded(p.columns)};
  const auto sum = [&](const Indices& i) {
    Indices k;
    for (const Expr& extent : p.depth) k.push_back(te::reduce_axis(extent));
    const Expr left =
        p.stages_left ? stages.left(i[0], i[1], k[0]) : cast(type, p.left(i[0], i[1], k));
    const Expr right = stages.panels.defined()
                           ? read_panels(stages.panels, {i[0]}, k, i[2])
                           : select(i[2] < p.columns, cast(type, direct(i[0], k, i[2])), 0);
    return te::sum(left * right, k);
  };
  stages.sums = te::compute(domain, sum, "sums");

  const Indices i = te::axes_of(domain);
  const ValueId from = draft.anchor().outputs[0];
  const ValueId to = draft.last().outputs[0];
  const Element element{p.result_at(i[0], i[1], i[2]),
                        cast(draft.graph()[from].dtype, stages.sums(i))};
  stages.output = draft.output(to, i, draft.forward(from, element, to), i[2] < p.columns);
  return stages;
}

}  // namespace

ScheduledKernel tiled_product(Draft& draft, const Product& p) {
  const Target& target = draft.target();
  const DType type = sum_type(draft.graph()[draft.anchor().outputs[0]].dtype);
  const Tile tile = best_tile(target, type, p.rows, p.columns, p.scattered);
  const Blocking blocks = choose_blocks(p, tile, type, target);
  const Stages stages = define_stages(draft, p, tile, type);
  const Expr flops = simplify(2 * p.batches * p.rows * p.columns * product(p.depth));

  Schedule s = draft.begin({stages.output});
  const std::vector<Loop> loops = own_loops(s, stages.output);
  const Loop batch = loops[0];
  const auto [tiles, row] = s.split(loops[1], tile.rows, Tail::Balance);
  const auto [block, in_block] = s.split(tiles, blocks.tiles, Tail::Balance);
  const auto [panel, column] = s.split(loops[2], tile.width());
  const bool stages_by_block = p.stages_left && blocks.count >= min_tasks && as_integer(p.rows);
  std::vector<Loop> outer{batch, block, panel};
  if (p.shares_rows) std::swap(outer[0], outer[1]);
  if (blocks.panels_first && !stages_by_block) std::swap(outer[1], outer[2]);
  s.reorder({outer[0], outer[1], outer[2], in_block, row, column});
  if (stages_by_block) outer.pop_back();
  const Loop task = s.fuse(outer);
  if (!as_integer(flops) || repays_threads(static_cast<double>(typical(flops) / (2 * tile.lanes))))
    s.parallel(task);
  unroll_tile(s, row, column, tile);
  const Loop steps = accumulate_at(s, stages.sums, in_block, tile);

  std::vector<Tensor> whole = p.preparations;
  if (stages_by_block) {
    s.compute_at(stages.left, task);
    vectorize_stage(s, stages.left, target);
  } else if (p.stages_left) {
    whole.push_back(stages.left);
  }
  if (stages.panels.defined() && !te::is_input(stages.panels)) whole.push_back(stages.panels);
  for (const Tensor& stage : whole) schedule_nest(s, nest_of(s, stage), target);
  // One tile reads its weights in order, which the hardware follows by itself.
  if (stages.panels.defined() && is_worth_prefetching(stages.panels) &&
      typical(p.rows) > tile.rows) {
    s.prefetch(stages.panels, stages_by_block ? panel : task, steps);
  }
  return draft.finish(std::move(s), p.implementation, flops);
}

}  // namespace tw::cpu
