// The decisions about the loops of one stage of a searched schedule.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "schedule/state.h"
#include "target/target.h"

namespace tw::searched {

/// An option is as likely to be drawn as it is often in the list.
using Options = std::vector<std::int64_t>;

inline void add(Options& options, std::int64_t option, int weight) {
  options.insert(options.end(), weight, option);
}

/// A stage, and the name that its decisions go by whatever others are taken.
struct Subject {
  Tensor stage;
  std::string label;
  bool copies_squares = false;  ///< Whether it stores a transposition that is done in a buffer.

  std::int64_t decide(std::string_view kind, std::int64_t plain, Options options) const;
};

/// The elements that a stage's innermost loops cover: some rows of some vectors.
struct Tile {
  int row_axis = none, vector_axis = none;
  std::int64_t rows = 1, vectors = 1, lanes = 1;

  std::int64_t width() const { return vectors * lanes; }
};

/// Where the sums of a tile are.
enum class Sums : std::uint8_t {
  InPlace,
  InRegisters,  ///< In a stage of their own, whose loops are still plain.
  OnStack,      ///< The same, but moved on before they are read, so that their reader stays rolled.
};

struct Arranged {
  /// The loops that other stages can be computed in. The tile's own is the last of the stage's.
  std::vector<Loop> homes;

  std::optional<Loop> tile_loop;  ///< Each iteration is one box of the size of `tile`.
  Tile tile;
  Tensor reducer;  ///< The stage that has the reduction now, if it is tiled.
  Sums sums = Sums::InPlace;
};

/// Gives a stage these loops: blocks, slabs of its reduction, tiles in a block, the reduction, and
/// the tile's rows and vectors. Only a stage at the root has blocks, which threads can share.
Arranged arrange_loops(Schedule& s, const Subject& subject, const Target& target);

/// For a stage of which one tile is computed at a time: unrolls that inside any reduction.
Arranged fill_tile(Schedule& s, const Subject& subject, const Tile& tile);

/// The elements of a stage's widest type that fill a vector.
std::int64_t lanes_of(const Definition& definition, const Target& target);

/// Whether a load has its rows along one of a stage's axes, and jumps along the other.
bool is_turned(const Expr& load, const Expr& along, const Expr& across);

/// The distinct loads in a stage's formula.
std::vector<Expr> loads_in(const Definition& definition);

}  // namespace tw::searched
