// Small integers side by side in an `Int32`, as the dot products take them.
#pragma once

#include "ir/expr.h"

namespace tw {

/// The parts have one type and fill the word. The first is the lowest.
Expr make_word(std::span<const Expr> parts);

/// If `word` was made of loads of neighbouring elements in flat memory, the first of them.
std::optional<Expr> first_load_of_word(const Expr& word);

}  // namespace tw
