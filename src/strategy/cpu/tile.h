// The register tile that every product of matrices is made of.
#pragma once

#include "strategy/draft.h"

namespace tw::cpu {

/// A block of sums that stays in registers. Each step of the reduction loads `vectors` of weights,
/// and multiplies them by one number for each row.
struct Tile {
  std::int64_t rows, vectors, lanes;
  std::int64_t streams = 1;  ///< Its stored panels are dealt in turn to so many runs of memory.

  /// The columns of a panel.
  std::int64_t width() const { return vectors * lanes; }

  /// The columns that are computed, where `columns` are wanted: only whole vectors.
  Expr padded(const Expr& columns) const;

  /// The cycles that one step of the reduction takes over a whole matrix.
  double cycles(const Machine& machine, std::int64_t all_rows, std::int64_t columns) const;
};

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

/// Arithmetic on 16-bit floats is done in `Float32`.
inline DType sum_type(DType type) { return is_half(type) ? DType::Float32 : type; }

/// Whether an element takes no more than a load, so that a tile can afford to repeat it.
bool is_plain_load(const Expr& element);

}  // namespace tw::cpu
