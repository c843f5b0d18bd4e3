// The sigmoid and the tanh of 16-bit fixed-point numbers, as LiteRT approximates them. Its results
// are a few steps from the true ones, and a recurrent network would let those add up.
#pragma once

#include "ops/terms.h"

namespace tw::tflite {

/// Takes `Int32` within 16 bits, and gives `Int32` in steps of 2^-15. It is a table of the
/// magnitudes, which any number of operands can share.
class FixedActivation {
 public:
  /// Of numbers in steps of 2^-12.
  static FixedActivation sigmoid(Composer& composer);

  /// Of numbers in steps of 2^-`fraction_bits`, which lies in [9, 15].
  static FixedActivation tanh(Composer& composer, int fraction_bits);

  Term operator()(const Term& x) const;

 private:
  FixedActivation(Term table, int mirror) : table_(table), mirror_(mirror) {}

  Term table_;
  int mirror_;  ///< The sum of the results for a number and for its negative.
};

}  // namespace tw::tflite
