// Gates are 16-bit numbers in steps of 2^-12 before their activation, and of 2^-15 after it.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "import/tflite/cells.h"
#include "import/tflite/fixed_point.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

constexpr int gate_fraction_bits = 12;
constexpr int hidden_intermediate = 4;

Term wide(const Term& x) { return cast(DType::Int32, x); }
Term saturated(const Term& x) { return clip(x, INT16_MIN, INT16_MAX); }
Term scaled(const Term& x, float factor, const Levels& to = {}) {
  return requantize(x, Reals{factor}, to);
}

/// Ties go away from zero.
Term halved(const Term& x, int bits) {
  const Term sign = elementwise("shift_right", {x, 31});
  return elementwise("shift_right", {x + sign + (1 << (bits - 1)), bits});
}

Term limited(const Term& x, double limit, float scale, int most) {
  const double steps = std::min<double>(static_cast<float>(limit) / scale, most);
  return steps >= 1 ? clip(x, -static_cast<int>(steps), static_cast<int>(steps)) : x;
}

int fraction_bits(double scale) {
  const double bits = -std::log2(scale);
  if (!(std::abs(bits - std::round(bits)) < 1e-3 && bits > 8.5 && bits < 15.5)) {
    throw Unsupported(fmt::format(
        "the cell state has the scale {}, which is no power of two from 2^-15 to 2^-9", scale));
  }
  return static_cast<int>(std::lround(bits));
}

class IntegerStep {
 public:
  IntegerStep(const Call& call, const Lstm& lstm)
      : call_(call),
        lstm_(lstm),
        cell_bits_(fraction_bits(scale_of(call, lstm.state + 1))),
        sigmoid_(FixedActivation::sigmoid(call.composer)),
        gate_tanh_(FixedActivation::tanh(call.composer, gate_fraction_bits)),
        cell_tanh_(cell_bits_ == gate_fraction_bits
                       ? gate_tanh_
                       : FixedActivation::tanh(call.composer, cell_bits_)) {}

  Term drive(int gate, const Term& x) const {
    const int weights = lstm_.weights + gate;
    Term sums = integer_linear(call_, x, call_.input_tensor(0).quantization.zero_point(), weights);
    if (!has_norms()) sums = sums + call_.input(lstm_.biases() + gate);
    return saturated(scaled(sums, scale_of(call_, weights) * scale_of(call_, 0) / sum_scale(gate)));
  }

  Terms operator()(const Terms& driven, const Terms& state) const {
    const auto gate = [&](int which, const Term& cell) {
      return sum(which, driven[which], state[0], cell);
    };
    const Term old_cell = wide(state[1]);
    const Term forget = sigmoid_(gate(ForgetGate, old_cell));
    const Term input =
        driven[InputGate].defined() ? sigmoid_(gate(InputGate, old_cell)) : INT16_MAX - forget;
    const Term news = gate_tanh_(gate(CellGate, old_cell));
    const Term cell =
        limited(saturated(halved(forget * old_cell, 15) + halved(input * news, 30 - cell_bits_)),
                lstm_.cell_limit, scale_of(call_, lstm_.state + 1), INT16_MAX);
    const TensorDef& inner = call_.intermediate_tensor(hidden_intermediate);
    const Term hidden = scaled(sigmoid_(gate(OutputGate, cell)) * cell_tanh_(cell),
                               static_cast<float>(0x1p-30 / inner.quantization.scale()),
                               {DType::Int8, inner.quantization.zero_point(), INT8_MIN, INT8_MAX});
    return {call_.has_input(lstm_.projection()) ? project(hidden, inner.quantization) : hidden,
            cast(DType::Int16, cell)};
  }

 private:
  bool has_norms() const { return call_.has_input(lstm_.norms + ForgetGate); }

  float sum_scale(int gate) const {
    if (!has_norms()) return std::ldexp(1.0F, -gate_fraction_bits);
    return static_cast<float>(call_.intermediate_tensor(gate).quantization.scale());
  }

  Term sum(int gate, const Term& driven, const Term& hidden, const Term& cell) const {
    const int weights = lstm_.recurrent() + gate;
    const Term sums = integer_linear(
        call_, hidden, call_.input_tensor(lstm_.state).quantization.zero_point(), weights);
    const float step = scale_of(call_, weights) * scale_of(call_, lstm_.state);
    Term y = saturated(driven + scaled(sums, step / sum_scale(gate)));
    if (const int peephole = lstm_.peephole(gate); call_.has_input(peephole)) {
      const float factor = std::ldexp(scale_of(call_, peephole), -cell_bits_) / sum_scale(gate);
      y = saturated(y + scaled(cell * wide(call_.input(peephole)), factor));
    }
    return has_norms() ? normalized(gate, y) : y;
  }

  /// The mean and the normalized numbers are in steps of 2^-10.
  Term normalized(int gate, const Term& sums) const {
    const Term x = cast(DType::Int64, sums);
    const std::int64_t count =
        std::max<std::int64_t>(call_.composer.fixed("the number of cells", x.size(1)), 1);
    const float scale = scale_of(call_, lstm_.norms + gate);
    const Term mean = reduce("sum", x, {1}) * 1024 / count;
    const Term variance =
        (reduce("sum", x * x, {1}) * ((1 << 20) / count) - mean * mean) / (1 << 20);
    const int least = static_cast<int>(std::clamp(10000 * scale, 1.0F, 1e9F));
    const Term deviation = sqrt(cast(DType::Float32, where(variance < 1, least, variance)));
    const Term unit = round_to_int32(cast(DType::Float32, x * 1024 - mean) / deviation);
    const Term y =
        unit * wide(call_.input(lstm_.norms + gate)) + call_.input(lstm_.biases() + gate);
    return saturated(scaled(halved(y, 10), std::ldexp(scale, gate_fraction_bits)));
  }

  Term project(const Term& hidden, const Quantization& inner) const {
    Term sums = integer_linear(call_, hidden, inner.zero_point(), lstm_.projection());
    if (call_.has_input(lstm_.projection_bias()))
      sums = sums + call_.input(lstm_.projection_bias());
    const float step = scale_of(call_, lstm_.projection()) * static_cast<float>(inner.scale());
    const Term y = scaled(sums, step / scale_of(call_, lstm_.state),
                          levels_of(call_.input_tensor(lstm_.state)));
    return limited(y, lstm_.output_limit,
                   static_cast<float>(call_.output_tensor().quantization.scale()), INT8_MAX);
  }

  const Call& call_;
  Lstm lstm_;
  int cell_bits_;
  FixedActivation sigmoid_, gate_tanh_, cell_tanh_;
};

}  // namespace

Cell integer_lstm(const Call& call, const Lstm& lstm, const Term& x) {
  const IntegerStep step(call, lstm);
  Terms driven(4);
  for (int gate = call.has_input(lstm.weights) ? InputGate : ForgetGate; gate <= OutputGate;
       ++gate) {
    driven[gate] = step.drive(gate, x);
  }
  return {driven, lstm.state_of(call), step};
}

}  // namespace tw::tflite
