// Elementwise arithmetic, comparisons, logic and casts.
#include <cmath>

#include "import/onnx/operators.h"

namespace tw::onnx {
namespace {

Converter unary(std::string_view op) {
  return [op](Call& call) { return Terms{elementwise(op, {call.input(0)})}; };
}

Converter binary(std::string_view op, bool swapped = false) {
  return [op, swapped](Call& call) {
    return Terms{elementwise(op, {call.input(swapped ? 1 : 0), call.input(swapped ? 0 : 1)})};
  };
}

Converter variadic(std::string_view op) {
  return [op](Call& call) {
    Term result = call.input(0);
    for (const Term& next : call.inputs(1)) result = elementwise(op, {result, next});
    return Terms{result};
  };
}

/// For functions of floats that ONNX defines on integers too.
Converter through_floats(std::string_view op) {
  return [op](Call& call) {
    const Term x = call.input(0);
    const DType type = is_float(x.dtype()) ? x.dtype() : DType::Float64;
    return Terms{cast(x.dtype(), elementwise(op, {cast(type, x)}))};
  };
}

Terms mean(Call& call) { return {variadic("add")(call)[0] / call.inputs().size()}; }

Terms power(Call& call) {
  const Term x = call.input(0);
  const Term y = call.input(1);
  if (const auto known = y.known_elements(); known && known->size() == 1 && y.rank() <= x.rank()) {
    const double exponent = as_number((*known)[0]).value_or(0);
    if (exponent == 1) return {x};
    if (exponent == 2) return {x * x};
    if (exponent == 3) return {x * x * x};
  }
  DType type = DType::Float64;
  if (x.dtype() == y.dtype()) type = x.dtype();
  if (!is_float(x.dtype()) && !is_float(y.dtype())) type = DType::Int64;
  return {cast(x.dtype(), elementwise("power", {cast(type, x), cast(type, y)}))};
}

Terms modulo(Call& call) { return binary(call.flag("fmod") ? "fmod" : "modulo")(call); }

Terms bit_shift(Call& call) {
  call.text("direction");
  const bool left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return binary(left ? "shift_left" : "shift_right")(call);
}

Terms sign(Call& call) {
  const Term x = call.input(0);
  return {where(x > 0, 1, where(x < 0, -1, x))};
}

Terms is_infinite(Call& call) {
  const Term x = call.input(0);
  const Term never = call.composer.scalar(DType::Bool, false);
  const Term positive = call.flag("detect_positive", true) ? equal(x, HUGE_VAL) : never;
  const Term negative = call.flag("detect_negative", true) ? equal(x, -HUGE_VAL) : never;
  return {expand(positive | negative, x.shape())};
}

Terms cast_to(Call& call, DType type) {
  // These concern only 8-bit floats.
  call.ignore("saturate");
  call.ignore("round_mode");
  const Term x = call.input(0);
  return {x.dtype() == type ? x : elementwise("cast", {x}, {{"dtype", type}})};
}

Terms bit_cast(Call& call) {
  return {elementwise("bitcast", {call.input(0)}, {{"dtype", element_type(call.integer("to"))}})};
}

}  // namespace

Operators arithmetic_operators() {
  return {
      {"Abs", unary("abs")},
      {"Acos", unary("acos")},
      {"Acosh", unary("acosh")},
      {"Add", binary("add")},
      {"And", binary("bitwise_and")},
      {"Asin", unary("asin")},
      {"Asinh", unary("asinh")},
      {"Atan", unary("atan")},
      {"Atanh", unary("atanh")},
      {"BitCast", bit_cast},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary("bitwise_and")},
      {"BitwiseNot", unary("bitwise_not")},
      {"BitwiseOr", binary("bitwise_or")},
      {"BitwiseXor", binary("bitwise_xor")},
      {"Cast", [](Call& call) { return cast_to(call, element_type(call.integer("to"))); }},
      {"CastLike", [](Call& call) { return cast_to(call, call.input(1).dtype()); }},
      {"Ceil", unary("ceil")},
      {"Cos", unary("cos")},
      {"Cosh", unary("cosh")},
      {"Div", binary("divide")},
      {"Equal", binary("equal")},
      {"Erf", through_floats("erf")},
      {"Exp", unary("exp")},
      {"Floor", unary("floor")},
      {"Greater", binary("less", true)},
      {"GreaterOrEqual", binary("less_equal", true)},
      {"IsInf", is_infinite},
      {"IsNaN", [](Call& call) { return Terms{not_equal(call.input(0), call.input(0))}; }},
      {"Less", binary("less")},
      {"LessOrEqual", binary("less_equal")},
      {"Log", unary("log")},
      {"Max", variadic("maximum")},
      {"Mean", widened(mean)},
      {"Min", variadic("minimum")},
      {"Mod", modulo},
      {"Mul", binary("multiply")},
      {"Neg", unary("negative")},
      {"Not", unary("bitwise_not")},
      {"Or", binary("bitwise_or")},
      {"Pow", widened(power)},
      {"Reciprocal", [](Call& call) { return Terms{1 / call.input(0)}; }},
      {"Relu", unary("relu")},
      {"Round", unary("round")},
      {"Sigmoid", unary("sigmoid")},
      {"Sign", sign},
      {"Sin", unary("sin")},
      {"Sinh", unary("sinh")},
      {"Sqrt", unary("sqrt")},
      {"Sub", binary("subtract")},
      {"Sum", widened(variadic("add"))},
      {"Tan", unary("tan")},
      {"Tanh", unary("tanh")},
      {"Where",
       [](Call& call) { return Terms{where(call.input(0), call.input(1), call.input(2))}; }},
      {"Xor", binary("bitwise_xor")},
  };
}

}  // namespace tw::onnx
