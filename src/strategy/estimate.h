// Rough amounts, for choices that affect speed and never results.
#pragma once

#include "te/definition.h"

namespace tw {

/// With so many rows, weights take longer to use than the next ones take to arrive from memory.
constexpr std::int64_t streaming_rows = 96;

/// A size in which whatever is open is ample, however it is derived from the symbols. Schedules
/// for ample sizes lose little on small ones, which have variants and formulas of their own.
std::int64_t typical(const Expr& size);

std::int64_t with_symbols_at(const Expr& size, std::int64_t symbol);

/// As for a batch of one image.
inline std::int64_t smallest(const Expr& size) { return with_symbols_at(size, 1); }

/// The loads and arithmetic that an element takes, apart from those of its indices.
std::int64_t count_operations(const Expr& value);

/// Counts each operation on floats once, whatever it costs.
Expr count_flops(const std::vector<Tensor>& outputs);

/// How often a definition's value is computed.
double count_points(const Definition& definition);

}  // namespace tw
