// Convolution by Winograd's algorithm, on both axes of a 3x3 window or on the last of any other.
#include <fmt/format.h>

#include <algorithm>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "ops/lists.h"
#include "schedule/decisions.h"
#include "strategy/common_layouts.h"
#include "strategy/cpu/factors.h"
#include "strategy/cpu/implementations.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/tile.h"
#include "strategy/cpu/winograd_fallback.h"
#include "strategy/cpu/winograd_filters.h"
#include "strategy/cpu/winograd_integers.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// With fewer blocks of tiles than this, threads share the panels too.
constexpr std::int64_t min_blocks = 8;

/// So few panels cannot keep a large machine busy.
constexpr std::int64_t few_panels = 8;

/// A block has this many tiles where each reads the weights from beyond the cache.
constexpr std::int64_t long_block_tiles = 50;

/// Each block reads all the weights, so it gets this many tiles where that leaves enough blocks.
constexpr std::int64_t min_block_tiles = 16;

/// With so many tiles, a block of its own hides the time that a thread takes to read all weights.
constexpr std::int64_t min_private_tiles = 24;

/// An operand of so few operations, as a leaky ReLU has, costs less to repeat than to store.
constexpr std::int64_t cheap_operand = 5;

/// Transforming one axis enlarges the weights up to five times, so it has to gain this much.
constexpr double min_line_gain = 1.15;

/// From so many register tiles on, it costs little to compute the last of them whole.
constexpr std::int64_t many_tiles = 16;

/// An open signal is long if it is dilated or has been downsampled. Otherwise one with large
/// weights is a sequence of tokens or frames, which may be so short that reading those takes all
/// the time.
std::int64_t likely_length(const Convolution& conv, const Target& target) {
  bool is_downsampled = false;
  visit(conv.output[0],
        [&](const Expr& e) { is_downsampled = is_downsampled || e->kind == Kind::Div; });
  const std::int64_t length = typical(conv.output[0]) * conv.dilations[0];
  if (is_downsampled) return 4 * length;
  const std::int64_t weights = 4 * typical(conv.window[0] * conv.channels * conv.filters);
  return weights > 2 * target.private_cache() ? length / 6 + 1 : length;
}

/// An open batch is taken to be one image and an open image to be small, which are the hardest
/// cases to keep fast.
std::int64_t fewest_tiles(const Tiling& tiling, const Target& target) {
  const Convolution& conv = tiling.conv;
  const std::int64_t guess = conv.rank() == 1 ? likely_length(conv, target) : small_side;
  Shape sizes;
  for (const Expr& size : conv.output) sizes.push_back(as_integer(size).value_or(guess));
  return smallest(conv.batch) * typical(product(tiling.grid(sizes)));
}

/// The filters as they were. Only the taps that their transforms do not give back, which are those
/// at no end of a piece, are stored a second time.
Taps restore_taps(Draft& draft, const Tiling& t, const Tile& tile, const Tensor& transformed) {
  const Convolution& conv = t.conv;
  const bool is_square = !t.down.is_identity();
  const int inner_taps = t.across.taps - 2;
  Tensor inner;
  if (inner_taps > 0) {
    inner = draft.packed(conv.weights, [&](const Tensor& g) {
      return make_panels(tile, {}, {inner_taps, t.depth()}, conv.filters,
                         [&](const Indices&, const Indices& k, const Expr& filter) {
                           return t.weight(g, filter, k[1], int{is_square}, k[0] + 1);
                         });
    });
  }
  return [=](const Indices& k, const Expr& filter) {
    const auto [piece, y, x] = t.find_tap(k);
    const Expr depth = piece * t.conv.channels + k.back();
    const auto at = [&](const Expr& row, const Expr& column) {
      return read_panels(transformed, {}, {row, column, depth}, filter);
    };
    const auto [down, across] = std::pair(t.down.inverse(y), t.across.inverse(x));
    const Expr is_inner = (x > 0) & (x <= inner_taps);
    const Expr opposite = select((y == 1) | is_inner, at(down.opposite, across.opposite), 0);
    const Expr restored = (at(down.point, across.point) - opposite) * (down.factor * across.factor);
    if (!inner.defined()) return restored;
    return select(is_inner & (y == int{is_square}),
                  read_panels(inner, {}, {clamp(x - 1, 0, inner_taps - 1), depth}, filter),
                  restored);
  };
}

/// Each transform is two stages, first down the columns of a tile and then along its rows.
struct Stages {
  Tensor staged, data_columns, data, weights, sums, products, result_columns, output;
  std::optional<Fallback> fallback;   ///< Integers are exact without it.
  std::optional<GivenFilters> given;  ///< Unless the weights are constant.
};

