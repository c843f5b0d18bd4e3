// What each operation means, for constant folding and the interpreter alike.
#pragma once

#include <cstddef>
#include <span>

#include "ir/expr.h"

namespace tw {

/// Wraps or rounds `value` to `type`.
Scalar normalize(DType type, Scalar value);

/// The result of a node that is a function of its operands' values alone.
Scalar apply_operation(const ExprNode& node, std::span<const Scalar> operands);

/// Element `position` of an array of `type`, which need not be aligned.
Scalar read_scalar(DType type, const std::byte* data, std::int64_t position);
void write_scalar(DType type, std::byte* data, std::int64_t position, Scalar value);

std::int64_t floor_div(std::int64_t a, std::int64_t b);
std::int64_t floor_mod(std::int64_t a, std::int64_t b);
inline std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return -floor_div(-a, b); }

}  // namespace tw
