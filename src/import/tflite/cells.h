// One step of each recurrent operator, apart from how the steps follow each other.
#pragma once

#include <functional>

#include "import/tflite/quantized.h"

namespace tw::tflite {

struct Cell {
  /// What depends on the input alone, for all steps at once. Some may be undefined.
  Terms driven;

  /// The inputs that hold the state, the output's first, and the widths of their rows.
  std::vector<std::pair<int, Expr>> state;

  /// From one step's part of `driven` and the state to the next state.
  std::function<Terms(const Terms& driven, const Terms& state)> step;
};

/// The data of a sequence, and further data that has weights of its own, if any.
struct Sequence {
  Term data, extra;
};

enum Gate : std::uint8_t { InputGate, ForgetGate, CellGate, OutputGate };

/// One direction of an LSTM. An operand with a tensor for each gate is given by its first input.
struct Lstm {
  static constexpr int absent = -4;

  int weights = 1;
  int state = 18;
  int norms = absent, extra_weights = absent;
  Activation activation = Activation::Tanh;
  double cell_limit = 0, output_limit = 0;  ///< 0 is none.
  Range range = Range::Symmetric;

  int recurrent() const { return weights + 4; }
  int biases() const { return weights + 11; }
  int projection() const { return weights + 15; }
  int projection_bias() const { return weights + 16; }
  int peephole(int gate) const {
    return gate == CellGate ? absent : weights + 8 + std::min(gate, 2);
  }

  /// As `Cell::state`.
  std::vector<std::pair<int, Expr>> state_of(const Call& call) const;
};

/// On real numbers, or on those that quantized operands stand for.
Cell real_lstm(const Call& call, const Lstm& lstm, const Sequence& x);

/// With 8-bit data and a 16-bit cell, rounded as LiteRT rounds.
Cell integer_lstm(const Call& call, const Lstm& lstm, const Term& x);

/// The real numbers that an input of weights or biases stands for.
Term real_weights(const Call& call, int position);

/// The rows of real data times the transposed weights of an input. If those are bytes and the
/// operator's own data is real, the rows are quantized for the product.
Term linear(const Call& call, const Term& x, int weights, Range range);

/// The same for bytes with a zero point, in `Int32`.
Term integer_linear(const Call& call, const Term& x, std::int64_t zero_point, int weights);

/// An input's one scale, in the precision in which LiteRT combines scales for these operators.
float scale_of(const Call& call, int position);

}  // namespace tw::tflite
