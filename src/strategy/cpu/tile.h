// The register tile that every product of matrices is made of.
#pragma once

#include "strategy/draft.h"

namespace tw::cpu {

/// A block of sums that stays in registers. Each step of the reduction loads `vectors` of weights,
/// and multiplies them by one number for each row.
struct Tile {
  std::int64_t rows, vectors, lanes;
  std::int64_t streams = 1;  ///< Its stored panels are dealt in turn to so many runs of memory.

  /// Whether it is the rows' numbers that wait in registers, while each vector is used up at once.
  bool is_thin = false;

  /// Whether the lanes run along the depth, so that each vector is one column's. The sums then have
  /// a last axis for the lanes, which their reader adds up.
  bool along_depth = false;

  /// The columns of a panel.
  std::int64_t width() const { return along_depth ? vectors : vectors * lanes; }

  /// The columns that are computed, where `columns` are wanted: only whole vectors.
  Expr padded(const Expr& columns) const;

  /// The cycles that one step of the reduction takes over a whole matrix.
  double cycles(const Machine& machine, std::int64_t all_rows, std::int64_t columns) const;
};

/// A core reads memory a third faster from this many places at once than from one.
constexpr std::int64_t memory_streams = 4;

/// From so many on, threads divide the panels between them.
constexpr std::int64_t many_panels = 8;

/// The most bytes of a panel: with the one that is being fetched, it leaves half the cache to rows.
inline std::int64_t panel_budget(const Target& target) { return target.private_cache() / 4; }

/// Whether rows that lie so far apart compete for a few sets of the first-level cache.
bool shares_cache_sets(const Machine& machine, std::int64_t row_bytes);

/// A tile takes fewer `scattered` rows: those that share sets of the cache, and those that are not
/// evenly spaced in memory, so that each needs a register for its address.
/// `depth` is the number of steps in a panel or a slab. Only tuning goes beyond `max_width`
/// columns.
Tile best_tile(const Target& target, DType type, const Expr& rows, const Expr& columns,
               bool scattered = false, std::int64_t depth = 1,
               std::optional<std::int64_t> max_width = {});

/// For a few rows, whose weights are read once and where they lie. With more than four, too few
/// registers would be left for the columns.
Tile thin_tile(const Target& target, const Expr& rows, std::int64_t most_vectors,
               std::int64_t lanes, bool along_depth, std::int64_t most_rows = 4);

/// For a few rows of which each column's weights are a stream from memory.
Tile dot_tile(const Target& target, const Expr& rows, std::int64_t lanes);

/// Adding up the lanes of one sum costs as much as turning this many steps of a column.
constexpr std::int64_t steps_per_dot = 16;

/// Arithmetic on 16-bit floats is done in `Float32`.
inline DType sum_type(DType type) { return is_half(type) ? DType::Float32 : type; }

/// Whether an element takes no more than a load, so that a tile can afford to repeat it.
bool is_plain_load(const Expr& element);

}  // namespace tw::cpu
