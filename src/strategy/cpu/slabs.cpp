#include "strategy/cpu/slabs.h"

#include <algorithm>

#include "ir/scalar.h"
#include "schedule/decisions.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// The width of the tiles that are fastest while the cache is not crowded.
constexpr std::int64_t usual_vectors = 3;

/// With so few rows, one tile takes them all and no weight is read twice.
constexpr std::int64_t few_rows = 8;

/// With fewer steps, adding to the sums in memory would show.
constexpr std::int64_t min_steps = 128;

/// Slabs of one size that have no more than `steps`, and are as few as can be.
Slab cut(const Ints& depth, std::int64_t steps) {
  int axis = static_cast<int>(depth.size()) - 1;
  std::int64_t inner = 1;
  while (axis > 0 && inner * depth[axis] <= steps) inner *= depth[axis--];
  std::int64_t size = std::min(steps / inner, depth[axis]);
  while (depth[axis] % size != 0) --size;
  return {axis, size, size * inner};
}

}  // namespace

std::optional<Slab> choose_slab(const Target& target, DType type, const Expr& rows,
                                const Expr& columns, const Shape& depth) {
  const std::optional<Ints> extents = as_integers(depth);
  if (!extents || !is_float(type) || typical(rows) <= few_rows) return {};
  const std::int64_t steps = typical(product(depth));
  const std::int64_t step_bytes = std::clamp<std::int64_t>(typical(columns) * size_of(type), 1,
                                                           usual_vectors * target.vector_bytes());
  const std::int64_t most = std::max(panel_budget(target) / step_bytes, 2 * min_steps);
  // Far below that, there is no choice worth measuring.
  if (2 * steps <= most || !decide("slabs", steps > most)) return {};
  // Half of it leaves room for a tile that is wider than usual.
  const std::int64_t wanted = decide_size("steps in a slab", most / 2, steps / 2);
  const Slab slab = cut(*extents, std::max(wanted, min_steps));
  return slab.steps >= min_steps ? std::optional(slab) : std::nullopt;
}

WeightLoops schedule_slabs(Schedule& s, Loop column, const Tensor& sums, Loop panel,
                           const Tile& tile, const Slab& slab) {
  const auto [vector, lane] = s.split(column, tile.lanes);
  s.unroll(vector);
  s.vectorize(lane);

  const int rank = sums.rank();
  std::vector<Loop> loops = own_loops(s, sums);
  std::vector<Loop> outer(loops.begin() + rank, loops.begin() + rank + slab.axis + 1);
  if (slab.size > 1) outer.back() = s.split(outer.back(), slab.size).first;
  const Tensor in_registers = s.rfactor(s.fuse(outer));

  s.compute_at(sums, panel);
  loops = own_loops(s, sums);
  const Loop piece = loops[rank];
  const auto [tiles, row] = s.split(loops[rank - 2], tile.rows, Tail::Balance);
  s.reorder({piece, tiles, row, loops[rank - 1]});
  unroll_tile(s, row, loops[rank - 1], tile);
  return {piece, accumulate_at(s, in_registers, tiles, tile)};
}

}  // namespace tw::cpu
