// Winograd's F(m, 3): m outputs of a 3-tap filter from m + 2 products, on both axes of an image.
// Data and weights become the values of polynomials at m + 2 points, where they simply multiply.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "schedule/decisions.h"
#include "strategy/cpu/factors.h"
#include "strategy/cpu/implementations.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/tile.h"
#include "strategy/cpu/winograd_fallback.h"
#include "strategy/cpu/winograd_integers.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

using Sample = std::function<Expr(int)>;

/// An algorithm that suits an image of this side loses little on larger ones.
constexpr std::int64_t small_side = 28;

/// With fewer blocks of tiles than this, threads share the panels too.
constexpr std::int64_t min_blocks = 8;

/// Each block reads all the weights, so it gets this many tiles where that leaves enough blocks.
constexpr std::int64_t min_block_tiles = 16;

/// With so many tiles, a block of its own hides the time that a thread takes to read all weights.
constexpr std::int64_t min_private_tiles = 24;

/// `options[index]`. Unrolling the loop over `index` leaves only the one that is chosen.
Expr choose(const Expr& index, const Exprs& options) {
  Expr chosen = options.back();
  for (int i = std::ssize(options) - 2; i >= 0; --i)
    chosen = select(index == i, options[i], chosen);
  return chosen;
}

/// The three transforms along one axis. The points are 0, pairs of opposite sign, and infinity.
/// The two rows of a pair share their even and odd parts.
struct Transforms {
  int outputs;
  bool in_integers;

  int points() const { return outputs + 2; }

  Expr data(const Expr& point, const Sample& d) const {
    if (in_integers) return choose(point, integers::data_rows(outputs, d));
    if (outputs == 2) return choose(point, {d(2) - d(0), d(2) + d(1), d(2) - d(1), d(3) - d(1)});
    Exprs rows{d(2) * -2.5 + d(0) + d(4)};
    for (const double p : pairs()) {
      const Expr even = d(2) * (-1 / (p * p)) + d(4);
      const Expr odd = d(1) * (-1 / (p * p)) + d(3);
      rows.insert(rows.end(), {odd * p + even, odd * -p + even});
    }
    rows.push_back(d(3) * -2.5 + d(1) + d(5));
    return choose(point, rows);
  }

  Expr weights(const Expr& point, const Sample& g) const {
    if (in_integers) return choose(point, integers::weight_rows(outputs, g));
    Exprs rows{outputs == 2 ? -g(0) : g(0)};
    for (const double p : pairs()) {
      for (const double x : {p, -p}) rows.push_back((g(0) + g(1) * x + g(2) * (x * x)) * scale(p));
    }
    rows.push_back(g(2));
    return choose(point, rows);
  }

  /// Undoes `weights` on both axes, for any tap but the centre. Zeros and signs come back exactly.
  Expr tap(const Expr& y, const Expr& x, const std::function<Expr(Expr, Expr)>& u) const {
    const auto point = [&](const Expr& k, int middle) {
      return choose(k, {0, middle, points() - 1});
    };
    const double p = pairs()[0];
    const auto factor = [&](const Expr& k) {
      return cast(DType::Float32, choose(k, {outputs == 2 ? -1.0 : 1.0, 0.5 / p / scale(p), 1.0}));
    };
    const Expr opposite = select((y == 1) | (x == 1), u(point(y, 2), point(x, 2)), 0);
    return (u(point(y, 1), point(x, 1)) - opposite) * (factor(y) * factor(x));
  }

  Expr result(const Expr& index, const Sample& m) const {
    if (in_integers) return choose(index, integers::result_rows(outputs, m));
    Exprs rows;
    for (int power = 0; power < outputs; ++power) {
      Expr sum = power == 0 ? m(0) : power == outputs - 1 ? m(points() - 1) : Expr();
      int at = 1;
      for (const double p : pairs()) {
        const Expr term =
            (power % 2 == 0 ? m(at) + m(at + 1) : m(at) - m(at + 1)) * std::pow(p, power);
        sum = sum.defined() ? term + sum : term;
        at += 2;
      }
      rows.push_back(sum);
    }
    return choose(index, rows);
  }