/// Defines the stages up to `data`, and gives the input as they read it.
Input define_data(Stages& s, Draft& draft, const Tiling& t, const Factors& factors) {
  const Convolution& conv = t.conv;
  const Expr sample = draft.read_any(conv.data);
  const bool is_cheap =
      t.down.is_identity() ? count_operations(sample) <= cheap_operand : is_plain_load(sample);
  if (!is_cheap || is_planar(draft, conv)) s.staged = stage_input(draft, conv);
  const Input input = [&, staged = s.staged](Indices at, const Indices& tap) {
    for (int axis = 0; axis < conv.rank(); ++axis)
      at[axis + 1] = conv.source(axis, at[axis + 1], tap[axis]);
    return factors.data(staged.defined() ? staged(at) : draft.read(conv.data, at),
                        conv.is_inside(at), at[0]);
  };
  s.data_columns = te::compute(
      {t.count(), t.down.points(), t.across.points(), t.depth()},
      [&](const Indices& i) {
        const auto [piece, channel] = t.split_depth(i[3]);
        return t.down.data(i[1], [&, &piece = piece, &channel = channel](int y) {
          return input(t.place(i[0], y, i[2], channel), t.tap(piece, 0, 0));
        });
      },
      "data_columns");
  if (!t.across.in_integers)
    s.fallback.emplace(draft, t, s.given ? s.given->profile.summary : Tensor());
  s.data = te::compute(
      {t.down.points(), t.across.points(), t.count(), t.depth()},
      [&](const Indices& i) {
        const Expr point =
            t.across.data(i[1], [&](int x) { return s.data_columns(i[2], i[0], x, i[3]); });
        if (!s.fallback) return point;
        return select(i[1] == 0, point + s.fallback->mark(input, s.data_columns)(i[2]), point);
      },
      "data");
  return input;
}

Stages define_stages(Draft& draft, const Tiling& t, const Tile& tile, const Factors& factors) {
  const Convolution& conv = t.conv;
  const Expr tiles = t.count();
  const int height = t.down.points();
  const int width = t.across.points();
  const Expr filters = tile.padded(conv.filters);
  Stages s;
  if (!draft.is_foldable(conv.weights)) s.given.emplace(draft, t, tile);
  const Input input = define_data(s, draft, t, factors);
  const Expr steps = simplify(t.depth() / factors.parts);
  const std::int64_t panel_width =
      s.given ? tile.width() : common_layout(conv.weights, conv.filters, {tile.width()}).width;
  const Tile stored{tile.rows, panel_width / tile.lanes, tile.lanes};
  const auto transform_weights = [&](const Tensor& g) {
    const auto transformed = [&](const Indices& k, const Expr& filter, int part) {
      return t.down.weights(k[0], [&](int y) {
        return t.across.weights(k[1], [&](int x) {
          return cast(factors.data_type, t.weight(g, filter, k[2] * factors.parts + part, y, x));
        });
      });
    };
    return make_panels(
        stored, {}, {height, width, steps}, conv.filters,
        [&](const Indices&, const Indices& k, const Expr& filter) {
          return factors.weights([&](int part) { return transformed(k, filter, part); });
        });
  };
  s.weights = s.given ? s.given->transformed : draft.packed(conv.weights, transform_weights);
  s.sums = te::compute(
      {height, width, tiles, filters},
      [&](const Indices& i) {
        const Expr c = te::reduce_axis(steps, "c");
        const auto data = [&](int part) {
          return s.data(i[0], i[1], i[2], c * factors.parts + part);
        };
        return te::sum(factors.multiply(data, read_panels(s.weights, {}, {i[0], i[1], c}, i[3])),
                       {c});
      },
      "sums");
  s.products = te::compute(
      {tiles, height, width, filters},
      [&](const Indices& i) { return s.sums(i[1], i[2], i[0], i[3]); }, "products");
  s.result_columns = te::compute(
      {tiles, t.down.outputs, width, filters},
      [&](const Indices& i) {
        return t.down.result(i[1], [&](int y) { return s.products(i[0], y, i[2], i[3]); });
      },
      "result_columns");

  const Indices i = te::axes_of({tiles, t.down.outputs, t.across.outputs, filters});
  const auto fast = [&](const Expr& at, const Expr& y, const Expr& x, const Expr& filter) {
    return t.across.result(x, [&](int point) { return s.result_columns(at, y, point, filter); });
  };
  const Element element{
      t.place(i[0], i[1], i[2], i[3]),
      s.fallback ? s.fallback->repair(
                       input, s.given ? s.given->taps() : restore_taps(draft, t, stored, s.weights),
                       s.products, fast, i)
                 : integers::unscaled(t.across.outputs, fast(i[0], i[1], i[2], i[3]))};
  s.output =
      draft.with_epilogue(i, element, t.has_output(i[0], i[1], i[2]) & (i[3] < conv.filters));
  return s;
}

