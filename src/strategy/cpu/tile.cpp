#include "strategy/cpu/tile.h"

#include <algorithm>
#include <bit>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "schedule/decisions.h"
#include "strategy/common_layouts.h"
#include "strategy/estimate.h"
#include "target/multipliers.h"

namespace tw::cpu {
namespace {

constexpr std::int64_t max_rows = 12;
constexpr std::int64_t max_vectors = 8;

/// Each row and each column of a dot product takes a register for its address.
constexpr std::int64_t max_dot_rows = 5;

constexpr double crowding_cost = 1.1;

/// A symbolic number of rows makes a copy of the tile for each smaller number.
constexpr std::int64_t max_symbolic_rows = 8;

/// Such a tile also has to work out its rows, which shows beside the few steps that integers take.
constexpr double uneven_integer_cost = 1.1;

double step_cycles(const Machine& machine, std::int64_t rows, std::int64_t vectors) {
  const auto sums = static_cast<double>(rows * vectors);
  // Weights come from the second-level cache, and so count double.
  const auto loads = static_cast<double>(rows + 2 * vectors);
  // Loads are never quite free, which also breaks ties.
  return std::max({sums / machine.multiply_add_units, loads / machine.loads_per_cycle,
                   machine.multiply_add_latency}) +
         loads / 16;
}

/// The tiles that could compute one product, and what each would cost.
struct TileSpace {
  const Target& target;
  DType type;
  Expr rows;
  std::int64_t columns;
  bool scattered;
  std::int64_t depth;

  std::int64_t lanes() const {
    return std::min<std::int64_t>(target.vector_bytes() / size_of(type),
                                  std::bit_ceil<std::uint64_t>(columns));
  }

  std::int64_t row_limit() const { return scattered ? target.machine.address_registers : max_rows; }

  /// The sums, the weights and one row's number must all stay in registers.
  std::int64_t rows_that_fit(std::int64_t vectors) const {
    // Without a fused multiply-add, the product needs a register as well. Where registers abound,
    // LLVM starts loads early, and spills a sum unless it is left two for that.
    const bool is_fused = is_float(type) && fastest_multiplier(target).accumulates;
    const std::int64_t spare = target.vector_registers() > 16 ? 3 : is_fused ? 1 : 2;
    return (target.vector_registers() - vectors - spare) / vectors;
  }

  std::int64_t widest() const {
    std::int64_t vectors = std::min(max_vectors, ceil_div(columns, lanes()));
    while (rows_that_fit(vectors) < 1) --vectors;
    return vectors;
  }

  /// Whether tiles of this height have to find out at run time how many rows they have.
  bool is_uneven(std::int64_t height) const {
    return !as_integer(rows) && (is_float(type) || !can_prove(rows % height == 0));
  }

  /// With few rows, threads divide the panels, and one that is narrower saves them little.
  double imbalance(const Tile& tile) const {
    const std::int64_t vectors = ceil_div(columns, lanes());
    const std::int64_t panels = ceil_div(vectors, tile.vectors);
    if (typical(rows) > streaming_rows || panels < many_panels) return 1;
    return static_cast<double>(panels * tile.vectors) / static_cast<double>(vectors);
  }

  double cycles(const Tile& tile) const {
    const double demand = static_cast<double>(depth * tile.width() * size_of(type)) /
                          static_cast<double>(panel_budget(target));
    // Where two panels alone overflow the cache, each tile of rows fetches part of the panel again.
    const double crowding = demand > 1 ? crowding_cost + std::max(demand - 2, 0.0) / 8 : 1;
    const double start = depth > 1 && is_float(type)
                             ? target.machine.cold_cycles * static_cast<double>(tile.vectors)
                             : 0;
    return (start + tile.cycles(target.machine, typical(rows), columns)) * crowding *
           imbalance(tile) * (is_integer(type) && is_uneven(tile.rows) ? uneven_integer_cost : 1);
  }

