#include "strategy/cpu/stencil.h"

#include <algorithm>
#include <bit>

#include "ir/interval.h"
#include "ir/polynomial.h"
#include "lower/lower.h"
#include "schedule/decisions.h"
#include "schedule/state.h"
#include "strategy/accesses.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

constexpr std::int64_t max_window = 32;
constexpr std::int64_t min_rows = 32;

/// Each row needs a register for its total. A symbolic count needs code for each smaller number.
constexpr std::int64_t max_tile_rows = 8;
constexpr std::int64_t max_symbolic_tile_rows = 3;

/// In all rows of a tile, which are written out.
constexpr double max_tile_operations = 200;

/// The first and last index along `axis` that some rows of `reader` read.
std::optional<std::pair<std::int64_t, std::int64_t>> rows_read(const std::vector<Expr>& loads,
                                                               int axis, const Definition& reader,
                                                               int reader_axis,
                                                               const Interval& rows) {
  ExprMap<Interval> intervals;
  for (const Expr& own : all_axes(reader)) intervals[own] = {0, own->extent - 1};
  intervals[reader.axes[reader_axis]] = rows;
  Interval all = bounds_of(loads[0]->args[axis], intervals);
  for (const Expr& load : loads) all = hull(all, bounds_of(load->args[axis], intervals));
  if (!all.is_bounded()) return std::nullopt;
  return std::pair{with_symbols_at(all.min, sample_size), with_symbols_at(all.max, sample_size)};
}

/// Whether neighbouring rows read the same vectors.
bool rows_overlap(const Stage& stage) {
  const Definition& definition = *stage.definition;
  const int row = stage.tensor.rank() - 2;
  return std::ranges::any_of(stage.reads, [&](const Tensor& source) {
    const std::vector<Expr> loads = loads_of(source, definition);
    const int axis = source.rank() - 2;
    const auto steps_by_one = [&](const Expr& load) {
      return is_constant(linear_stride(load->args[axis], definition.axes[row]).value_or(0), 1);
    };
    return axis >= 0 && window_size(loads, axis, definition, row) > 1 &&
           std::ranges::all_of(loads, steps_by_one);
  });
}

}  // namespace

std::int64_t window_size(const std::vector<Expr>& loads, int axis, const Definition& reader,
                         int reader_axis) {
  if (loads.empty() || std::ssize(loads) > max_expr_depth / 4) return 0;
  const std::int64_t middle = with_symbols_at(reader.axes[reader_axis]->extent, sample_size) / 2;
  const auto here = rows_read(loads, axis, reader, reader_axis, {middle, middle});
  // Of two rows, an index that wraps around has no bounds but the whole axis.
  const auto below = rows_read(loads, axis, reader, reader_axis, {middle + 4, middle + 5});
  if (!here || !below || below->first <= here->first) return 0;
  const std::int64_t size = here->second - here->first + 1;
  return size <= max_window ? size : 0;
}

bool schedule_stencil(Schedule& s, const Nest& nest, const Target& target) {
  const Tensor& host = nest.host;
  const Tensor& window = nest.tenants.empty() ? host : nest.tenants[0];
  const Stage stage = state_of(s).stages[state_of(s).find(window)];
  const Definition& definition = *stage.definition;
  const int rank = host.rank();
  if (rank < 2 || nest.tenants.size() > 1 || definition.body ||
      (nest.tenants.empty() ? definition.reduction.has_value()
                            : !is_read_in_place(s, window, host))) {
    return false;
  }
  const std::int64_t lanes = vector_lanes(s, window, target);
  const Expr& height = host.shape()[rank - 2];
  double operations = static_cast<double>(count_operations(definition.value) + 1);
  if (const auto& reduction = definition.reduction) {
    if (!is_constant(reduction->where, 1)) return false;
    for (const Expr& axis : reduction->axes)
      operations *= as_number(axis->extent).value_or(max_tile_operations);
  }
  const auto fit = static_cast<std::uint64_t>(max_tile_operations / std::max(operations, 1.0));
  if (fit < 2 || typical(height) < min_rows || typical(host.shape().back()) < lanes ||
      !rows_overlap(stage)) {
    return false;
  }

  std::vector<Loop> loops = own_loops(s, host);
  const std::int64_t limit = as_integer(height) ? max_tile_rows : max_symbolic_tile_rows;
  const auto [tile, vector, row, lane] = s.tile(
      loops[rank - 2], loops[rank - 1],
      decide_between("tile rows", std::min<std::int64_t>(std::bit_floor(fit), limit), 1, limit),
      std::min(lanes * decide("vectors", 1, {1, 2, 4}), max_lanes));
  s.unroll(row);
  s.vectorize(lane);
  loops.pop_back();
  loops.back() = tile;
  const double vectors =
      static_cast<double>(typical(product(host.shape()))) / static_cast<double>(lanes);
  if (!as_integers(host.shape()) || repays_threads(operations * vectors)) s.parallel(s.fuse(loops));
  if (nest.tenants.empty()) return true;

  s.compute_at(window, vector);
  loops = own_loops(s, window);
  std::rotate(loops.begin() + rank - 1, loops.begin() + rank, loops.end());
  s.reorder(loops);
  s.vectorize(loops.back());
  for (auto loop = loops.begin() + rank - 2; loop + 1 != loops.end(); ++loop) s.unroll(*loop);
  return true;
}

}  // namespace tw::cpu
