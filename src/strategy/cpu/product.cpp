#include "strategy/cpu/product.h"

#include <algorithm>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "ops/lists.h"
#include "schedule/decisions.h"
#include "strategy/cpu/factors.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/slabs.h"
#include "strategy/cpu/small_bytes.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// The operations that could be done while a vector of weights comes from the second-level cache.
/// From memory it is more, but a small model's weights never go there.
constexpr double weight_operations = 3;

struct Stages {
  Tensor left, panels, weight_sums;  ///< These may be undefined.
  Tensor sums, output;
};

/// How the rows are cut into blocks, each of which meets every panel while it is in the cache.
struct Blocking {
  std::int64_t tiles;  ///< In a block.
  std::int64_t count;  ///< The least, if the number of rows is open.
  bool panels_first;   ///< Whether threads divide the weights between them, rather than the rows.
};

Blocking choose_blocks(const Product& p, const Tile& tile, DType type, const Target& target,
                       bool by_slabs) {
  const std::int64_t tiles = ceil_div(typical(p.rows), tile.rows);
  const std::int64_t others = ceil_div(typical(p.columns), tile.width()) * typical(p.batches);
  const std::int64_t tile_bytes = tile.rows * typical(p.row_elements) * size_of(type);
  const std::int64_t weight_bytes = typical(product(p.depth) * p.columns) * size_of(type);
  // The cache also holds two panels, and what is written. Small weights stay there, so short
  // blocks cost nothing, and keep the rows in the first level.
  const std::int64_t cache = target.private_cache();
  const std::int64_t budget =
      weight_bytes > cache
          ? std::clamp(streaming_rows * tile_bytes / tile.rows, cache / 4, cache / 2)
          : std::clamp<std::int64_t>(weight_bytes / 2, 16 * 1024L, cache / 4);
  // Slabs of weights stay in the cache even if the rows have to stream past them.
  const std::int64_t fit =
      std::max<std::int64_t>(budget / tile_bytes, by_slabs ? streaming_rows / tile.rows : 1);
  if (!as_integer(p.rows)) {
    // Where only the batch is open, one image must give the threads enough tasks.
    const std::int64_t least = ceil_div(smallest(p.rows), tile.rows);
    const bool is_short = least >= min_tasks && others < min_tasks;
    const std::int64_t size = decide_size(
        "tiles in a block",
        is_short ? std::min(fit, ceil_div(least, ceil_div(min_tasks, others))) : fit, tiles);
    return {size, ceil_div(least, size), false};
  }
  // With blocks, every thread reads all the weights. Where those outweigh the rows, it is better
  // that the rows fill the cache, as long as a panel fits beside them.
  const std::int64_t row_bytes = typical(p.rows * p.row_elements) * size_of(type);
  const std::int64_t panel_bytes = typical(product(p.depth)) * tile.width() * size_of(type);
  const bool stay_whole = weight_bytes > row_bytes && row_bytes + panel_bytes <= cache;
  std::int64_t count = stay_whole ? 1 : ceil_div(tiles, fit);
  const bool panels_first = count == 1 && !p.shares_rows;
  count = std::max(count, ceil_div(min_tasks, others));
  if (is_lopsided(count * others)) ++count;
  count = decide_size("blocks", std::min(count, tiles), tiles);
  return {ceil_div(tiles, count), count,
          count > 1 ? decide("panels first", panels_first) : panels_first};
}

/// In operations on vectors. With few rows, most of the time goes to waiting for the weights.
double count_work(const Product& p, const Tile& tile, std::int64_t parts) {
  const auto weights = static_cast<double>(typical(p.batches * p.columns * product(p.depth)));
  const double each =
      static_cast<double>(typical(p.rows)) + weight_operations / static_cast<double>(parts);
  return weights * each / static_cast<double>(tile.lanes);
}

Indices reduce_axes(const Shape& extents) {
  Indices axes;
  for (const Expr& extent : extents) axes.push_back(te::reduce_axis(extent));
  return axes;
}

