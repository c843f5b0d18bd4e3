#pragma once

#include "passes/fuse.h"

namespace tw {

/// Where a value lies inside the result of a concatenation.
struct Placement {
  ValueId whole;  ///< The outermost one.
  Expr offset;    ///< In elements, as the strides are.
  Exprs strides;
};

struct Parts {
  std::map<ValueId, Placement> written;  ///< Those that their kernels write straight into place.
  std::map<NodeId, std::vector<std::pair<ValueId, Placement>>>
      copied;  ///< The rest, by concatenation.
};

/// Lays out the parts of each node whose role is `Concat`.
Parts place_parts(const Setting& setting, const Fusion& fusion);

}  // namespace tw
