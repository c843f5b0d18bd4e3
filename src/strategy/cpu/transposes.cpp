#include "strategy/cpu/transposes.h"

#include "lower/transpose_tiles.h"
#include "strategy/cpu/strides.h"

namespace tw::cpu {
namespace {

/// Vectors along a row of the result, in one task.
constexpr std::int64_t task_vectors = 64;

/// Two runs of axes. A load steps through memory along the rows, and the store along the columns.
struct Transposition {
  int first_row, last_row, first_column, last_column;
  std::int64_t lanes;
};

std::optional<Transposition> find_transposition(const Accesses& stage, const Target& target) {
  if (stage.definition().body || stage.definition().reduction) return {};
  const std::int64_t lanes = std::min(stage.lanes(target), max_tile_side);
  const int column = stage.last_axis(0, stage.rank());
  const int row = column == none ? none : stage.transposed_axis(column, lanes);
  if (row == none) return {};
  const Transposition found{stage.first_merged(0, row), row, stage.first_merged(row + 1, column),
                            column, lanes};
  if (typical(stage.points(found.first_row, row)) < lanes ||
      typical(stage.points(found.first_column, column)) < lanes) {
    return {};
  }
  return found;
}

}  // namespace

bool is_transpose(const Schedule& s, const Tensor& stage, const Target& target) {
  return find_transposition(Accesses(s, stage), target).has_value();
}

bool schedule_transpose(Schedule& s, const Nest& nest, const Target& target) {
  if (!nest.tenants.empty()) return false;
  const Accesses host(s, nest.host);
  const std::optional<Transposition> found = find_transposition(host, target);
  if (!found) return false;
  const auto [first_row, last_row, first_column, last_column, lanes] = *found;

  const std::vector<Loop> loops = own_loops(s, nest.host);
  const std::int64_t line = cache_line / size_of(nest.host.dtype());
  const auto [row_tile, row] = s.split(fuse_range(s, loops, first_row, last_row), line);
  const auto [vectors, lane] = s.split(fuse_range(s, loops, first_column, last_column), lanes);
  const auto [block, vector] = s.split(vectors, task_vectors);
  std::vector<Loop> outer(loops.begin(), loops.begin() + first_row);
  outer.insert(outer.end(), loops.begin() + last_row + 1, loops.begin() + first_column);
  outer.insert(outer.end(), loops.begin() + last_column + 1, loops.end());
  outer.insert(outer.end(), {block, row_tile});
  std::vector<Loop> order = outer;
  order.insert(order.end(), {vector, row, lane});
  s.reorder(order);
  s.vectorize(lane);
  // The shuffles of a vector cost about as much as four operations.
  if (!as_integers(nest.host.shape()) || repays_threads(4 * host.operations(target)))
    s.parallel(s.fuse(outer));
  return true;
}

}  // namespace tw::cpu
