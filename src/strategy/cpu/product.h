// The product of a node, with its epilogue.
#pragma once

#include "strategy/cpu/panels.h"
#include "strategy/cpu/product_loops.h"

namespace tw::cpu {

/// How a tile reads the first operand of a product.
struct Rows {
  std::string implementation;
  Traffic traffic;

  /// Unless it is staged, it must be in the form of `Factors::data`, and allow the last axis of the
  /// depth to run on to the end of a word.
  std::function<Expr(const Expr& batch, const Expr& row, const Indices& k)> read;

  std::vector<Tensor> preparations;  ///< Stages that `read` needs, to be computed whole.

  /// If given, a term counts only where this holds, and tiles skip the others.
  std::function<Expr(const Expr& batch, const Expr& row, const Indices& k)> counts;
};

/// Has the rows be computed once into a stage, and gives that.
Tensor stage_rows(Rows& rows, const Product& p, const Factors& f);

/// Whether the first operand of the draft's anchor takes more than a load to become a factor.
bool is_costly(Draft& draft, const Factors& f);

/// The weights are the second operand of the draft's anchor.
ScheduledKernel tiled_product(Draft& draft, const Product& p, Rows rows, Factors factors);

ScheduledKernel matmul(Draft& draft);

}  // namespace tw::cpu
