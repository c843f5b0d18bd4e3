#pragma once

#include "ir/stmt.h"

namespace tw {

/// The most lanes for which this is done.
constexpr std::int64_t max_tile_side = 16;

/// Where the lanes of a flat load jump through memory while the loop around them steps along it,
/// copies a square of whole vectors to the stack and reads its columns, which become shuffles.
Stmt transpose_tiles(const Stmt& stmt);

}  // namespace tw