  Tile cheapest(std::int64_t max_width) const {
    Tile best{1, 1, lanes()};
    const std::int64_t most = std::min(widest(), ceil_div(max_width, lanes()));
    for (std::int64_t vectors = 1; vectors <= most; ++vectors) {
      if (!suits_common_layout(vectors * lanes())) continue;
      const std::int64_t tallest = std::min({rows_that_fit(vectors), row_limit(), typical(rows)});
      for (Tile tile{tallest, vectors, lanes()}; tile.rows > 0; --tile.rows) {
        if (is_uneven(tile.rows) && tile.rows > max_symbolic_rows) continue;
        if (cycles(tile) < cycles(best)) best = tile;
        if (as_integer(rows)) break;
      }
    }
    return best;
  }
};

}  // namespace

Expr Tile::padded(const Expr& columns) const {
  // A narrower last panel needs code of its own, for each width that it might have.
  const std::int64_t unit = as_integer(columns) && !along_depth ? lanes : width();
  return simplify(ceil_div(columns, unit) * unit);
}

double Tile::cycles(const Machine& machine, std::int64_t all_rows, std::int64_t columns) const {
  const std::int64_t tiles = ceil_div(all_rows, rows);
  const std::int64_t all_vectors = ceil_div(columns, lanes);
  const auto panel = [&](std::int64_t count) {
    if (count == 0) return 0.0;
    const std::int64_t taller = all_rows % tiles;
    return static_cast<double>(taller) * step_cycles(machine, all_rows / tiles + 1, count) +
           static_cast<double>(tiles - taller) * step_cycles(machine, all_rows / tiles, count);
  };
  const std::int64_t full_panels = all_vectors / vectors;
  return static_cast<double>(full_panels) * panel(vectors) + panel(all_vectors % vectors);
}

bool shares_cache_sets(const Machine& machine, std::int64_t row_bytes) {
  return row_bytes % (machine.first_cache.way_bytes() / 2) == 0;
}

Tile best_tile(const Target& target, DType type, const Expr& rows, const Expr& columns,
               bool scattered, std::int64_t depth, std::optional<std::int64_t> max_width) {
  const TileSpace space{target, type, rows, typical(columns), scattered, depth};
  const Tile best = space.cheapest(max_width.value_or(space.columns));
  const std::int64_t vectors = decide_between("tile vectors", best.vectors, 1, space.widest());
  // Tuning may go a little beyond the limits, which are cautious.
  const bool is_fixed = as_integer(rows).has_value();
  const std::int64_t limit = is_fixed ? space.row_limit() : max_symbolic_rows;
  const std::int64_t most = std::min({space.rows_that_fit(vectors), limit, typical(rows)});
  const std::int64_t beyond =
      is_fixed ? std::min({space.rows_that_fit(vectors) + 1, limit + 2, typical(rows)}) : most;
  return {decide_between("tile rows", vectors == best.vectors ? best.rows : most, (most + 1) / 2,
                         beyond),
          vectors, best.lanes};
}

Tile thin_tile(const Target& target, const Expr& rows, std::int64_t most_vectors,
               std::int64_t lanes, bool along_depth, std::int64_t most_rows) {
  // Open rows need code for each height.
  const std::int64_t all = std::max<std::int64_t>(as_integer(rows).value_or(2), 1);
  const std::int64_t height = ceil_div(all, ceil_div(all, most_rows));
  const std::int64_t fit = (target.vector_registers() - height - 1) / height;
  const auto vectors = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(fit));
  return {height, std::min(vectors, most_vectors), lanes, 1, true, along_depth};
}

Tile dot_tile(const Target& target, const Expr& rows, std::int64_t lanes) {
  std::vector<Tile> tiles;
  for (std::int64_t height = max_dot_rows; height > 0; --height)
    tiles.push_back(thin_tile(target, rows, memory_streams, lanes, true, height));
  // All do the same arithmetic, so loads decide. Among equals the tallest reads the weights least.
  const std::int64_t all = as_integer(rows).value_or(tiles[0].rows);
  return std::ranges::min(tiles, {}, [&](const Tile& tile) {
    return all * (memory_streams / tile.vectors) + ceil_div(all, tile.rows) * memory_streams;
  });
}

bool is_plain_load(const Expr& element) { return count_operations(element) <= 1; }

}  // namespace tw::cpu
