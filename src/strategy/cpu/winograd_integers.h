// Winograd's transforms without fractions, at the points 0, ±1, ±2 and infinity. Transformed data
// and weights fit 16 bits. Their sums may wrap, but are right modulo 2^32, and so is a multiple of
// the result.
#pragma once

#include "strategy/cpu/winograd_transforms.h"
#include "strategy/product.h"

namespace tw::cpu::integers {

// Each gives all the rows of its transform along one axis, for tiles with `outputs` on a side.
Exprs data_rows(int outputs, const Sample& d);
Exprs weight_rows(int outputs, const Sample& g);
Exprs result_rows(int outputs, const Sample& m);

/// The result, from the multiple of it that the transforms of both axes give.
Expr unscaled(int outputs, const Expr& multiple);

/// Whether every result is small enough for that, whatever the data.
bool is_exact(int outputs, const Graph& graph, const Convolution& conv);

}  // namespace tw::cpu::integers
