// Elementwise operators. Those with no integer form of their own work on the real numbers.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "import/composites.h"
#include "import/tflite/operators.h"
#include "import/tflite/quantized.h"
#include "import/tflite/schema.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

using X = const Term&;

Operator unary(std::string_view name, const std::function<Term(X)>& formula) {
  return {name, [=](const Call& call) { return call.from_real(formula(call.real(0))); }};
}

Operator unary(std::string_view name, std::string_view op) {
  return unary(name, [=](X x) { return elementwise(op, {x}); });
}

Operator binary(std::string_view name, const std::function<Term(X, X)>& formula) {
  return {name,
          [=](const Call& call) { return call.from_real(formula(call.real(0), call.real(1))); }};
}

Operator binary(std::string_view name, std::string_view op) {
  return binary(name, [=](X a, X b) { return elementwise(op, {a, b}); });
}

double scale_of(const Call& call, int position) {
  return call.input_tensor(position).quantization.scale();
}

double output_scale(const Call& call) { return call.output_tensor().quantization.scale(); }

Term steps_of(const Call& call, int position) {
  return centered(call.input(position), call.input_tensor(position).quantization);
}

/// Some kernels work out their factor in single precision.
double narrowed(double value) { return static_cast<float>(std::min<double>(value, 1e30)); }

/// Both operands are brought to one scale, with 20 bits to spare.
Term add(const Call& call, bool subtracts) {
  const Activation activation =
      to_activation(subtracts ? options_of<schema::Sub>(call.op).activation()
                              : options_of<schema::Add>(call.op).activation());
  const auto combine = [&](X a, X b) { return subtracts ? a - b : a + b; };
  if (!is_in_bytes(call, 2)) {
    return call.from_real(activate(combine(call.real(0), call.real(1)), activation));
  }
  constexpr int unit = 1 << 20;
  const double common = 2 * std::max(scale_of(call, 0), scale_of(call, 1));
  const auto aligned = [&](int i) {
    const double factor = scale_of(call, i) / common;
    return factor == 0.5 ? steps_of(call, i) * (unit / 2)
                         : requantize(steps_of(call, i) * unit, Reals{factor}, {});
  };
  const Term first = aligned(0);
  return requantize(combine(first, aligned(1)), Reals{common / (unit * output_scale(call))},
                    levels_of(call.output_tensor(), activation));
}

Term multiply(const Call& call) {
  const Activation activation = to_activation(options_of<schema::Mul>(call.op).activation());
  if (!is_in_bytes(call, 2))
    return call.from_real(activate(call.real(0) * call.real(1), activation));
  const double factor =
      narrowed(narrowed(scale_of(call, 0) * scale_of(call, 1)) / output_scale(call));
  return requantize(steps_of(call, 0) * steps_of(call, 1), Reals{factor},
                    levels_of(call.output_tensor(), activation));
}

Term divide(const Call& call) {
  const Activation activation = to_activation(options_of<schema::Div>(call.op).activation());
  return call.from_real(activate(call.real(0) / call.real(1), activation));
}

Term add_all(const Call& call) {
  Term sum = call.real(0);
  for (int i = 1; i < std::ssize(call.inputs()); ++i) sum = sum + call.real(i);
  return call.from_real(sum);
}

Operator rectifier(std::string_view name, Activation activation) {
  return {name, [=](const Call& call) {
            if (!is_in_bytes(call)) return call.from_real(activate(call.real(0), activation));
            return requantize(steps_of(call, 0),
                              Reals{narrowed(scale_of(call, 0) / output_scale(call))},
                              levels_of(call.output_tensor(), activation));
          }};
}

Term leaky_relu(const Call& call) {
  const double alpha = options_of<schema::LeakyRelu>(call.op).alpha();
  if (!is_in_bytes(call) || !(alpha >= 0)) {
    const Term x = call.real(0);
    return call.from_real(where(x > 0, x, x * alpha));
  }
  const Term x = steps_of(call, 0);
  const auto scaled = [&](double slope) {
    return requantize(x, Reals{narrowed(narrowed(scale_of(call, 0) * slope) / output_scale(call))},
                      levels_of(call.output_tensor()));
  };
  return where(x >= 0, scaled(1), scaled(alpha));
}