  double scale(double p) const { return outputs == 2 ? 0.5 : 1 / (2 * (p * p * p * p - 1)); }

  /// Reciprocal points keep the rounding error of F(4, 3) as low as that of direct convolution.
  Reals pairs() const {
    return outputs == 2 ? Reals{1} : Reals{1 / std::numbers::sqrt2, std::numbers::sqrt2};
  }
};

/// An open batch is taken to be one image and an open image to be small, which are the hardest
/// cases to keep fast.
std::int64_t fewest_tiles(const Convolution& conv, int side) {
  std::int64_t tiles = smallest(conv.batch);
  for (const Expr& size : conv.output)
    tiles *= ceil_div(as_integer(size).value_or(small_side), side);
  return tiles;
}

/// The filters as they were, from their transforms. Only their centres are stored a second time.
Taps restore_taps(Draft& draft, const Convolution& conv, const Transforms& f, const Tile& tile,
                  const Tensor& transformed) {
  const Tensor centres = draft.packed(conv.weights, [&](const Tensor& g) {
    return make_panels(tile, {}, {conv.channels}, conv.filters,
                       [&](const Indices&, const Indices& k, const Expr& filter) {
                         return g(filter, k[0], 1, 1);
                       });
  });
  return [=](const Indices& k, const Expr& filter) {
    const auto at = [&](const Expr& y, const Expr& x) {
      return read_panels(transformed, {}, {y, x, k[2]}, filter);
    };
    return select((k[0] == 1) & (k[1] == 1), read_panels(centres, {}, {k[2]}, filter),
                  f.tap(k[0], k[1], at));
  };
}

/// Each transform is two stages, first down the columns of a tile and then along its rows.
struct Stages {
  Tensor staged, data_columns, data, weights, sums, products, result_columns, output;
  std::optional<Fallback> fallback;  ///< Integers are exact without it.
};

Stages define_stages(Draft& draft, const Convolution& conv, const Transforms& f, const Tile& tile,
                     const Factors& factors) {
  const Tiling tiling{conv, f.outputs};
  const Expr tiles = tiling.count();
  const int n = f.points();
  const Expr filters = tile.padded(conv.filters);
  Stages s;
  const Shape& shape = draft.graph()[conv.data].shape;
  if (!is_plain_load(draft.read(conv.data, te::axes_of(shape)))) {
    s.staged =
        te::compute(shape, [&](const Indices& i) { return draft.read(conv.data, i); }, "staged");
  }
  const auto input = [&](const Expr& t, const Expr& y, const Expr& x, const Expr& channel) {
    const Indices at = tiling.place(t, y - conv.before[0], x - conv.before[1], channel);
    return factors.data(s.staged.defined() ? s.staged(at) : draft.read(conv.data, at),
                        conv.is_inside(0, at[1]) & conv.is_inside(1, at[2]), at[0]);
  };
  s.data_columns = te::compute(
      {tiles, n, n, conv.channels},
      [&](const Indices& i) {
        return f.data(i[1], [&](int y) { return input(i[0], y, i[2], i[3]); });
      },
      "data_columns");
  if (!f.in_integers) s.fallback.emplace(draft, tiling);
  s.data = te::compute(
      {n, n, tiles, conv.channels},
      [&](const Indices& i) {
        const Expr point = f.data(i[1], [&](int x) { return s.data_columns(i[2], i[0], x, i[3]); });
        if (!s.fallback) return point;
        return select(i[1] == 0, point + s.fallback->mark(input, s.data_columns)(i[2]), point);
      },
      "data");
  const Expr steps = conv.channels / factors.parts;
  s.weights = draft.packed(conv.weights, [&](const Tensor& g) {
    const auto transformed = [&](const Indices& k, const Expr& filter, int part) {
      return f.weights(k[0], [&](int y) {
        return f.weights(k[1], [&](int x) {
          return cast(factors.data_type, g(filter, k[2] * factors.parts + part, y, x));
        });
      });
    };
    return make_panels(
        tile, {}, {n, n, simplify(steps)}, conv.filters,
        [&](const Indices&, const Indices& k, const Expr& filter) {
          return factors.weights([&](int part) { return transformed(k, filter, part); });
        });
  });
  s.sums = te::compute(
      {n, n, tiles, filters},
      [&](const Indices& i) {
        const Expr c = te::reduce_axis(simplify(steps), "c");
        const auto data = [&](int part) {
          return s.data(i[0], i[1], i[2], c * factors.parts + part);
        };
        return te::sum(factors.multiply(data, read_panels(s.weights, {}, {i[0], i[1], c}, i[3])),
                       {c});
      },
      "sums");
  s.products = te::compute(
      {tiles, n, n, filters}, [&](const Indices& i) { return s.sums(i[1], i[2], i[0], i[3]); },
      "products");
  s.result_columns = te::compute(
      {tiles, f.outputs, n, filters},
      [&](const Indices& i) {
        return f.result(i[1], [&](int y) { return s.products(i[0], y, i[2], i[3]); });
      },
      "result_columns");

  const Indices i = te::axes_of({tiles, f.outputs, f.outputs, filters});
  const auto fast = [&](const Expr& t, const Expr& y, const Expr& x, const Expr& filter) {
    return f.result(x, [&](int point) { return s.result_columns(t, y, point, filter); });
  };
  const Element element{
      tiling.place(i[0], i[1], i[2], i[3]),
      s.fallback ? s.fallback->repair(input, restore_taps(draft, conv, f, tile, s.weights),
                                      s.products, fast, i)
                 : integers::unscaled(f.outputs, fast(i[0], i[1], i[2], i[3]))};
  const ValueId to = draft.last().outputs[0];
  s.output = draft.output(to, i, draft.forward(conv.result, element, to),
                          tiling.has_output(i[0], i[1], i[2]) & (i[3] < conv.filters));
  return s;
}

