#include "strategy/cpu/factors.h"

#include "ir/simplify.h"
#include "strategy/cpu/tile.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// Fewer rows do not repay rounding the weights in each run.
constexpr std::int64_t min_rows_to_round = 16;

}  // namespace

Factors::Factors(Draft& draft, const Node& contraction)
    : sum_type(cpu::sum_type(draft.graph()[contraction.outputs[0]].dtype)),
      data_type(sum_type),
      draft_(draft),
      node_(contraction),
      multiplier_{.data = sum_type, .weights = sum_type, .sum = sum_type} {
  if (contraction.inputs.size() < 3) return;
  zeros_ = draft.tensor(contraction.inputs[2]);
  use({draft.graph()[contraction.inputs[1]].dtype});
}

Factors::Factors(Draft& draft, const Product& p) : Factors(draft, draft.anchor()) {
  const ValueId weights = node_.inputs[1];
  const int max_rows = is_constant(p.rows, 1) && !draft.shares_weights() ? 1 : 2;
  if (is_quantized()) use({.weights = draft.graph()[weights].dtype, .max_rows = max_rows});
  if (sum_type != DType::Float32) return;
  // A word that ran on past a window's channels would multiply what lies there, maybe a NaN.
  int max_steps = 8;
  while (p.depth.size() > 1 && !can_prove(p.depth.back() % max_steps == 0)) max_steps /= 2;
  // Rounded panels of a table would be a second copy of it. Encoded ones stay as they are.
  const bool repays = draft.is_foldable(weights)
                          ? !draft.is_table(weights) || draft.encoded(weights)
                          : typical(p.rows) >= min_rows_to_round;
  use({.rounds = repays, .max_rows = max_rows, .max_steps = max_steps});
}

void Factors::use(const Multiplication& job) {
  multiplier_ = fastest_multiplier(draft_.target(), job);
  std::tie(data_type, parts, stack) = std::tuple(multiplier_.data, multiplier_.k, multiplier_.m);
}

Expr Factors::zero_point(const Expr& position) const {
  return draft_.read(node_.inputs[2], Indices(zeros_.rank(), position));
}

Expr Factors::data(const Expr& element, const Expr& position) const {
  const Expr value = cast(data_type, element);
  if (!is_quantized() || draft_.graph()[node_.inputs[0]].dtype == data_type) return value;
  // Flipping the top bit moves the data and its zero point alike.
  return keeps_zero_point() ? value ^ cast(data_type, integer(DType::UInt8, 128))
                            : value - cast(data_type, zero_point(position));
}

Expr Factors::data(const Expr& element, const Expr& inside, const Expr& position) const {
  return data(select(inside, element, is_quantized() ? zero_point(position) : Expr(0)), position);
}

Expr Factors::padding(const Expr& position) const {
  return keeps_zero_point() ? data(zero_point(position), position) : constant(data_type, 0.0);
}

Expr Factors::multiply(const Part& data, const Expr& weights) const {
  return dot(multiplier_, make_word(data_type, parts, data), weights);
}

Expr Factors::lane_weight(const Expr& weight) const {
  if (!is_quantized()) return cast(sum_type, weight);
  // Even with its other weights zero, a dot product is faster than a multiplication in 32 bits.
  return make_word(DType::Int16, fastest_multiplier(draft_.target(), {DType::Int16}).k,
                   [&](int part) { return part == 0 ? weight : 0; });
}

Expr Factors::multiply_lanes(const Expr& element, const Expr& inside, const Expr& position,
                             const Expr& weight) const {
  if (!is_quantized()) return cast(sum_type, select(inside, element, 0)) * weight;
  const Expr zero = zero_point(position);
  const Expr value =
      cast(weight.dtype(), select(inside, element, zero)) - cast(weight.dtype(), zero);
  return dot(fastest_multiplier(draft_.target(), {DType::Int16}), value, weight);
}

std::string Factors::name(const std::string& implementation) const {
  if (rounds()) return implementation + ", " + std::string(dtype_name(data_type));
  return is_quantized() ? implementation + ", int8" : implementation;
}

}  // namespace tw::cpu
