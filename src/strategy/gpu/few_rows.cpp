#include "strategy/gpu/few_rows.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "schedule/decisions.h"
#include "strategy/estimate.h"
#include "strategy/gpu/loops.h"
#include "strategy/gpu/product.h"
#include "strategy/stored_weights.h"
#include "te/definition.h"

namespace tw::gpu {
namespace {

/// So many rows share each decoded weight, in chunks of the depth that keep the code short.
constexpr std::int64_t rows_at_once = 4;
constexpr std::int64_t chunk_of_several = 8;

/// Tiles are as low as a fixed number of rows, but high where that is open.
constexpr std::int64_t max_fixed_rows = 8;
constexpr std::int64_t max_open_rows = 16;

/// A block's columns are a whole cache line of a GPU, or half of one where blocks would be few.
constexpr std::int64_t wide_panel = 32;
constexpr std::int64_t narrow_panel = 16;

std::int64_t panel_width(const Draft& draft, const Product& p) {
  const std::int64_t blocks = smallest(p.batches) * typical(p.columns) / wide_panel;
  return decide("columns of a block",
                blocks >= 4 * draft.target().gpu.multiprocessors ? wide_panel : narrow_panel,
                {narrow_panel, wide_panel});
}

/// The stages for groups of so many rows.
class RowGroups {
 public:
  RowGroups(Draft& draft, const Product& p, const KnownWeights& weights, const Shape& domain,
            std::int64_t rows, std::int64_t width)
      : rows_(rows), width_(width) {
    const std::int64_t chunk = rows > 1 ? std::min(weights.chunk, chunk_of_several) : weights.chunk;
    const std::int64_t run = std::min(weights.run, chunk);
    const std::int64_t chunks = ceil_div(as_integer(p.depth[0]).value(), chunk);
    const std::int64_t turns = ceil_div(chunks, block_threads * vector_lanes / width);
    const std::int64_t teams = ceil_div(chunks, turns);
    const Expr runs = turns * teams * chunk / run;

    if (stored_weights(draft) != draft.anchor().inputs[1]) {
      chosen_ = te::compute(
          {p.batches}, [&](const Indices& i) { return stored_batch(draft, p, i[0]); }, "chosen");
    }
    const auto weight = [&](const Expr& batch, const Expr& k, const Expr& column) {
      return weights.parts(chosen_.defined() ? chosen_(batch) : batch, k, column);
    };
    const auto data = define_data(draft, p, chunks * chunk);

    // The levels of a run are summed first, and then scaled once.
    const Expr j = te::reduce_axis(run, "j");
    const auto by_levels = [&](const Indices& i) {
      const Expr k = i[1] * run + j;
      return te::sum(data(i[0], i[2], k) * weight(i[0], k, i[3]).level, {j});
    };
    run_sums_ = te::compute({domain[0], runs, domain[1], domain[2]}, by_levels, "run_sums");
    const auto of_team = [&](const Indices& i) {
      const Indices k{te::reduce_axis(turns, "turn"), te::reduce_axis(chunk / run, "run")};
      const Expr own = k[0] * teams + i[1];
      const Expr at = own * (chunk / run) + k[1];
      const Affine parts = weight(i[0], at * run, i[3]);
      Expr term = run_sums_(i[0], at, i[2], i[3]) * parts.step;
      if (!is_constant(parts.offset, 0)) {
        data_sums_ = te::compute(
            {domain[0], runs, domain[1]},
            [&](const Indices& d) { return te::sum(data(d[0], d[2], d[1] * run + j), {j}); },
            "data_sums");
        term = term + data_sums_(i[0], at, i[2]) * parts.offset;
      }
      return te::sum(term, k, simplify(own < chunks));
    };
    partial_ = te::compute({domain[0], teams, domain[1], domain[2]}, of_team, "partial");
    const Expr team = te::reduce_axis(teams, "team");
    sums = te::compute(
        domain, [&](const Indices& i) { return te::sum(partial_(i[0], team, i[1], i[2]), {team}); },
        "row_sums");
  }

  Tensor sums;

  void schedule(Schedule& s, const Tensor& output) const {
    std::vector<Loop> loops = s.get_loops(output);
    const auto [panel, column] = s.split(loops[2], width_);
    Loop group = loops[1];
    s.reorder({panel, group});
    s.bind(s.fuse({loops[0], panel}), GpuAxis::BlockX);
    if (rows_ > 1) {
      Loop row;
      std::tie(group, row) = s.split(group, rows_);
      s.bind(row, GpuAxis::ThreadY);
    } else {
      s.unroll(group);  // This leaves just the one row.
    }
    s.bind(column, GpuAxis::ThreadX);
    s.compute_at(sums, column);
    s.unroll(s.get_loops(sums).back());

    const Tensor own = s.cache_write(partial_);
    loops = s.get_loops(partial_);
    s.compute_at(partial_, group);
    const auto [vector, lane] = s.split(loops[3], vector_lanes);
    s.reorder({vector, loops[2], lane});
    s.bind(loops[1], GpuAxis::ThreadY);
    s.bind(vector, GpuAxis::ThreadX);
    s.unroll(loops[2]);
    s.vectorize(lane);

    // All that a turn does is unrolled, so that its loads are joined and start together.
    loops = s.get_loops(own);
    s.compute_at(own, vector);
    s.reorder({loops[4], loops[5], loops[2], loops[3]});
    for (const int axis : {5, 2, 3}) s.unroll(loops[axis]);
    for (const Tensor& stage : {run_sums_, data_sums_}) {
      if (!stage.defined()) continue;
      std::vector<Loop> inner = s.get_loops(stage);
      s.compute_at(stage, loops[4]);
      std::rotate(inner.begin() + 2, inner.end() - 1, inner.end());
      s.reorder(inner);
      for (const Loop loop : inner) s.unroll(loop);
    }
    if (chosen_.defined()) s.compute_at(chosen_, vector);
    if (data_.defined()) spread_over_grid(s, s.get_loops(data_), block_threads);
  }

