#pragma once

#include "ir/words.h"
#include "strategy/draft.h"
#include "strategy/product.h"
#include "target/multipliers.h"

namespace tw::cpu {

/// How a tile holds and multiplies the operands of a contraction. They take the types and the
/// words of the target's fastest multiplier for them.
class Factors {
 public:
  /// An element by its place in a word.
  using Part = std::function<Expr(int)>;

  /// These take one row at a time, and round nothing.
  Factors(Draft& draft, const Node& contraction);

  /// The fastest for `p`, the product of the draft's anchor.
  Factors(Draft& draft, const Product& p);

  DType sum_type, data_type;
  int parts = 1;  ///< The steps of the reduction that are taken at once.
  int stack = 1;  ///< The rows that share a vector. Their sums of one column are neighbours.

  bool is_quantized() const { return zeros_.defined(); }
  bool is_in_pairs() const { return is_quantized() && parts == 2; }
  bool rounds() const { return is_half(data_type); }
  double rate() const { return multiplier_.rate_on(draft_.target()); }

  /// For weights of which no pair adds up beyond 128; see small_bytes.h.
  void use_small_bytes() { use({.weights = DType::Int8, .saturates = true}); }

  /// An element of the data as a tile reads it. `position` picks the zero point.
  Expr data(const Expr& element, const Expr& position) const;

  /// The same, but what stands for zero unless the element is `inside`.
  Expr data(const Expr& element, const Expr& inside, const Expr& position) const;

  /// What stands for zero among such elements. Each sum is too large by this times its weights.
  Expr padding(const Expr& position) const;

  Expr weights(const Part& weight) const { return make_word(multiplier_.weights, parts, weight); }
  Expr multiply(const Part& data, const Expr& weights) const;

  // Where each lane has data of its own, as in a depthwise convolution, a step is one product.
  Expr lane_weight(const Expr& weight) const;

  /// The product is zero unless the element is `inside`.
  Expr multiply_lanes(const Expr& element, const Expr& inside, const Expr& position,
                      const Expr& weight) const;

  /// Such as "pointwise, int8".
  std::string name(const std::string& implementation) const;

 private:
  void use(const Multiplication& job);
  bool keeps_zero_point() const { return is_quantized() && size_of(data_type) == 1; }
  Expr zero_point(const Expr& position) const;

  Draft& draft_;
  const Node& node_;
  Multiplier multiplier_;
  Tensor zeros_;
};

}  // namespace tw::cpu
