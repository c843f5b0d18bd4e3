// A product with weights that are small integers in blocks. The rows are rounded to integers in the
// same blocks, so that each block is summed by an integer multiplier and scaled once.
#include <numeric>

#include "ir/simplify.h"
#include "strategy/cpu/implementations.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/planes.h"
#include "strategy/estimate.h"
#include "strategy/stored_weights.h"
#include "te/definition.h"

namespace tw::cpu {
namespace {

using enum DType;

/// Longer blocks would let one large element spoil too many, and shorter ones repay no integers.
constexpr std::int64_t longest_block = 32;
constexpr std::int64_t shortest_block = 16;

constexpr std::int64_t panel_width = 16;

/// So few rows each decode the weights for themselves.
constexpr std::int64_t few_rows = 2;

/// The levels take the place of the multiplier's data, which may be unsigned.
const Multiplier& multiplier_for(const Encoding& encoding, const Target& target) {
  return fastest_multiplier(target, {.weights = Int8, .saturates = encoding.level_bits() < 8});
}

/// The run of the depth along which only the levels change.
std::int64_t block_of(const Graph& graph, const Encoded& weights, const Product& p) {
  std::int64_t block = std::gcd(longest_block, typical(p.depth[0]));
  for (std::size_t i = weights.encoding->level_fields; i < weights.planes.size(); ++i)
    block = std::gcd(block, PlanePanels(graph, p, weights.planes[i], {}).runs[0]);
  return block;
}

/// The first operand, with an element of about `levels * steps` in each place.
struct RoundedRows {
  std::int64_t block = 0;
  Tensor levels;
  Tensor steps, sums;  ///< By block.
  std::vector<Tensor> stages;
};

/// The sums are multiplied by `factor`.
RoundedRows round_rows(Draft& draft, const Product& p, std::int64_t block, DType type,
                       const Expr& factor) {
  RoundedRows rows{block};
  const auto stage = [&](const Expr& length, const auto& element, const char* name) {
    return rows.stages.emplace_back(te::compute({p.batches, p.rows, length}, element, name));
  };
  std::function<Expr(const Indices&)> value = [&](const Indices& i) {
    return draft.read(draft.anchor().inputs[0], p.left_at(i[0], i[1], {i[2]}));
  };
  if (!is_plain_load(value(te::axes_of({p.batches, p.rows, p.depth[0]}))))
    value = [left = stage(p.depth[0], value, "left")](const Indices& i) { return left(i); };
  const Expr blocks = simplify(p.depth[0] / block);
  const auto peak = [&](const Indices& i) {
    // Magnitudes have the order of their bits, where NaN is the greatest.
    const Expr k = te::reduce_axis(block);
    return te::reduce_max(bitcast(Int32, value({i[0], i[1], i[2] * block + k})) & INT32_MAX, {k});
  };
  const Tensor peaks = stage(blocks, peak, "peaks");
  const auto step = [&](const Indices& i) {
    return bitcast(Float32, max(peaks(i), 1 << 27)) / cast(Float32, highest(type));
  };
  rows.steps = stage(blocks, step, "steps");
  const auto level = [&](const Indices& i) {
    // Beside 1.5 * 2^23 the low bits of a float are the nearest integer.
    const Expr inverse = 1.0 / rows.steps(i[0], i[1], i[2] / block);
    return cast(type, bitcast(Int32, value(i) * inverse + 0x1.8p23));
  };
  rows.levels = stage(p.depth[0], level, "row_levels");
  const auto total = [&](const Indices& i) {
    const Expr k = te::reduce_axis(block);
    return te::sum(cast(Int32, rows.levels(i[0], i[1], i[2] * block + k)), {k});
  };
  const Tensor totals = stage(blocks, total, "totals");
  rows.sums = stage(
      blocks, [&](const Indices& i) { return cast(Float32, totals(i)) * rows.steps(i) * factor; },
      "row_sums");
  return rows;
}

/// The weights' levels as words of the multiplier. They are stored less the number that is given.
std::pair<Panels, int> pack_levels(Draft& draft, const Encoded& weights, const Product& p,
                                   const Tile& tile, const Multiplier& multiplier) {
  const Encoding& encoding = *weights.encoding;
  const bool fills_signed_part = multiplier.data == Int8 && encoding.level_bits() == 8;
  const int bias = encoding.least + (fills_signed_part ? 128 : 0);
  std::vector<std::pair<PlanePanels, Tensor>> fields;
  for (std::size_t i = 0; i < encoding.level_fields; ++i) {
    PlanePanels layout(draft.graph(), p, weights.planes[i], encoding.fields[i]);
    layout.lay_in_words(multiplier.k, bias);
    fields.emplace_back(layout, layout.pack(draft, p, tile, weights.planes[i]));
  }
  const auto word = [&](const Indices& batch, const Indices& step, const Expr& column) {
    Expr joined;
    int below = 0;
    for (const auto& [layout, panels] : fields) {
      const Expr bits = layout.word(panels, batch, step, column);
      joined = below == 0 ? bits : joined | bits << below;
      below += layout.field.bits;
    }
    return joined;
  };
  const Shape steps{simplify(p.depth[0] / multiplier.k)};
  const Tile plain{tile.rows, tile.vectors, tile.lanes};
  return {{fields[0].second, lay_out(plain, {p.batches}, steps, p.columns, word)}, bias};
}

struct Stages {
  RoundedRows rows;
  Panels panels;
  Tensor block_sums, sums, output;
};

Stages define_stages(Draft& draft, const Encoded& weights, const Product& p, const Tile& tile) {
  const Multiplier& multiplier = multiplier_for(*weights.encoding, draft.target());
  const Product stored = as_stored(draft, p);
  const std::int64_t block = block_of(draft.graph(), weights, stored);
  const std::int64_t steps = block / multiplier.k;
  Stages stages;
  int bias = 0;
  std::tie(stages.panels, bias) = pack_levels(draft, weights, stored, tile, multiplier);
  std::vector<Weight> planes(weights.encoding->level_fields, [](auto&&...) { return Expr(0); });
  while (planes.size() < weights.planes.size())
    planes.push_back(pack_plane(draft, weights, planes.size(), stored, tile).entry);
  const auto block_at = [&](const Expr& batch, const Expr& index, const Expr& column) {
    Exprs entries;
    for (const Weight& plane : planes) entries.push_back(plane({batch}, {index * block}, column));
    Affine parts = weights.parts(entries);
    parts.zero = simplify(cast(Float32, bias - parts.zero));
    return parts;
  };
  // A zero that all blocks share is applied to the rows' sums, once.
  const Affine sample = block_at(0, 0, 0);
  const bool shares_zero = as_number(sample.zero) && is_constant(sample.offset, 0);
  const RoundedRows& rows = stages.rows =
      round_rows(draft, p, block, multiplier.weights, shares_zero ? sample.zero : 1.0);

  const std::int64_t greatest_pair = 2L * INT8_MAX * ((1 << weights.encoding->level_bits()) - 1);
  const bool stays_narrow = multiplier.saturates() && steps * greatest_pair <= INT16_MAX;
  const auto block_sum = [&](const Indices& i) {
    const Expr k = te::reduce_axis(steps);
    const Expr step = i[1] * steps + k;
    const Expr row = make_word(multiplier.weights, multiplier.k, [&](int part) {
      return rows.levels(i[0], i[2], step * multiplier.k + part);
    });
    const Expr sums = unfinished_dot(
        multiplier, read_panels(stages.panels.stage, {stored_batch(draft, p, i[0])}, {step}, i[3]),
        row);
    return stays_narrow ? te::reduce(sums, {k}, add_halves, integer(Int32, 0))
                        : te::sum(finish_dot(multiplier, sums), {k});
  };
  const Shape domain{p.batches, p.rows, tile.padded(p.columns)};
  const Expr blocks = simplify(p.depth[0] / block);
  stages.block_sums = te::compute({p.batches, blocks, p.rows, domain[2]}, block_sum, "block_sums");

  const Term term = [&](const Indices& i, const Indices& k) {
    const Affine w = block_at(stored_batch(draft, p, i[0]), k[0], i[2]);
    const Expr levels = stages.block_sums(i[0], k[0], i[1], i[2]);
    const Expr row_sum = rows.sums(i[0], i[1], k[0]);
    Expr sum = cast(Float32, stays_narrow ? finish_dot(multiplier, levels) : levels) *
               rows.steps(i[0], i[1], k[0]);
    if (shares_zero) return (sum + row_sum) * w.step;
    if (!is_constant(w.zero, 0)) sum = sum + w.zero * row_sum;
    return is_constant(w.offset, 0) ? sum * w.step : sum * w.step + w.offset * row_sum;
  };
  stages.sums = sum_over(domain, {blocks}, term, "sums");

  const Indices i = te::axes_of(domain);
  const Element element{p.result_at(i[0], i[1], i[2]), stages.sums(i)};
  stages.output = draft.with_epilogue(i, element, i[2] < p.columns);
  return stages;
}

void arrange_rounding(Schedule& s, const RoundedRows& rows, bool is_parallel,
                      const Target& target) {
  for (const Tensor& stage : rows.stages) {
    if (same(stage, rows.levels)) {
      s.vectorize(s.split(own_loops(s, stage)[2], rows.block).second);
    } else {
      vectorize_stage(s, stage, target);
    }
    // Where a row has only one block, the vectors have split the rows.
    const std::vector<Loop> loops = own_loops(s, stage);
    if (is_parallel) s.parallel(s.fuse({loops[0], loops[1]}));
  }
}

Schedule arrange(Schedule s, const Stages& stages, const Product& p, const Blocking& b,
                 const Target& target) {
  const bool is_tall = b.tile.rows > 1;
  if (!is_tall) s.compute_inline(stages.panels.stage);
  const std::vector<Loop> own = own_loops(s, stages.output);
  const ProductLoops loops = schedule_product(
      s, {stages.output, stages.sums, {own[0]}, {own[1]}, own[2], -2, 1, stages.block_sums}, b,
      p.rows);
  arrange_rounding(s, stages.rows, is_tall && b.parallel, target);
  if (!is_tall) return s;
  stages.panels.decode_at(s, loops.piece, b.tile);
  if (is_worth_prefetching(stages.panels.stored))
    s.prefetch(stages.panels.stored, loops.piece, loops.steps);
  return s;
}

}  // namespace

bool multiplies_blocks(const Draft& draft) {
  const Node& node = draft.anchor();
  const std::optional<Encoded> weights = draft.encoded(stored_weights(draft));
  if (!node.attrs.contains("round_rows") || !weights || weights->dtype != Float32) return false;
  const Encoding& encoding = *weights->encoding;
  const int bits = encoding.level_bits();
  const bool is_plain_binary = bits <= 8 && encoding.greatest - encoding.least + 1 == 1 << bits;
  return is_plain_binary && multiplier_for(encoding, draft.target()).k > 1 &&
         block_of(draft.graph(), *weights, as_stored(draft, matmul_product(draft.graph(), node))) >=
             shortest_block;
}

ScheduledKernel block_product(Draft& draft) {
  const Target& target = draft.target();
  const Product p = matmul_product(draft.graph(), draft.anchor());
  const Encoded weights = draft.encoded(stored_weights(draft)).value();
  const std::int64_t lanes = target.vector_bytes() / size_of(Int32);
  const std::int64_t vectors = std::max<std::int64_t>(panel_width / lanes, 2);
  // The integer sums need half of 16 registers, and the float ones then wait in the cache.
  const std::int64_t sums = target.vector_registers() > 16 ? 12 : 8;
  Tile tile{std::min(sums / vectors, typical(p.rows)), vectors, lanes};
  const Expr height = draft.shares_weights() ? size_variable("rows") : p.rows;
  tile.streams =
      count_streams({p.batches, height, p.columns, p.depth}, tile, weights.encoding->level_bits());
  const Stages stages = define_stages(draft, weights, p, tile);

  const Schedule plain = draft.begin({stages.output});
  const auto variant = [&](const Expr& count, const Tile& own) {
    const Blocking b = choose_blocks(target, {p.batches, count, p.columns, p.depth},
                                     {.row_elements = p.depth[0]}, Int8, {own});
    return arrange(plain, stages, p, b, target);
  };
  const Tile wide = across_panels(target, tile);
  Schedule s = can_prove(p.rows <= few_rows) ? variant(1, wide) : variant(p.rows, tile);
  if (smallest(p.rows) <= few_rows) {
    if (const Expr is_idle = leaves_threads_idle(p, wide); !is_constant(is_idle, 0))
      s.specialize(simplify((p.rows <= few_rows) & is_idle), variant(1, {1, vectors, lanes}));
    if (!as_integer(p.rows)) s.specialize(p.rows <= few_rows, variant(1, wide));
  }
  return draft.finish(std::move(s), "matmul, blocks", p.flops());
}

}  // namespace tw::cpu
