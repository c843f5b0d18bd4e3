#include "strategy/cpu/factors.h"

#include "ir/simplify.h"
#include "ir/words.h"
#include "strategy/cpu/tile.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// Fewer rows do not repay rounding the weights in each run.
constexpr std::int64_t min_rows_to_round = 16;

const Multiplier& lane_multiplier(const Target& target) {
  return fastest_multiplier(target, {DType::Int16});
}

}  // namespace

Factors::Factors(Draft& draft, const Node& contraction)
    : sum_type(cpu::sum_type(draft.graph()[contraction.outputs[0]].dtype)),
      data_type(sum_type),
      draft_(draft),
      given_type_(draft.graph()[contraction.inputs[0]].dtype),
      weight_type_(sum_type) {
  if (contraction.inputs.size() < 3) return;
  zero_ = contraction.inputs[2];
  zeros_ = draft.tensor(zero_);
  job_.weights =
      draft.graph()[contraction.inputs[1]].dtype == DType::Int8 ? DType::Int8 : DType::Int16;
  use(fastest_multiplier(draft.target(), job_));
}

Factors::Factors(Draft& draft, const Product& p) : Factors(draft, draft.anchor()) {
  if (!is_constant(p.rows, 1)) job_.max_rows = 2;
  if (sum_type == DType::Float32) {
    job_.rounds =
        draft.is_foldable(draft.anchor().inputs[1]) || typical(p.rows) >= min_rows_to_round;
    // A word that ran on past a window's channels would multiply what lies there, maybe a NaN.
    while (p.depth.size() > 1 && !can_prove(p.depth.back() % job_.max_steps == 0))
      job_.max_steps /= 2;
  }
  const Multiplier& best = fastest_multiplier(draft.target(), job_);
  if (is_quantized() || best.precision != Precision::Full) use(best);
}

void Factors::use(const Multiplier& multiplier) {
  multiplier_ = &multiplier;
  data_type = multiplier.data;
  weight_type_ = multiplier.weights;
  parts = multiplier.k;
  stack = multiplier.m;
  if (rounds()) gain_by_rounding = multiplier.rate_on(draft_.target());
}

void Factors::use_small_bytes() {
  job_.saturates = true;
  use(fastest_multiplier(draft_.target(), job_));
}

bool Factors::keeps_zero_point() const { return is_quantized() && size_of(data_type) == 1; }

Expr Factors::zero_point(const Expr& position) const {
  return draft_.read(zero_, Indices(zeros_.rank(), position));
}

Expr Factors::data(const Expr& element, const Expr& position) const {
  const Expr value = cast(data_type, element);
  if (!is_quantized() || given_type_ == data_type) return value;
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

Expr Factors::weights(const Part& weight) const {
  Exprs list;
  for (int part = 0; part < parts; ++part) list.push_back(cast(weight_type_, weight(part)));
  return make_word(list);
}

Expr Factors::multiply(const Part& data, const Expr& weights) const {
  Exprs list;
  for (int part = 0; part < parts; ++part) list.push_back(cast(data_type, data(part)));
  return multiplier_ != nullptr ? dot(*multiplier_, make_word(list), weights)
                                : list[0] * cast(sum_type, weights);
}

Expr Factors::lane_weight(const Expr& weight) const {
  if (!is_quantized()) return cast(sum_type, weight);
  // Even with its other weights zero, a dot product is faster than a multiplication in 32 bits.
  Exprs list(lane_multiplier(draft_.target()).k, integer(DType::Int16, 0));
  list[0] = cast(DType::Int16, weight);
  return make_word(list);
}

Expr Factors::multiply_lanes(const Expr& element, const Expr& inside, const Expr& position,
                             const Expr& weight) const {
  if (!is_quantized()) return cast(sum_type, select(inside, element, 0)) * weight;
  const Expr zero = zero_point(position);
  const Expr value =
      cast(weight.dtype(), select(inside, element, zero)) - cast(weight.dtype(), zero);
  return dot(lane_multiplier(draft_.target()), value, weight);
}

std::string Factors::name(const std::string& implementation) const {
  if (rounds()) return implementation + ", " + std::string(dtype_name(data_type));
  return is_quantized() ? implementation + ", int8" : implementation;
}

}  // namespace tw::cpu
