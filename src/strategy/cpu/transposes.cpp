#include "strategy/cpu/transposes.h"

#include <algorithm>
#include <cmath>

#include "lower/transpose_tiles.h"
#include "schedule/decisions.h"
#include "strategy/cpu/strides.h"

namespace tw::cpu {
namespace {

/// Vectors along a row of the result, in one task.
constexpr std::int64_t task_vectors = 64;

/// Memory serves runs of so many bytes nearly at its full speed.
constexpr std::int64_t long_run = 1024;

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

/// The side of a square that fills a good part of the private cache, if the transposition is made
/// of many such and that cache is far too small for it.
std::optional<std::int64_t> side_of_block(const Accesses& stage, const Transposition& found,
                                          const Tensor& result, const Target& target) {
  const std::int64_t room = target.private_cache() / size_of(result.dtype());
  const auto most = static_cast<std::int64_t>(std::sqrt(room / 3)) / cache_line * cache_line;
  const std::int64_t side =
      std::clamp<std::int64_t>(most, cache_line, long_run / size_of(result.dtype()));
  const bool is_large = found.first_row == found.last_row &&
                        found.first_column == found.last_column &&
                        smallest(stage.extent(found.last_row)) >= side &&
                        smallest(stage.extent(found.last_column)) >= side &&
                        smallest(product(result.shape())) >= 4 * room;
  return is_large && decide("turn blocks", true) ? std::optional(side) : std::nullopt;
}

/// Turns each square in the cache and then stores it, so that memory sees only long runs.
void schedule_blocks(Schedule& s, const Tensor& result, const Transposition& found,
                     std::int64_t side) {
  const Tensor turned = s.cache_write(result);
  const std::vector<Loop> inner = own_loops(s, turned);
  std::vector<Loop> outer = own_loops(s, result);
  const auto [rows, row] = s.split(outer[found.last_row], side);
  const auto [columns, column] = s.split(outer[found.last_column], side);
  outer.erase(outer.begin() + found.last_column);
  outer.erase(outer.begin() + found.last_row);
  outer.insert(outer.end(), {columns, rows});
  std::vector<Loop> order = outer;
  order.insert(order.end(), {row, column});
  s.reorder(order);
  s.vectorize(s.split(column, found.lanes).second);
  const Loop block = s.fuse(outer);
  s.parallel(block);

  s.compute_at(turned, block);
  const auto [tile, in_tile] = s.split(inner[found.last_row], found.lanes);
  const auto [vector, lane] = s.split(inner[found.last_column], found.lanes);
  order = inner;
  order.erase(order.begin() + found.last_column);
  order.erase(order.begin() + found.last_row);
  order.insert(order.end(), {vector, tile, in_tile, lane});
  s.reorder(order);
  s.vectorize(lane);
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
  if (const auto side = side_of_block(host, *found, nest.host, target)) {
    schedule_blocks(s, nest.host, *found, *side);
    return true;
  }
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
