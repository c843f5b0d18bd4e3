// Operators that ONNX and TFLite both have, composed from the core.
#pragma once

#include "ops/terms.h"

namespace tw {

Term gelu(const Term& x, bool approximate);

/// `x` under `shape`, whose sizes it must have.
Term shaped(const Term& x, const Shape& shape, const std::string& role);

/// `count` copies of the whole of `x`, one after another along `axis`.
Term repeat(const Term& x, int axis, const Expr& count);

/// Consecutive parts along `axis`, which must cover it.
Terms cut(const Term& x, std::int64_t axis, const Exprs& sizes);

/// Reverses the start of each sequence. There is one of `lengths` for each index of `batch_axis`.
Term reverse_starts(const Term& x, const Term& lengths, std::int64_t time_axis,
                    std::int64_t batch_axis);

/// The row-major positions of the true elements.
Term true_positions(const Term& mask);

}  // namespace tw