/// One pass of a transform: for each `line` and vector of channels, all the points `along` it.
void schedule_pass(Schedule& s, Loop line, Loop along, Loop channel, std::int64_t lanes) {
  const auto [vector, lane] = s.split(channel, lanes);
  s.reorder({line, vector, along, lane});
  s.unroll(along);
  s.vectorize(lane);
}

struct Blocks {
  std::int64_t tiles;  ///< Their transformed data and products must stay in the cache together.
  bool whole;          ///< Whether a block is one task, so that no thread reads another's data.
};

Blocks choose_blocks(const Convolution& conv, const Transforms& f, const Tile& tile,
                     const Target& target) {
  const Expr all = Tiling{conv, f.outputs}.count();
  const std::int64_t bytes = 4L * f.points() * f.points() * (typical(conv.channels) + tile.width());
  const std::int64_t weights = 4L * f.points() * f.points() * typical(conv.channels * conv.filters);
  // Weights that do not stay in the cache are read again for each block, so those are made long.
  const bool streams = weights > target.private_cache();
  const std::int64_t fewest = fewest_tiles(conv, f.outputs);
  const std::int64_t fit =
      std::max<std::int64_t>(target.private_cache() / 4 / bytes / tile.rows, 2) * tile.rows;
  const std::int64_t least =
      streams ? 50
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

double estimate_cycles(const Convolution& conv, int side, const Target& target, DType type) {
  const std::int64_t rows = fewest_tiles(conv, std::max(side, 1));
  const Tile tile = best_tile(target, DType::Float32, rows, conv.filters);
  const double products = side == 0 ? 9 : (side + 2) * (side + 2);
  const auto channels = static_cast<double>(typical(conv.channels));
  const auto filters = static_cast<double>(typical(conv.filters));
  const double arithmetic =
      products * channels * tile.cycles(target.machine, rows, typical(conv.filters));
  const double memory =
      products * channels * filters * size_of(type) / target.machine.memory_bytes_per_cycle;
  // A vector passes through the cache twice in each transform, at about two cycles a pass.
  const double vectors =
      static_cast<double>(rows) * products * (channels + filters) / (target.vector_bytes() / 4.0);
  return std::max(arithmetic, memory) + std::min(arithmetic, memory) / 4 +
         (side == 0 ? 0 : 4 * vectors);
}

}  // namespace

