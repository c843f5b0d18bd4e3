// Weights that arrive with each run have to be put into panels by the kernel that uses them.
#pragma once

#include "strategy/cpu/panels.h"

namespace tw::cpu {

/// The distance in memory between neighbours along `axis`, in the largest tensor that `element`
/// reads, if that is a constant.
std::optional<std::int64_t> stride_along(const Expr& element, const Expr& axis);

/// The same for each axis of the depth of a product's weights.
std::vector<std::optional<std::int64_t>> depth_strides(Draft& draft, ValueId weights,
                                                       const Product& p);

/// Whether the weights of one column lie together, as in a matrix of [N, K] or in filters of OIHW.
bool runs_along_depth(Draft& draft, ValueId weights, const Product& p);

/// As `make_panels`, for such weights. Every load happens, so that squares of them can be turned
/// by shuffles. The last vector therefore repeats the last column, and no further one is stored.
Tensor make_turned_panels(const Tile& tile, const Shape& outer, const Shape& depth,
                          const Expr& columns, const Weight& weight);

/// Computes a stage of panels in each iteration of a loop, or else whole.
void schedule_packing(Schedule& s, const Tensor& panels, std::optional<Loop> at,
                      const Target& target);

/// The input that a stage reads its weights from, unless data chooses among them.
Tensor source_of(const Tensor& stage);

}  // namespace tw::cpu