 private:
  using Data = std::function<Expr(const Expr& batch, const Expr& row, const Expr& k)>;

  /// Every vector of columns reads all the data, so a formula gets a launch of its own.
  Data define_data(Draft& draft, const Product& p, std::int64_t padded) {
    const Data plain = [&](const Expr& batch, const Expr& row, const Expr& k) {
      return draft.read(draft.anchor().inputs[0], p.left_at(batch, row, {k}));
    };
    const Data with_zeros = [plain, &p](const Expr& batch, const Expr& row, const Expr& k) {
      return select(is_below(k, p.depth[0]), plain(batch, row, k), 0);
    };
    const Indices i = te::axes_of({p.batches, p.rows, padded});
    Data read = is_constant(p.depth[0], static_cast<double>(padded)) ? plain : with_zeros;
    const Expr sample = plain(i[0], i[1], i[2]);
    if (count_operations(sample->kind == Kind::Cast ? sample->args[0] : sample) > 1) {
      data_ = te::compute_over(i, read(i[0], i[1], i[2]), "data");
      read = data_;
    }
    // The rows that fill the last group repeat the last row.
    return [read, &p, repeats = rows_ > 1](const Expr& batch, const Expr& row, const Expr& k) {
      return read(batch, repeats ? min(row, p.rows - 1) : row, k);
    };
  }

  std::int64_t rows_, width_;
  Tensor chosen_, data_, run_sums_, data_sums_, partial_;
};

}  // namespace

std::optional<ScheduledKernel> matrix_vector(Draft& draft) {
  if (!KnownWeights::suit(draft)) return {};
  const Product p = matmul_product(draft.graph(), draft.anchor());
  const std::int64_t rows = as_integer(p.rows).value_or(0);
  if (rows < 1 || rows > max_fixed_rows || typical(p.columns) < narrow_panel) return {};
  const std::int64_t at_once = ceil_div(rows, ceil_div(rows, rows_at_once));
  const std::int64_t width = panel_width(draft, p);
  const Shape domain{p.batches, rounded_up(rows, at_once), rounded_up(p.columns, width)};
  const RowGroups groups(draft, p, KnownWeights(draft, p, p.steps(), domain[2]), domain, at_once,
                         width);
  const Indices i = te::axes_of(domain);
  const Tensor output = draft.with_epilogue(i, {p.result_at(i[0], i[1], i[2]), groups.sums(i)},
                                            (i[1] < rows) & (i[2] < p.columns));
  Schedule s = draft.begin({output});
  groups.schedule(s, output);
  return draft.finish(std::move(s), "matrix-vector", p.flops());
}

FewRows::FewRows(Draft& draft, const Product& p, const KnownWeights& weights, const Shape& domain)
    : rows_(p.rows) {
  if (as_integer(p.rows) || typical(p.columns) < narrow_panel) return;
  const std::int64_t width = std::gcd(panel_width(draft, p), typical(domain[2]));
  for (const auto& [rows, most] : {std::pair{1L, 1L}, {rows_at_once, max_open_rows}}) {
    if (smallest(p.rows) > most) continue;
    const RowGroups groups(draft, p, weights, domain, rows, width);
    variants_.push_back({simplify(p.rows <= most), rows, groups.sums,
                         std::bind_front(&RowGroups::schedule, groups)});
  }
}

Expr FewRows::sum(const Indices& i, Expr otherwise) const {
  for (const Variant& variant : variants_ | std::views::reverse)
    otherwise = select(variant.condition, variant.sums(i), otherwise);
  return otherwise;
}

/// A block goes through the groups of rows, and this spares it those that only pad a tile.
Expr FewRows::is_needed(const Indices& i) const {
  Expr holds = true;
  for (const Variant& variant : variants_ | std::views::reverse)
    holds = select(variant.condition, i[1] / variant.rows * variant.rows < rows_, holds);
  return holds;
}

void FewRows::specialize(Schedule& s, const Tensor& output) const {
  const Schedule plain = s;
  for (const Variant& variant : variants_) {
    Schedule own = plain;
    variant.schedule(own, output);
    s.specialize(variant.condition, own);
  }
}

}  // namespace tw::gpu