Tensor sum_weights(const Product& p, const Tensor& weights) {
  const auto sum = [&](const Indices& i) {
    const Indices k = reduce_axes(p.depth);
    return te::sum(cast(DType::Int32, weights(p.weight_at(i[0], k, i[1]))), k);
  };
  return te::compute({p.batches, p.columns}, sum, "weight_sums");
}

Stages define_stages(Draft& draft, const Product& p, const Tile& tile, const Factors& f,
                     std::int64_t extra_steps) {
  Stages stages;
  const ValueId weights = draft.anchor().inputs[1];
  const int last = static_cast<int>(p.depth.size()) - 1;
  const Shape steps = replaced(p.depth, last, simplify(ceil_div(p.depth[last], f.parts)));
  const auto depth_at = [&](const Indices& k, int part) {
    return f.parts == 1 ? k : replaced(k, last, k[last] * f.parts + part);
  };
  const auto or_zero = [&](const Expr& k, const Expr& value) {
    return can_prove(p.depth[last] % f.parts == 0) ? value : select(k < p.depth[last], value, 0);
  };
  Tensor words;
  if (extra_steps > 0) {
    const ExtendedPanels extended = extend_panels(draft, p, tile, f, extra_steps);
    std::tie(stages.panels, words) = std::pair(extended.panels, extended.words);
  } else if (draft.is_foldable(weights) || typical(p.rows) > tile.rows || f.is_quantized()) {
    // Weights that only one tile reads are not worth packing while the model runs.
    stages.panels = draft.packed(weights, [&](const Tensor& source) {
      return make_panels(tile, {p.batches}, steps, p.columns,
                         [&](const Indices& batch, const Indices& step, const Expr& column) {
                           return f.weights([&](int part) {
                             const Indices k = depth_at(step, part);
                             return or_zero(k[last], source(p.weight_at(batch[0], k, column)));
                           });
                         });
    });
  }
  if (p.stages_left) {
    const auto element = [&](const Indices& i) {
      return or_zero(i[2], f.data(p.left(i[0], i[1], {i[2]}), p.zero_point_at(i[1])));
    };
    stages.left = te::compute({p.batches, p.rows, simplify(steps[0] * f.parts)}, element, "left");
  }
  const Shape domain{p.batches, p.rows, tile.padded(p.columns)};
  const auto sum = [&](const Indices& i) {
    const Indices k = reduce_axes(replaced(steps, last, steps[last] + extra_steps));
    const auto left = [&](int part) {
      const Indices at =
          depth_at(words.defined() ? Indices{words(i[2] / tile.width(), k[0])} : k, part);
      return p.stages_left ? stages.left(i[0], i[1], at[0]) : p.left(i[0], i[1], at);
    };
    const Expr right =
        stages.panels.defined()
            ? read_panels(stages.panels, {i[0]}, k, i[2])
            : select(i[2] < p.columns,
                     cast(f.sum_type, draft.read(weights, p.weight_at(i[0], k, i[2]))), 0);
    return te::sum(f.multiply(left, right), k);
  };
  stages.sums = te::compute(domain, sum, "sums");

  const Indices i = te::axes_of(domain);
  Expr total = stages.sums(i);
  if (const Expr zero = f.padding(p.zero_point_at(i[1])); !is_constant(zero, 0)) {
    stages.weight_sums =
        draft.packed(weights, [&](const Tensor& source) { return sum_weights(p, source); });
    total = total - cast(f.sum_type, zero) * stages.weight_sums(i[0], i[2]);
  }
  const ValueId from = draft.anchor().outputs[0];
  const ValueId to = draft.last().outputs[0];
  const Element element{p.result_at(i[0], i[1], i[2]), cast(draft.graph()[from].dtype, total)};
  stages.output = draft.output(to, i, draft.forward(from, element, to), i[2] < p.columns);
  return stages;
}

struct RowLoops {
  Loop block;
  std::vector<Loop> in_block;  ///< Over tiles and their rows, or only rows if slabs make the tiles.
};

