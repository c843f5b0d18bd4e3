#pragma once

#include <string>

#include "graph/layout.h"
#include "graph/op.h"

namespace tw {

/// An operand whose layout an attribute names, seen as its dimensions.
struct LaidOut {
  /// `letters` gives the dimensions their order. The attribute `sizes_attr` has their sizes in that
  /// order; it may be empty unless the layout has padding. Throws `InvalidModel` if the operand's
  /// shape does not suit them.
  LaidOut(OpCall& call, int operand, const std::string& layout_attr, const std::string& sizes_attr,
          const std::string& letters);

  Expr operator()(const Indices& indices) const { return tensor(layout.stored_indices(indices)); }

  Tensor tensor;
  Layout layout;
  Shape sizes;
};

}  // namespace tw