/// One pass of a transform: for each `line` and vector of channels, all the points `along` it.
void schedule_pass(Schedule& s, Loop line, Loop along, Loop channel, std::int64_t lanes) {
  const auto [vector, lane] = s.split(channel, lanes);
  s.reorder({line, vector, along, lane});
  s.unroll(along);
  s.vectorize(lane);
}

/// Weights that do not stay in the cache are read again for each block, so those are made long.
bool streams_weights(const Tiling& t, const Target& target) {
  return 4L * t.points() * typical(t.depth() * t.conv.filters) > target.private_cache();
}

struct Blocks {
  std::int64_t tiles;  ///< Their transformed data and products must stay in the cache together.
  bool whole;          ///< Whether a block is one task, so that no thread reads another's data.
};

Blocks choose_blocks(const Tiling& t, const Tile& tile, const Target& target) {
  const Convolution& conv = t.conv;
  const Expr all = t.count();
  const std::int64_t bytes = 4L * t.points() * (typical(t.depth()) + tile.width());
  const bool streams = streams_weights(t, target);
  const std::int64_t fit =
      std::max<std::int64_t>(target.private_cache() / 4 / bytes / tile.rows, 2) * tile.rows;
  if (t.down.is_identity()) return {std::max(fit, (streams ? 6 : 3) * tile.rows), true};
  const std::int64_t fewest = fewest_tiles(t, target);
  const std::int64_t least =
      streams ? long_block_tiles
              : std::min(ceil_div(min_block_tiles, tile.rows) * tile.rows, fewest / min_blocks);
  const std::int64_t most = std::max(fit, least);
  const std::int64_t count = ceil_div(typical(all), most);
  const std::int64_t size = as_integer(all) ? ceil_div(typical(all), count) : most;
  // A single block has a task for each panel. Where it can, it makes as many from its tiles.
  const std::int64_t panels = ceil_div(typical(conv.filters), tile.width());
  if (as_integer(all) && fewest <= size && fewest >= panels * min_private_tiles)
    return {ceil_div(fewest, panels), true};
  return {size, fewest >= min_blocks * size};
}

/// A tiling that transforms nothing stands for direct convolution.
double estimate_cycles(const Tiling& t, const Target& target, DType type) {
  const std::int64_t rows = fewest_tiles(t, target);
  const Tile tile = best_tile(target, DType::Float32, rows, t.conv.filters);
  const double products = t.points();
  const auto depth = static_cast<double>(typical(t.depth()));
  const auto filters = static_cast<double>(typical(t.conv.filters));
  const double arithmetic = (t.across.is_identity() ? share_computed(t.conv) : 1) * products *
                            depth * tile.cycles(target.machine, rows, typical(t.conv.filters));
  const double memory =
      products * depth * filters * size_of(type) / target.machine.memory_bytes_per_cycle;
  // A vector passes through the cache twice in each transform, at about two cycles a pass.
  const double vectors =
      static_cast<double>(rows) * products * (depth + filters) / (target.vector_bytes() / 4.0);
  const double cycles = std::max(arithmetic, memory) + std::min(arithmetic, memory) / 4;
  if (t.across.is_identity()) return cycles;
  // One axis has the same passes, and fewer products to hide the wait for memory behind.
  return t.down.is_identity() ? (cycles + 8 * vectors) * min_line_gain : cycles + 4 * vectors;
}

std::string name_of(const Transforms& f) {
  return fmt::format("winograd F({},{})", f.outputs, f.taps);
}

struct OutputLoops {
  Loop task, panel, tile, filter;
  bool is_whole;  ///< Whether a task transforms its own data.
};

/// Transforming one axis costs so little that the tasks which divide a block's panels each do it.
OutputLoops tasks_of_lines(Schedule& s, const Tensor& output, const Tiling& t, const Tile& tile,
                           std::int64_t size) {
  const std::vector<Loop> loops = own_loops(s, output);
  const auto [run, in_run] = s.split(loops[0], t.multiple);
  const auto [block, in_block] = s.split(run, ceil_div(size, t.multiple), Tail::Balance);
  const auto [panel, filter] = s.split(loops[3], tile.width());
  const Expr panels = ceil_div(t.conv.filters, tile.width());
  const Expr blocks = ceil_div(t.count() / t.multiple, ceil_div(size, t.multiple));
  const auto [group, in_group] = split_into(s, panel, panels, count_parts(panels, blocks));
  s.reorder({block, group, in_group, in_block, in_run, loops[1], loops[2], filter});
  const Loop task = s.fuse({block, group});
  s.parallel(task);
  return {task, in_group, in_run, filter, true};
}