Term parametric_relu(const Call& call) {
  if (!is_in_bytes(call, 2)) {
    const Term x = call.real(0);
    return call.from_real(where(x >= 0, x, x * call.real(1)));
  }
  const auto scaled = [&](X steps, double scale) {
    return requantize(steps, Reals{narrowed(narrowed(scale) / output_scale(call))},
                      levels_of(call.output_tensor()));
  };
  const Term x = steps_of(call, 0);
  const Term positive = scaled(x, scale_of(call, 0));
  return where(x >= 0, positive,
               scaled(x * steps_of(call, 1), scale_of(call, 0) * scale_of(call, 1)));
}

Term shift_right(X x, int bits) { return elementwise("shift_right", {x, bits}); }

/// Ties go away from zero.
Term shift_to_nearest(X x, int bits) {
  bits = std::min(bits, 30);
  return bits <= 0 ? x : shift_right(x + shift_right(x, 31) + (1 << (bits - 1)), bits);
}

/// In fixed point of 16 bits. Its errors lean one way, so real numbers would drift from it.
Term hard_swish(const Call& call) {
  const auto multiplier = [&](double scale) {
    return to_multiplier(narrowed(scale_of(call, 0) / 128 / scale));
  };
  if (!is_in_bytes(call) || multiplier(output_scale(call)).exponent > 0) {
    const Term x = call.real(0);
    return call.from_real(x * clip(x + 3, 0, 6) * (1.0 / 6));
  }
  const auto times = [](X x, const Multiplier& m) {
    const auto fraction = std::min<std::int64_t>((m.fraction + (1 << 15)) >> 16, INT16_MAX);
    return shift_right(x * fraction + (1 << 14), 15);
  };
  const auto saturated = [](X x, int bits) { return clip(x * (1 << bits), INT16_MIN, INT16_MAX); };
  const Term x = steps_of(call, 0) * 128;
  // The gate runs from -1 to 1 as the input runs from -3 to 3.
  const Multiplier slope = multiplier(3.0 / 32768);
  const Term gate = slope.exponent > 0
                        ? saturated(times(saturated(x, std::min(slope.exponent - 1, 15)), slope), 1)
                        : shift_to_nearest(times(x, slope), -slope.exponent);
  const Multiplier factor = multiplier(output_scale(call));
  const Term whole = shift_right(gate + (1 << 15), 1) * times(x, factor);
  const Term gated = shift_right(where(whole < 0, whole + INT16_MAX, whole), 15);
  const Levels to = levels_of(call.output_tensor());
  return cast(to.dtype,
              clip(shift_to_nearest(gated, -factor.exponent) + to.zero_point, to.low, to.high));
}

/// Rounds to the levels of a range, which is moved so that zero is one of them.
Term fake_quantize(const Call& call) {
  const auto& options = options_of<schema::FakeQuant>(call.op);
  if (options.is_narrow()) throw Unsupported("a narrow range is not supported");
  const std::int64_t bits = options.bits();
  const double range = narrowed(double{options.high()} - options.low());
  if (bits < 1 || bits > 16 || !(range > 0 && range < 1e30)) {
    throw InvalidModel("it needs a range that is not empty, and 1 to 16 bits");
  }
  const double last = (1 << bits) - 1;
  const double step = narrowed(range / last);
  const double zero = std::clamp(std::round(narrowed(-options.low() / step)), 0.0, last);
  const double low = narrowed(-zero * step);
  const Term level = (clip(call.input(0), low, (last - zero) * step) - low) * narrowed(1 / step);
  return cast(DType::Float32, round_to_int32(level)) * step + low;
}

Term gelu(const Call& call) {
  const Term x = call.real(0);
  return call.from_real(tw::gelu(x, options_of<schema::Gelu>(call.op).is_approximate()));
}

Term change_quantization(const Call& call) {
  if (!call.input_tensor(0).is_quantized()) return quantize(call.input(0), call.output_tensor());
  const Levels levels = levels_of(call.output_tensor());
  const double factor = scale_of(call, 0) / output_scale(call);
  if (factor != 1) return requantize(steps_of(call, 0), Reals{factor}, levels);
  return cast(levels.dtype, clip(steps_of(call, 0) + levels.zero_point, levels.low, levels.high));
}

