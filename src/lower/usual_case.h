#pragma once

#include <optional>
#include <vector>

#include "ir/stmt.h"

namespace tw {

/// A vectorized loop as it is where `condition` holds, which makes it simpler.
struct Version {
  Expr condition;
  Stmt loop;
};

/// Vectors cannot divide, so a choice that all lanes share is made first if it spares them that.
std::optional<Version> without_divisions(const Stmt& loop);

/// Whether the guard of a loop's tail counts as a border.
enum class Guards : std::uint8_t { Keep, Settle };

/// Away from the borders no index is clamped, mirrored, wrapped or checked, and no lane takes
/// padding in place of an element. `around` has the enclosing loops and lets, from the outside in.
std::optional<Version> without_borders(const Stmt& loop, const std::vector<Stmt>& around,
                                       Guards guards);

}  // namespace tw