OutputLoops make_tasks(Schedule& s, const Tensor& output, const Tiling& t, const Tile& tile,
                       const Target& target) {
  const Expr tiles = t.count();
  const Blocks blocks = choose_blocks(t, tile, target);
  const std::int64_t size = decide_size("tiles in a block", blocks.tiles, typical(tiles));
  if (t.down.is_identity()) return tasks_of_lines(s, output, t, tile, size);
  const bool is_whole = typical(tiles) > size && decide("whole blocks", blocks.whole);
  const Expr least = max(ceil_div(tiles, size), 1);
  const Expr panels = is_whole ? 1 : ceil_div(t.conv.filters, tile.width());
  const Expr count = divides_evenly(least * panels)
                         ? least
                         : count_parts(max(least, tiles / tile.rows), panels, least);
  const std::vector<Loop> loops = own_loops(s, output);
  // The bound keeps a thread's scratch memory to the size of a block.
  auto [task, in_block] =
      s.split(loops[0], clamp(ceil_div(tiles, max(count, 1)), 1, size), Tail::Balance);
  auto [panel, filter] = s.split(loops[3], tile.width());
  s.reorder({task, panel, in_block, loops[1], loops[2], filter});
  if (!is_whole) task = panel = s.fuse({task, panel});
  s.parallel(task);
  return {task, panel, in_block, filter, is_whole};
}

/// Whether the products get a loop of their own, with a task for each point of each panel. On a
/// small image that gives many tasks, and large weights are still read only once.
bool goes_by_points(const Tiling& t, const Tile& tile, const Target& target) {
  const std::optional<std::int64_t> tiles = as_integer(t.count());
  if (!tiles || *tiles > long_block_tiles || t.down.is_identity()) return false;
  return decide("by points",
                streams_weights(t, target) && typical(t.conv.filters) <= few_panels * tile.width());
}

/// Each task finishes one tile of a panel, from products that were computed beforehand.
OutputLoops tasks_of_tiles(Schedule& s, const Tensor& output, const Tile& tile) {
  const std::vector<Loop> loops = own_loops(s, output);
  const auto [panel, filter] = s.split(loops[3], tile.width());
  s.reorder({loops[0], panel, loops[1], loops[2], filter});
  const Loop task = s.fuse({loops[0], panel});
  s.parallel(task);
  return {task, task, task, filter, false};
}

void schedule_data(Schedule& s, const Stages& stages, const Tiling& t, bool is_parallel,
                   std::int64_t lanes) {
  std::vector<Loop> loops = own_loops(s, stages.data);
  const Loop tile = loops[2];
  s.reorder({tile, loops[0], loops[1]});
  if (is_parallel) s.parallel(tile);
  schedule_pass(s, loops[0], loops[1], loops[3], lanes);
  if (stages.fallback) stages.fallback->schedule_marks(s, tile, lanes);
  s.compute_at(stages.data_columns, tile);
  loops = own_loops(s, stages.data_columns);
  if (!is_constant(product(t.pieces()), 1)) {
    const auto [piece, channel] = s.split(loops[3], t.conv.channels);
    s.reorder({piece, loops[1], loops[2], channel});
    loops[3] = channel;
  }
  schedule_pass(s, loops[2], loops[1], loops[3], lanes);
}

