// Narrow numbers side by side in one word, and the products of words that multipliers compute.
#pragma once

#include "ir/expr.h"

namespace tw {

struct Multiplier;

/// The parts have one type and fill an `Int32` or a `UInt64`. The first is the lowest. A single
/// part is its own word.
Expr make_word(std::span<const Expr> parts);

/// The same, of `count` parts that are cast to `type`.
Expr make_word(DType type, int count, const std::function<Expr(int)>& part);

/// If `word` was made of loads of neighbouring elements in flat memory, the first of them.
std::optional<Expr> first_load_of_word(const Expr& word);

/// One sum of a multiplier, from a word of its data and a word of its weights.
Expr dot(const Multiplier& multiplier, const Expr& data, const Expr& weights);

/// The same in plain arithmetic. It stands in wherever the instruction cannot be used.
Expr dot_meaning(const Multiplier& multiplier, const Expr& data, const Expr& weights);

/// The multiplier of a `Math::Dot`, and null for any other expression.
const Multiplier* multiplier_of(const Expr& expr);

}  // namespace tw
