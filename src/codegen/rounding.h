#pragma once

#include "ir/expr.h"

namespace tw {

/// Whether a sum of floats must not be fused with a product in it. What is subtracted often comes
/// from that same product, rounded, as the peak of a softmax does. Fused, the two would not cancel.
inline bool rounds_its_operands(const Expr& sum) {
  return sum->kind == Kind::Sub && sum->args[0]->kind != Kind::Const &&
         sum->args[1]->kind != Kind::Const;
}

}  // namespace tw
