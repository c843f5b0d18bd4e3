#include "strategy/cpu/product.h"

#include <algorithm>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "strategy/cpu/dot_products.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/packing.h"
#include "strategy/cpu/small_bytes.h"
#include "strategy/estimate.h"
#include "strategy/stored_weights.h"

namespace tw::cpu {
namespace {

/// So few plain weights do not repay the code of a variant for a few rows.
constexpr std::int64_t small_weights = 1 << 17;

/// One row takes several microseconds to read so many weights, which repays dividing them finely.
constexpr std::int64_t shared_weights = 1 << 14;

/// With more rows, the hints cost more than the wait for weights that have to be packed.
constexpr std::int64_t max_rows_to_prefetch = 2 * streaming_rows;

struct Stages {
  Panels panels;
  Tensor left;                ///< May be undefined.
  std::vector<Tensor> whole;  ///< Those that are computed before all else.
  Tensor sums, output;
  std::optional<DotProducts> dots;  ///< If a variant takes them.
};

/// The product that the registers see. Each of its rows is a stack of rows, and each of its columns
/// is one column of one of them.
Product stacked(Product p, const Factors& f) {
  p.rows = simplify(ceil_div(p.rows, f.stack));
  p.columns = simplify(p.columns * f.stack);
  return p;
}

Stages define_stages(Draft& draft, const Product& p, Rows rows, const Tile& tile, const Factors& f,
                     std::int64_t extra_steps, const Expr& takes_dots) {
  Stages stages{.whole = rows.preparations};
  if (!is_constant(takes_dots, 0)) stages.dots.emplace(draft, p, rows, f);
  const ValueId weights = stored_weights(draft);
  const Product stored = as_stored(draft, p);
  Tensor words;
  if (extra_steps > 0) {
    const ExtendedPanels extended = extend_panels(draft, p, tile, f, extra_steps);
    std::tie(stages.panels.stored, words) = std::pair(extended.panels, extended.words);
  } else {
    stages.panels = pack_panels(draft, weights, stored,
                                {tile.rows, tile.vectors, tile.lanes / f.stack, tile.streams}, f);
  }
  if (rows.traffic.stages_rows) stages.left = stage_rows(rows, p, f);
  const Product q = stacked(p, f);
  const bool fills_stacks = can_prove(p.rows % f.stack == 0);
  const Shape domain{q.batches, q.rows, tile.padded(q.columns)};
  Shape steps = steps_of(p, f);
  steps.back() = steps.back() + extra_steps;
  const Term term = [&](const Indices& i, const Indices& k) {
    const Indices step = words.defined() ? Indices{words(i[2] / tile.width(), k[0])} : k;
    Expr row = simplify(i[1] * f.stack + i[2] % f.stack);
    if (!fills_stacks) row = min(row, p.rows - 1);
    return f.multiply([&](int part) { return rows.read(i[0], row, depth_at(step, part, f)); },
                      read_panels(stages.panels.factors(), {stored_batch(draft, p, i[0])}, k,
                                  simplify(i[2] / f.stack)));
  };
  const Term counts = [&](const Indices& i, const Indices& k) {
    return rows.counts ? rows.counts(i[0], i[1], k) : true;
  };
  stages.sums = sum_over(domain, steps, term, "sums", counts);

  const Indices i = te::axes_of(simplify(Shape{p.batches, q.rows * f.stack, domain[2] / f.stack}));
  Expr total =
      stages.sums(simplify(Indices{i[0], i[1] / f.stack, i[2] * f.stack + i[1] % f.stack}));
  total = stages.panels.scaled(total, stored_batch(draft, p, i[0]), p, i[2]);
  if (const Expr zero = f.padding(p.zero_point_at(i[1])); !is_constant(zero, 0)) {
    const Tensor weight_sums = draft.packed(weights, [&](const Tensor& source) {
      const Term weight = [&](const Indices& at, const Indices& k) {
        return cast(DType::Int32, source(p.weight_at(at[0], k, at[1])));
      };
      return sum_over({p.batches, p.columns}, p.depth, weight, "weight_sums");
    });
    stages.whole.push_back(weight_sums);
    total = total - cast(f.sum_type, zero) * weight_sums(i[0], i[2]);
  }
  if (stages.dots) total = select(takes_dots, stages.dots->sums(i), total);
  Expr is_wanted = i[2] < p.columns;
  if (!fills_stacks) is_wanted = is_wanted & (i[1] < p.rows);
  stages.output = draft.with_epilogue(i, {p.result_at(i[0], i[1], i[2]), total}, is_wanted);
  return stages;
}

/// `is_short` if one tile takes all the rows, so that each weight is used once, in order.
Schedule arrange(Schedule s, const Stages& stages, const Product& p, const Blocking& b,
                 bool is_short, int stack, const Target& target) {
  std::vector<Tensor> whole = stages.whole;
  Tensor panels = stages.panels.stage;
  const bool is_narrow = panels.defined() && stages.panels.stored.defined();
  if (panels.defined() && is_short && !stages.panels.is_turned &&
      (is_narrow || is_float(stages.sums.dtype())))
    s.compute_inline(std::exchange(panels, {}));
  const std::vector<Loop> own = own_loops(s, stages.output);
  ProductNest nest{stages.output, stages.sums, {own[0]}, {own[1]}, own[2], -2, stack};
  if (can_prove(stages.sums.shape().back() % (b.tile.streams * b.tile.width()) == 0))
    nest.streams = b.tile.streams;
  const ProductLoops loops = schedule_product(s, nest, b, p.rows);
  const auto place = [&](const Tensor& stage, bool is_local, Loop at) {
    if (!stage.defined()) return;
    if (!is_local) return whole.push_back(stage);
    s.compute_at(stage, at);
    vectorize_stage(s, stage, target);
  };
  place(stages.left, b.whole_blocks, loops.task);
  if (is_narrow && !is_short) {
    stages.panels.decode_at(s, loops.piece, {b.tile.rows, b.tile.vectors, b.tile.lanes / stack});
  } else if (panels.defined()) {
    schedule_packing(s, panels, b.own_panels ? std::optional(loops.piece) : std::nullopt, target);
    const Tensor source = source_of(panels);
    if (b.own_panels && typical(p.rows) <= max_rows_to_prefetch && is_worth_prefetching(source))
      s.prefetch(source, loops.piece, loops.steps);
  }
  schedule_whole(s, whole, target);
  // One row reads several panels at once, which the hardware follows by itself. A few rows fetch a
  // whole panel ahead, even where they sum it in slabs.
  const Loop panel = b.slab && !b.whole_blocks ? loops.task : loops.tiles;
  if ((!is_short || b.tile.rows > 1) && is_worth_prefetching(stages.panels.stored))
    s.prefetch(stages.panels.stored, is_short ? panel : loops.piece, loops.steps);
  return s;
}

ScheduledKernel only_dot_products(Draft& draft, const Product& p, const Rows& rows,
                                  const Factors& f) {
  const DotProducts dots(draft, p, rows, f);
  const Indices i = te::axes_of(dots.sums.shape());
  const Tensor output =
      draft.with_epilogue(i, {p.result_at(i[0], i[1], i[2]), dots.sums(i)}, i[2] < p.columns);
  return draft.finish(dots.arrange(draft.begin({output}), output), rows.implementation, p.flops());
}

}  // namespace

Tensor stage_rows(Rows& rows, const Product& p, const Factors& f) {
  const auto element = [&](const Indices& i) {
    return or_zero(p, f, i[2], f.data(rows.read(i[0], i[1], {i[2]}), p.zero_point_at(i[1])));
  };
  const Tensor left =
      te::compute({p.batches, p.rows, simplify(steps_of(p, f)[0] * f.parts)}, element, "left");
  rows.read = [left](const Expr& batch, const Expr& row, const Indices& k) {
    return left(batch, row, k[0]);
  };
  return left;
}

bool is_costly(Draft& draft, const Factors& f) {
  const Expr sample = draft.read_any(draft.anchor().inputs[0]);
  return !is_plain_load(sample) || is_half(sample.dtype()) || f.is_quantized() || f.rounds();
}

ScheduledKernel tiled_product(Draft& draft, const Product& given, Rows rows, Factors factors) {
  const Expr takes_dots = takes_dot_products(draft, given, factors);
  if (is_constant(takes_dots, 1)) return only_dot_products(draft, given, rows, factors);
  Target target = draft.target();
  target.machine.address_registers /= factors.stack;  // Each row of a stack needs one.
  const Product p = stacked(given, factors);
  Traffic& traffic = rows.traffic;
  traffic.row_elements = traffic.row_elements * factors.stack;
  traffic.packs_weights = !draft.is_foldable(stored_weights(draft));
  if (traffic.packs_weights) {
    traffic.fetched_steps =
        count_fetched_steps(target, p, !runs_along_depth(draft, stored_weights(draft), given));
  }
  // Products with the same weights have the same panels, whatever their rows.
  const Expr height = draft.shares_weights() ? size_variable("rows") : p.rows;
  const Blocking tiled = choose_tile(target, {p.batches, height, p.columns, steps_of(p, factors)},
                                     traffic, factors.sum_type);
  Tile tile = tiled.tile;
  const bool joins_panels = !traffic.packs_weights && as_integer(p.columns) > tile.width();
  if (joins_panels && !traffic.scattered && !factors.is_quantized()) {
    const std::optional<Encoded> encoded = draft.encoded(stored_weights(draft));
    tile.streams = count_streams({p.batches, height, p.columns, p.depth}, tile,
                                 encoded ? encoded->encoding->level_bits() : 32);
  }
  const auto extra_steps = factors.is_in_pairs() && traffic.stages_rows
                               ? count_extra_steps(draft, p, tile)
                               : std::nullopt;
  if (extra_steps) factors.use_small_bytes();
  const Stages stages =
      define_stages(draft, given, rows, tile, factors, extra_steps.value_or(0), takes_dots);

  const Schedule plain = draft.begin({stages.output});
  const auto variant = [&](const Expr& count, const Tile& own) {
    Product sized = p;
    sized.rows = count;
    // The rows of a slice follow the threads, and must not decide how a sum is rounded.
    Blocking b{own, same(count, p.rows) || draft.is_in_slice() ? tiled.slab : std::nullopt};
    b = choose_blocks(target, sized, traffic, factors.data_type, b);
    return arrange(plain, stages, p, b, can_prove(count <= tile.rows), factors.stack, target);
  };
  const Tile narrow{1, joins_panels ? tile.vectors : 1, tile.lanes};
  const Tile wide = joins_panels ? across_panels(target, tile) : Tile{1, tile.vectors, tile.lanes};
  const bool can_narrow = !traffic.packs_weights && narrow.vectors < wide.vectors &&
                          typical(p.steps() * p.columns) > shared_weights;
  const Expr is_idle = can_narrow ? leaves_threads_idle(p, wide) : Expr(false);
  Schedule s = variant(p.rows, is_constant(p.rows, 1) ? wide : tile);
  // One row, a few rows and many rows all read the same panels.
  if (is_constant(p.rows, 1) && !is_constant(is_idle, 0)) s.specialize(is_idle, variant(1, narrow));
  if (stages.dots) {
    s.specialize(takes_dots, stages.dots->arrange(plain, stages.output));
  } else if (!as_integer(p.rows) && smallest(p.rows) == 1 && !traffic.scattered) {
    const bool has_few =
        stages.panels.stage.defined() || typical(p.steps() * p.columns) > small_weights;
    s.specialize(simplify((p.rows <= 1) & !(has_few ? is_idle : Expr(false))), variant(1, wide));
    if (has_few) s.specialize(p.rows <= tile.rows, variant(tile.rows, tile));
  }
  return draft.finish(std::move(s), factors.name(rows.implementation), given.flops());
}

ScheduledKernel matmul(Draft& draft) {
  const Product p = matmul_product(draft.graph(), draft.anchor());
  const auto read = [&](const Expr& batch, const Expr& row, const Indices& k) {
    return draft.read(draft.anchor().inputs[0], p.left_at(batch, row, k));
  };
  const Factors factors(draft, p);
  const bool is_staged = is_costly(draft, factors);
  return tiled_product(draft, p,
                       {is_constant(p.rows, 1) ? "matrix-vector" : "matmul",
                        {.row_elements = p.depth[0], .stages_rows = is_staged},
                        read},
                       factors);
}

}  // namespace tw::cpu
