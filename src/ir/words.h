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

/// The instruction alone. One that saturates gives a word with a 16-bit sum for each pair of
/// products, which `finish_dot` adds up.
Expr unfinished_dot(const Multiplier& multiplier, const Expr& data, const Expr& weights);
Expr finish_dot(const Multiplier& multiplier, const Expr& sums);

/// Adds two such words half by half. If `word` is such a sum, `added_halves` gives the two.
Expr add_halves(const Expr& a, const Expr& b);
std::optional<std::pair<Expr, Expr>> added_halves(const Expr& word);

/// `unfinished_dot` in plain arithmetic. It stands in wherever the instruction cannot be used.
Expr dot_meaning(const Multiplier& multiplier, const Expr& data, const Expr& weights);

/// The multiplier of a `Math::Dot`, and null for any other expression.
const Multiplier* multiplier_of(const Expr& expr);

}  // namespace tw