std::map<int, double> winograd_cycles(Draft& draft, const Convolution& conv) {
  // A dot product of bytes is faster than anything in 16 bits.
  const Factors factors(draft, draft.anchor());
  const bool in_integers = factors.is_in_pairs() && can_prove(conv.channels % 2 == 0);
  const bool applies = as_integers(conv.window) == Ints{3, 3} && conv.strides == Ints{1, 1} &&
                       conv.dilations == Ints{1, 1} && conv.groups == 1 &&
                       typical(conv.channels) >= 8 &&
                       (in_integers || draft.graph()[conv.result].dtype == DType::Float32);
  if (!applies || draft.optimize() != Optimize::Speed || !draft.is_foldable(conv.weights))
    return {};
  if (!in_integers && has_huge_weights(draft.graph()[conv.weights])) return {};
  std::map<int, double> cycles;
  for (const int side : {0, 2, 4}) {
    if (in_integers && side > 0 && !integers::is_exact(side, draft.graph(), conv)) continue;
    cycles[side] = estimate_cycles(conv, side, draft.target(), factors.data_type);
  }
  return cycles;
}

ScheduledKernel winograd(Draft& draft, const Convolution& conv, int side) {
  const Target& target = draft.target();
  const Factors factors(draft, draft.anchor());
  const Transforms f{side, factors.is_quantized()};
  const Expr tiles = Tiling{conv, side}.count();
  const Tile tile = best_tile(target, factors.sum_type, tiles, conv.filters);
  const Stages stages = define_stages(draft, conv, f, tile, factors);
  const Blocks blocks = choose_blocks(conv, f, tile, target);
  const std::int64_t size = decide_size("tiles in a block", blocks.tiles, typical(tiles));
  const bool by_block = typical(tiles) > size && decide("whole blocks", blocks.whole);

  Schedule s = draft.begin({stages.output});
  std::vector<Loop> loops = own_loops(s, stages.output);
  const Expr least = max(ceil_div(tiles, size), 1);
  const Expr panels = by_block ? 1 : ceil_div(conv.filters, tile.width());
  const Expr count = divides_evenly(least * panels)
                         ? least
                         : count_parts(max(least, tiles / tile.rows), panels, least, Tasks::Few);
  const auto [block, in_block] = split_into(s, loops[0], tiles, count);
  auto [panel, filter] = s.split(loops[3], tile.width());
  s.reorder({block, panel, in_block, loops[1], loops[2], filter});
  if (!by_block) panel = s.fuse({block, panel});
  s.parallel(by_block ? block : panel);
  schedule_pass(s, loops[1], loops[2], filter, tile.lanes);

  if (stages.fallback) stages.fallback->schedule_repair(s, in_block, tile.lanes);
  s.compute_at(stages.result_columns, in_block);
  loops = own_loops(s, stages.result_columns);
  schedule_pass(s, loops[2], loops[1], loops[3], tile.lanes);

  s.compute_at(stages.products, panel);
  loops = own_loops(s, stages.products);
  const ProductLoops product = schedule_product(
      s, {stages.products, stages.sums, {loops[1], loops[2]}, {loops[0]}, loops[3]}, {tile});
  if (is_worth_prefetching(stages.weights))
    s.prefetch(stages.weights, product.piece, product.steps);

  if (by_block) s.compute_at(stages.data, block);
  loops = own_loops(s, stages.data);
  s.reorder({loops[2], loops[0], loops[1]});
  if (!by_block) s.parallel(loops[2]);
  const std::int64_t lanes = target.vector_bytes() / size_of(factors.data_type);
  schedule_pass(s, loops[0], loops[1], loops[3], lanes);
  if (stages.fallback) stages.fallback->schedule_marks(s, loops[2], lanes);
  s.compute_at(stages.data_columns, loops[2]);
  loops = own_loops(s, stages.data_columns);
  schedule_pass(s, loops[2], loops[1], loops[3], lanes);

  if (stages.staged.defined()) schedule_nest(s, nest_of(s, stages.staged), target);
  const Expr flops = 2 * tiles * (f.points() * f.points()) * conv.channels * conv.filters;
  return draft.finish(std::move(s), factors.name(side == 4 ? "winograd F(4,3)" : "winograd F(2,3)"),
                      flops);
}

}  // namespace tw::cpu