RowLoops split_rows(Schedule& s, Loop rows, const Product& p, const Tile& tile,
                    const Blocking& blocks, bool by_slabs) {
  if (by_slabs) {
    const auto [block, row] = s.split(rows, blocks.tiles * tile.rows, Tail::Balance);
    return {block, {row}};
  }
  const bool is_even = can_prove(p.rows % tile.rows == 0);
  const auto [tiles, row] = s.split(rows, tile.rows, is_even ? Tail::Peel : Tail::Balance);
  const auto [block, in_block] = s.split(tiles, blocks.tiles, Tail::Balance);
  return {block, {in_block, row}};
}

}  // namespace

ScheduledKernel tiled_product(Draft& draft, const Product& p) {
  const Target& target = draft.target();
  Factors factors(draft, draft.anchor());
  const std::optional<Slab> slab =
      choose_slab(target, factors.sum_type, p.rows, p.columns, p.depth);
  const std::int64_t depth = typical(product(p.depth)) / factors.parts;
  const Tile tile =
      best_tile(target, factors.sum_type, p.rows, p.columns,
                p.scattered || shares_cache_sets(target.machine, depth * size_of(factors.sum_type)),
                slab ? slab->steps : depth);
  const auto extra_steps = factors.is_in_pairs() ? count_extra_steps(draft, p, tile) : std::nullopt;
  if (extra_steps) factors.use_small_bytes();
  const Blocking blocks = choose_blocks(p, tile, factors.data_type, target, slab.has_value());
  const Stages stages = define_stages(draft, p, tile, factors, extra_steps.value_or(0));
  const Expr flops = simplify(2 * p.batches * p.rows * p.columns * product(p.depth));

  Schedule s = draft.begin({stages.output});
  const std::vector<Loop> loops = own_loops(s, stages.output);
  const Loop batch = loops[0];
  const auto [block, in_block] = split_rows(s, loops[1], p, tile, blocks, slab.has_value());
  const auto [panel, column] = s.split(loops[2], tile.width());
  const bool stages_by_block = p.stages_left && decide("stage by block", blocks.count >= min_tasks);
  std::vector<Loop> outer{batch, block, panel};
  if (p.shares_rows) std::swap(outer[0], outer[1]);
  if (blocks.panels_first && !stages_by_block) std::swap(outer[1], outer[2]);
  std::vector<Loop> order = outer;
  order.insert(order.end(), in_block.begin(), in_block.end());
  order.push_back(column);
  s.reorder(order);
  if (stages_by_block) outer.pop_back();
  const Loop task = s.fuse(outer);
  if (!as_integer(flops) || repays_threads(count_work(p, tile, factors.parts))) s.parallel(task);
  const Loop each_panel = stages_by_block ? panel : task;
  const WeightLoops reads =
      slab ? schedule_slabs(s, column, stages.sums, each_panel, tile, *slab)
           : WeightLoops{each_panel, schedule_tile(s, stages.output, in_block.back(), column,
                                                   stages.sums, in_block.front(), tile)};

  std::vector<Tensor> whole = p.preparations;
  if (stages_by_block) {
    s.compute_at(stages.left, task);
    vectorize_stage(s, stages.left, target);
  } else if (p.stages_left) {
    whole.push_back(stages.left);
  }
  for (const Tensor& stage : {stages.panels, stages.weight_sums}) {
    if (stage.defined() && !te::is_input(stage)) whole.push_back(stage);
  }
  for (const Tensor& stage : whole) schedule_nest(s, nest_of(s, stage), target);
  // One tile reads its weights in order, which the hardware follows by itself.
  if (stages.panels.defined() && is_worth_prefetching(stages.panels) &&
      typical(p.rows) > tile.rows) {
    s.prefetch(stages.panels, reads.piece, reads.steps);
  }
  return draft.finish(std::move(s), factors.name(p.implementation), flops);
}

}  // namespace tw::cpu
