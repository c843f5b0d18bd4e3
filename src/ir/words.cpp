#include "ir/words.h"

#include <algorithm>

#include "ir/polynomial.h"

namespace tw {

Expr make_word(std::span<const Expr> parts) {
  const int bytes = size_of(parts[0].dtype());
  const auto bits = [&](const Expr& part) {
    return cast(DType::Int32, cast(bytes == 1 ? DType::UInt8 : DType::UInt16, part));
  };
  Expr word = bits(parts[0]);
  for (int i = 1; i < std::ssize(parts); ++i) word = word | bits(parts[i]) << 8 * bytes * i;
  return word;
}

std::optional<Expr> first_load_of_word(const Expr& word) {
  if (word->kind != Kind::Or || word.dtype() != DType::Int32) return std::nullopt;
  std::vector<Expr> loads;
  visit(word, [&](const Expr& node) {
    if (node->kind == Kind::Load) loads.push_back(node);
  });
  if (loads.size() < 2 || loads.size() * size_of(loads[0].dtype()) != 4) return std::nullopt;
  for (int i = 0; i < std::ssize(loads); ++i) {
    const Expr& load = loads[i];
    if (!same(load->tensor, loads[0]->tensor) || !is_integer(load.dtype()) ||
        !is_constant((Polynomial(load->args[0]) - Polynomial(loads[0]->args[0])).to_expr(), i)) {
      return std::nullopt;
    }
  }
  return same(word, make_word(loads)) ? std::optional(loads[0]) : std::nullopt;
}

}  // namespace tw
