#include "strategy/cpu/factors.h"

#include "ir/words.h"
#include "strategy/cpu/tile.h"

namespace tw::cpu {

Factors::Factors(Draft& draft, const Node& contraction)
    : sum_type(cpu::sum_type(draft.graph()[contraction.outputs[0]].dtype)),
      data_type(sum_type),
      draft_(draft),
      given_type_(draft.graph()[contraction.inputs[0]].dtype),
      weight_type_(sum_type) {
  if (contraction.inputs.size() < 3) return;
  zero_ = contraction.inputs[2];
  zeros_ = draft.tensor(zero_);
  const Target& target = draft.target();
  const bool in_bytes = draft.graph()[contraction.inputs[1]].dtype == DType::Int8;
  data_type = weight_type_ = DType::Int16;
  if (in_bytes && (target.has("dotprod") || target.has("avx512vnni") || target.has("avxvnni"))) {
    dot_ = target.is_arm() ? Math::DotBytes : Math::DotMixedBytes;
    data_type = target.is_arm() ? DType::Int8 : DType::UInt8;
    weight_type_ = DType::Int8;
  } else if (!target.is_arm()) {
    dot_ = Math::DotPairs;
  }
  if (dot_) parts = 4 / size_of(data_type);
}

void Factors::use_small_bytes() {
  dot_ = Math::DotSmallBytes;
  data_type = DType::UInt8;
  weight_type_ = DType::Int8;
  parts = 4;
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
  return dot_ ? make_word(list) : list[0];
}

Expr Factors::multiply(const Part& data, const Expr& weights) const {
  Exprs list;
  for (int part = 0; part < parts; ++part) list.push_back(cast(data_type, data(part)));
  return dot_ ? math(*dot_, {make_word(list), weights})
              : cast(sum_type, list[0]) * cast(sum_type, weights);
}

Expr Factors::lane_weight(const Expr& weight) const {
  if (!is_quantized()) return cast(sum_type, weight);
  const Expr narrow = cast(DType::Int16, weight);
  return draft_.target().is_arm() ? narrow : make_word(Exprs{narrow, integer(DType::Int16, 0)});
}

Expr Factors::multiply_lanes(const Expr& element, const Expr& inside, const Expr& position,
                             const Expr& weight) const {
  if (!is_quantized()) return cast(sum_type, select(inside, element, 0)) * weight;
  const Expr zero = zero_point(position);
  const Expr value =
      cast(weight.dtype(), select(inside, element, zero)) - cast(weight.dtype(), zero);
  // On x86 a dot product with half of its weights zero is twice as fast as a multiplication.
  return draft_.target().is_arm() ? cast(sum_type, value) * cast(sum_type, weight)
                                  : math(Math::DotPairs, {value, weight});
}

std::string Factors::name(const std::string& implementation) const {
  return is_quantized() ? implementation + ", int8" : implementation;
}

}  // namespace tw::cpu