/// The condition of SELECT may be a vector that picks whole rows.
Term choose(const Call& call, bool by_rows) {
  const Term& condition = call.input(0);
  if (condition.dtype() != DType::Bool) throw InvalidModel("the condition must be boolean");
  const bool picks_rows = by_rows && condition.rank() == 1;
  return where(picks_rows ? along_axis(condition, 0, call.input(1).rank()) : condition,
               call.input(1), call.input(2));
}

Term floor_divide(X a, X b) { return is_float(a.dtype()) ? floor(a / b) : (a - a % b) / b; }

Term convert(const Call& call) {
  const Term x = call.input(0);
  const DType type = call.output_tensor().dtype();
  return x.dtype() == type ? x : elementwise("cast", {x}, {{"dtype", type}});
}

Term sign(X x) { return cast(x.dtype(), x > 0) - cast(x.dtype(), x < 0); }

Term atan2(X y, X x) {
  const Term turn = where((y < 0) | (1 / y < 0), y.composer().scalar(y.dtype(), -std::numbers::pi),
                          std::numbers::pi);
  const Term angle = where(equal(y, 0), y, elementwise("atan", {y / x}));
  return where((x < 0) | (1 / x < 0), angle + turn, angle);
}

}  // namespace

Operators arithmetic_operators() {
  using C = const Call&;
  return {
      {"ADD", [](C call) { return add(call, false); }},
      {"ADD_N", add_all},
      {"CAST", convert},
      {"DEQUANTIZE", [](C call) { return cast(DType::Float32, call.real(0)); }},
      {"DIV", divide},
      {"FAKE_QUANT", fake_quantize},
      {"GELU", gelu},
      {"HARD_SWISH", hard_swish},
      {"LEAKY_RELU", leaky_relu},
      {"MAXIMUM", [](C call) { return maximum(call.input(0), call.input(1)); }},
      {"MINIMUM", [](C call) { return minimum(call.input(0), call.input(1)); }},
      {"MUL", multiply},
      {"PRELU", parametric_relu},
      {"QUANTIZE", change_quantization},
      {"SELECT", [](C call) { return choose(call, true); }},
      {"SELECT_V2", [](C call) { return choose(call, false); }},
      {"SUB", [](C call) { return add(call, true); }},
      rectifier("RELU", Activation::Relu),
      rectifier("RELU6", Activation::Relu6),
      rectifier("RELU_N1_TO_1", Activation::ReluMinus1To1),
      unary("ABS", "abs"),
      unary("CEIL", "ceil"),
      unary("COS", "cos"),
      unary("ELU", [](X x) { return where(x > 0, x, exp(x) - 1); }),
      unary("EXP", "exp"),
      unary("FLOOR", "floor"),
      unary("LOG", "log"),
      unary("LOGICAL_NOT", "bitwise_not"),
      unary("LOGISTIC", "sigmoid"),
      unary("NEG", "negative"),
      unary("RELU_0_TO_1", [](X x) { return clip(x, 0, 1); }),
      unary("ROUND", "round"),
      unary("RSQRT", [](X x) { return 1 / sqrt(x); }),
      unary("SIGN", sign),
      unary("SIN", "sin"),
      unary("SQRT", "sqrt"),
      unary("SQUARE", [](X x) { return x * x; }),
      unary("TANH", "tanh"),
      binary("ATAN2", atan2),
      binary("BITWISE_XOR", "bitwise_xor"),
      binary("EQUAL", "equal"),
      binary("FLOOR_DIV", floor_divide),
      binary("FLOOR_MOD", "modulo"),
      binary("GREATER", [](X a, X b) { return a > b; }),
      binary("GREATER_EQUAL", [](X a, X b) { return a >= b; }),
      binary("LESS", "less"),
      binary("LESS_EQUAL", "less_equal"),
      binary("LOGICAL_AND", "bitwise_and"),
      binary("LOGICAL_OR", "bitwise_or"),
      binary("NOT_EQUAL", "not_equal"),
      binary("POW", "power"),
      binary("RIGHT_SHIFT", "shift_right"),
      binary("SQUARED_DIFFERENCE", [](X a, X b) { return (a - b) * (a - b); }),
  };
}

}  // namespace tw::tflite