ScheduledKernel winograd(Draft& draft, Tiling t) {
  const Convolution& conv = t.conv;
  const Target& target = draft.target();
  const Factors factors(draft, draft.anchor());
  const Convolution largest(draft.graph(), draft.largest_sharer());
  const Tile tile =
      best_tile(target, factors.sum_type, Tiling{largest, t.down, t.across}.count(), conv.filters);
  // That spares the code for every smaller height.
  if (conv.rank() == 1 && fewest_tiles(t, target) >= many_tiles * tile.rows * smallest(conv.batch))
    t.multiple = tile.rows;
  const Stages stages = define_stages(draft, t, tile, factors);

  Schedule s = draft.begin({stages.output});
  const bool by_points = !stages.given && goes_by_points(t, tile, target);
  const auto [task, panel, in_block, filter, is_whole] =
      by_points ? tasks_of_tiles(s, stages.output, tile)
                : make_tasks(s, stages.output, t, tile, target);
  std::vector<Loop> loops = own_loops(s, stages.output);
  schedule_pass(s, loops.end()[-3], loops.end()[-2], filter, tile.lanes);

  if (stages.fallback) stages.fallback->schedule_repair(s, in_block, tile.lanes);
  if (t.down.is_identity()) {
    s.compute_inline(stages.result_columns);
  } else {
    s.compute_at(stages.result_columns, in_block);
    loops = own_loops(s, stages.result_columns);
    schedule_pass(s, loops[2], loops[1], loops[3], tile.lanes);
  }

  if (!by_points) s.compute_at(stages.products, panel);
  loops = own_loops(s, stages.products);
  ProductNest nest{stages.products, stages.sums, {loops[1], loops[2]}, {loops[0]}, loops[3]};
  if (by_points) {
    // Panels go outermost, so that neighbouring tasks read neighbouring weights.
    const auto [outer, column] = s.split(loops[3], tile.width());
    nest.batches.insert(nest.batches.begin(), outer);
    nest.columns = column;
  }
  const ProductLoops product =
      schedule_product(s, nest, {.tile = tile, .parallel = by_points}, t.multiple);
  if (stages.given) {
    stages.given->schedule(s, target);
  } else if (is_worth_prefetching(stages.weights)) {
    s.prefetch(stages.weights, product.piece, product.steps);
  }

  if (is_whole) s.compute_at(stages.data, task);
  schedule_data(s, stages, t, !is_whole, target.vector_bytes() / size_of(factors.data_type));
  schedule_whole(s, {stages.staged}, target);
  return draft.finish(std::move(s), factors.name(name_of(t.across)),
                      2 * t.count() * t.points() * t.depth() * conv.filters);
}

/// The transforms, down and across, that can compute a convolution and save multiplications.
std::vector<std::pair<Transforms, Transforms>> suitable(const Convolution& conv, bool in_integers) {
  const Ints window = as_integers(conv.window).value();
  const auto has_three_taps = [&](int axis) {
    return window[axis] == 3 && conv.strides[axis] == 1;
  };
  const int last = conv.rank() - 1;
  std::vector<std::pair<Transforms, Transforms>> all;
  if (last > 0 && has_three_taps(last) && has_three_taps(last - 1)) {
    for (const int outputs : {2, 4}) {
      const Transforms f{outputs, 3, in_integers};
      if (!in_integers || last == 1) all.emplace_back(f, f);
    }
  } else if (!in_integers && (conv.strides[last] == 1 || (last == 0 && conv.dilations[0] == 1))) {
    for (const Transforms f : {Transforms{4, 3}, {6, 3}, {5, 2}, {7, 2}, {5, 4}, {4, 5}}) {
      const std::int64_t pieces = typical(Tiling{conv, {}, f}.pieces().back());
      if (6 * pieces * f.points() <= 5 * window[last] * f.outputs)
        all.emplace_back(Transforms(), f);
    }
  }
  return all;
}

}  // namespace

std::vector<Offer> winograd_offers(Draft& draft, const Convolution& conv) {
  // A dot product of bytes is faster than anything in 16 bits.
  const Factors factors(draft, draft.anchor());
  const bool in_integers = factors.is_in_pairs() && can_prove(conv.channels % 2 == 0);
  if (conv.groups != 1 || typical(conv.channels) < 8 || !as_integers(conv.window) ||
      (!in_integers && draft.graph()[conv.result].dtype != DType::Float32) ||
      draft.optimize() != Optimize::Speed) {
    return {};
  }
  const auto all = suitable(conv, in_integers);
  if (all.empty() || (!in_integers && has_huge_weights(draft.graph()[conv.weights]))) return {};
  const bool is_given = !draft.is_foldable(conv.weights);
  const auto cycles = [&](const Tiling& t) {
    return estimate_cycles(t, draft.target(), factors.data_type) +
           (is_given ? cycles_each_run(t, draft.target()) : 0);
  };
  // Filters that serve several sizes are stored once, in the form that suits the largest.
  const Convolution largest(draft.graph(), draft.largest_sharer());
  const double direct = cycles({largest});
  std::vector<Offer> offers;
  for (const auto& pair : all) {
    const auto& [down, across] = pair;
    if (is_given && !can_transform_each_run(draft, {conv, down, across})) continue;
    if (in_integers && !integers::is_exact(across.outputs, draft.graph(), conv)) continue;
    offers.push_back(
        {name_of(across),
         [conv, pair](Draft& own) { return winograd(own, {conv, pair.first, pair.second}); },
         cycles({largest, down, across}) / direct});
  }
  return offers;
}

}  // namespace tw::cpu
