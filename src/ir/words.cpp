#include "ir/words.h"

#include <algorithm>

#include "ir/polynomial.h"
#include "support/check.h"
#include "target/multipliers.h"

namespace tw {
namespace {

DType word_type(std::int64_t bytes) { return bytes == 4 ? DType::Int32 : DType::UInt64; }

/// The part at `place` in a word of elements of type `part`, in the wider type `sum`.
Expr widened_part(const Expr& word, int place, DType part, DType sum) {
  const Expr bits = word >> 8 * size_of(part) * place;
  if (part == DType::BFloat16) return bitcast(sum, cast(DType::UInt32, bits) << 16);
  return cast(sum, cast(part, bits));
}

}  // namespace

Expr make_word(std::span<const Expr> parts) {
  if (parts.size() == 1) return parts[0];
  const int bytes = size_of(parts[0].dtype());
  const DType raw = bytes == 1 ? DType::UInt8 : DType::UInt16;
  const auto bits = [&](const Expr& part) {
    return cast(word_type(bytes * std::ssize(parts)),
                is_float(part.dtype()) ? bitcast(raw, part) : cast(raw, part));
  };
  Expr word = bits(parts[0]);
  for (int i = 1; i < std::ssize(parts); ++i) word = word | bits(parts[i]) << 8 * bytes * i;
  return word;
}

Expr make_word(DType type, int count, const std::function<Expr(int)>& part) {
  std::vector<Expr> parts(count);
  for (int place = 0; place < count; ++place) parts[place] = cast(type, part(place));
  return make_word(parts);
}

std::optional<Expr> first_load_of_word(const Expr& word) {
  if (word->kind != Kind::Or || word.dtype() != word_type(size_of(word.dtype())))
    return std::nullopt;
  std::vector<Expr> loads;
  visit(word, [&](const Expr& node) {
    if (node->kind == Kind::Load) loads.push_back(node);
  });
  if (loads.size() < 2 || size_of(loads[0].dtype()) > 2 ||
      std::ssize(loads) * size_of(loads[0].dtype()) != size_of(word.dtype())) {
    return std::nullopt;
  }
  for (int i = 0; i < std::ssize(loads); ++i) {
    const Expr& load = loads[i];
    if (!same(load->tensor, loads[0]->tensor) || load.dtype() == DType::Bool ||
        !is_constant((Polynomial(load->args[0]) - Polynomial(loads[0]->args[0])).to_expr(), i)) {
      return std::nullopt;
    }
  }
  return same(word, make_word(loads)) ? std::optional(loads[0]) : std::nullopt;
}

Expr dot(const Multiplier& multiplier, const Expr& data, const Expr& weights) {
  return finish_dot(multiplier, unfinished_dot(multiplier, data, weights));
}

Expr finish_dot(const Multiplier& multiplier, const Expr& sums) {
  if (!multiplier.saturates()) return sums;
  return dot(multiplier_named(multiplier.finished_by), sums, integer(DType::Int32, 0x10001));
}

Expr add_halves(const Expr& a, const Expr& b) {
  return ((a + b) & 0xFFFF) | ((a >> 16) + (b >> 16)) << 16;
}

std::optional<std::pair<Expr, Expr>> added_halves(const Expr& word) {
  if (word->kind != Kind::Or || word.dtype() != DType::Int32 || word->args[0]->kind != Kind::And)
    return std::nullopt;
  const Expr& sum = word->args[0]->args[0];
  if (sum->kind != Kind::Add || !same(word, add_halves(sum->args[0], sum->args[1])))
    return std::nullopt;
  return std::pair(sum->args[0], sum->args[1]);
}

Expr unfinished_dot(const Multiplier& multiplier, const Expr& data, const Expr& weights) {
  if (multiplier.k == 1 || (data->kind == Kind::Const && weights->kind == Kind::Const))
    return dot_meaning(multiplier, data, weights);
  const DType word = word_type(std::int64_t{multiplier.k} * size_of(multiplier.data));
  ensure(data.dtype() == word && weights.dtype() == word, "a dot product needs two whole words");
  return make_expr({.kind = Kind::Math,
                    .dtype = multiplier.sum,
                    .args = {data, weights},
                    .function = Math::Dot,
                    .name = std::string(multiplier.name)});
}

Expr dot_meaning(const Multiplier& multiplier, const Expr& data, const Expr& weights) {
  const DType sum = multiplier.sum;
  if (multiplier.k == 1) return cast(sum, data) * cast(sum, weights);
  const auto term = [&](int place) {
    return widened_part(data, place, multiplier.data, sum) *
           widened_part(weights, place, multiplier.weights, sum);
  };
  const auto pair = [&](int index) { return term(2 * index) + term(2 * index + 1); };
  if (multiplier.saturates()) {
    const DType narrow = multiplier_named(multiplier.finished_by).data;
    return make_word(narrow, multiplier.k / 2, [&](int index) {
      return clamp(pair(index), cast(sum, lowest(narrow)), cast(sum, highest(narrow)));
    });
  }
  Expr total = pair(0);
  for (int index = 1; index < multiplier.k / 2; ++index) total = total + pair(index);
  return total;
}

const Multiplier* multiplier_of(const Expr& expr) {
  return expr->kind == Kind::Math && expr->function == Math::Dot ? &multiplier_named(expr->name)
                                                                 : nullptr;
}

}  // namespace tw
