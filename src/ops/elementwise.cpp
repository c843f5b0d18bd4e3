// Operators with one formula for each element. Every input has the result's rank or rank 0, and
// each of its sizes is the result's or the constant 1.
#include <fmt/format.h>

#include "ops/family.h"

namespace tw {
namespace {

using Formula = std::function<Expr(const Exprs&, const Attrs&)>;

/// The element types that an operator takes.
struct Domain {
  std::string_view name;
  bool (*contains)(DType);
};

constexpr Domain anything{"any", [](DType) { return true; }};
constexpr Domain numbers{"numeric", [](DType type) { return type != DType::Bool; }};
constexpr Domain floats{"floating-point", is_float};
constexpr Domain integers{"integer", is_integer};
constexpr Domain bits{"boolean or integer", [](DType type) { return !is_float(type); }};

Tensor map_elements(OpCall& call, const Formula& formula, std::string name) {
  std::vector<Shape> shapes;
  for (const Tensor& input : call.inputs) shapes.push_back(input.shape());
  const auto element = [&](const Indices& indices) {
    Exprs operands;
    for (const Tensor& input : call.inputs) operands.push_back(read_broadcast(input, indices));
    return formula(operands, call.attrs);
  };
  return te::compute(common_shape(call, shapes), element, std::move(name));
}

/// The inputs from `first_typed` on share one type, which lies in `domain`.
Op elementwise(std::string name, int arity, Domain domain, Formula formula,
               std::vector<AttrSpec> attrs = {}, int first_typed = 0) {
  const auto define = [=](OpCall& call) -> Tensors {
    call.expect_inputs(arity);
    const Tensor& first = call.inputs[first_typed];
    if (!domain.contains(first.dtype())) {
      throw InvalidModel(
          fmt::format("{} needs {} inputs, not {}", name, domain.name, dtype_name(first.dtype())));
    }
    for (int i = first_typed; i < arity; ++i) expect_same_dtype(first, call.inputs[i]);
    return {map_elements(call, formula, name)};
  };
  return {name, std::move(attrs), define, true};
}

Op unary(std::string name, Domain domain, Expr (*formula)(const Expr&)) {
  return elementwise(std::move(name), 1, domain,
                     [=](const Exprs& x, const Attrs&) { return formula(x[0]); });
}

Op binary_op(std::string name, Domain domain, Expr (*formula)(const Expr&, const Expr&)) {
  return elementwise(std::move(name), 2, domain,
                     [=](const Exprs& x, const Attrs&) { return formula(x[0], x[1]); });
}

Op binary_op(std::string name, Domain domain, Kind kind) {
  return elementwise(std::move(name), 2, domain,
                     [=](const Exprs& x, const Attrs&) { return binary(kind, x[0], x[1]); });
}

Op math_op(Math function) {
  return elementwise(std::string(math_name(function)), 1, floats,
                     [=](const Exprs& x, const Attrs&) { return math(function, x); });
}

Expr nonzero(const Expr& divisor) { return require(divisor != 0, divisor, "division by zero"); }

/// Whether rounding the quotient down and rounding it toward zero agree.
Expr roundings_agree(const Expr& a, const Expr& b) {
  return ((a >= 0) & (b > 0)) | ((a < 0) & (b < 0)) | (a % b == 0);
}

/// Integers round toward zero.
Expr divide(const Expr& a, const Expr& b) {
  if (is_float(a.dtype())) return a / b;
  return a / nonzero(b) + cast(a.dtype(), !roundings_agree(a, b));
}

/// Has the sign of the dividend.
Expr fmod(const Expr& a, const Expr& b) {
  if (is_float(a.dtype())) return math(Math::Fmod, {a, b});
  return a % nonzero(b) - select(roundings_agree(a, b), integer(a.dtype(), 0), b);
}

/// Has the sign of the divisor.
Expr modulo(const Expr& a, const Expr& b) {
  if (!is_float(a.dtype())) return a % nonzero(b);
  const Expr rest = math(Math::Fmod, {a, b});
  return select((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest);
}

/// Integers wrap, and a negative power of one truncates toward zero.
Expr power(const Expr& base, const Expr& exponent) {
  if (is_float(base.dtype())) return pow(base, exponent);
  // Any power beyond 63 overflows, unless the base is -1, 0 or 1, for which the parity decides.
  const Expr small = select((exponent < 0) | (exponent > 63), 62 + (exponent & 1), exponent);
  Expr result = integer(base.dtype(), 1);
  Expr square = base;
  for (int bit = 1; bit < 64; bit *= 2) {
    result = select((small & bit) != 0, result * square, result);
    square = square * square;
  }
  return select((exponent < 0) & (abs(base) != 1), 0, result);
}

Expr sigmoid(const Expr& x) { return cast(x.dtype(), 1 / (1 + exp(-widen(x)))); }

/// Minus infinity in the mask wins, even over a NaN or an infinite score.
Expr add_or_mask(const Expr& score, const Expr& mask) {
  return select(mask == lowest(mask.dtype()), mask, score + mask);
}

Expr convert(const Exprs& x, const Attrs& attrs) {
  const DType type = attrs.dtype("dtype");
  if (type == DType::Bool && x[0].dtype() != DType::Bool) return x[0] != 0;
  return cast(type, x[0]);
}

Expr reinterpret(const Exprs& x, const Attrs& attrs) {
  const DType type = attrs.dtype("dtype");
  if (size_of(type) != size_of(x[0].dtype())) {
    throw InvalidModel(
        fmt::format("{} and {} differ in size", dtype_name(x[0].dtype()), dtype_name(type)));
  }
  return type == DType::Bool || x[0].dtype() == DType::Bool ? convert(x, attrs)
                                                            : bitcast(type, x[0]);
}

/// Takes a value, a scale and a zero point, whose type the integers have.
Op quantization(std::string name, Expr (*formula)(const Expr&, const Expr&, const Expr&)) {
  const auto define = [=](OpCall& call) -> Tensors {
    call.expect_inputs(3);
    expect_float(call.inputs[1]);
    const DType type = call.inputs[2].dtype();
    if (!is_integer(type) || size_of(type) > 4) {
      throw InvalidModel(fmt::format("{} is not a quantized type", dtype_name(type)));
    }
    return {map_elements(
        call, [=](const Exprs& x, const Attrs&) { return formula(x[0], x[1], x[2]); }, name)};
  };
  return {name, {}, define, true};
}

/// Ties go to even before the zero point is added.
Expr quantize(const Expr& x, const Expr& scale, const Expr& zero) {
  const DType type = zero.dtype();
  if (size_of(type) == 1 && x.dtype() == DType::Float32) {
    // Adding this leaves the nearest whole number in the low bits, and none of its own.
    constexpr double shifter = 0x1.8p23;
    const auto limit = [&](const Expr& end) {
      return cast(x.dtype(), end) - cast(x.dtype(), zero);
    };
    const Expr steps = clamp(x / scale, limit(lowest(type)), limit(highest(type)));
    return cast(type, bitcast(DType::Int32, steps + shifter) + cast(DType::Int32, zero));
  }
  const DType real = size_of(type) == 4 ? DType::Float64 : compute_type(x.dtype());
  const Expr level = cast(real, round(widen(x / scale))) + cast(real, zero);
  return cast(type, clamp(level, cast(real, lowest(type)), cast(real, highest(type))));
}

Expr dequantize(const Expr& x, const Expr& scale, const Expr& zero) {
  const Expr level = cast(DType::Int32, x) - cast(DType::Int32, zero);
  return cast(scale.dtype(), cast(compute_type(scale.dtype()), level) * widen(scale));
}

/// `x * multiplier / 2^31 / 2^shift + zero_point`, kept within [low, high], all in integers as
/// TFLite does it: the first division rounds ties up, and the second away from zero. The multiplier
/// is not negative, and the shift lies in [0, 30].
Expr requantize(const Exprs& x, const Attrs& attrs) {
  const std::int64_t zero = attrs.integer("zero_point");
  const Expr half = (integer(DType::Int32, 1) << x[2]) >> 1;
  Expr scaled = math(Math::ScaleByFraction, {x[0], x[1]});
  // Behind a ReLU it does not matter which way a negative number is rounded.
  if (attrs.integer("low") < zero) scaled = scaled + ((scaled >> 31) & -min(x[2], 1));
  Expr level = ((scaled + half) >> x[2]) + zero;
  if (attrs.integer("low") > INT32_MIN) level = max(level, attrs.integer("low"));
  if (attrs.integer("high") < INT32_MAX) level = min(level, attrs.integer("high"));
  return cast(attrs.dtype("dtype"), level);
}

}  // namespace

std::vector<Op> elementwise_ops() {
  std::vector<Op> ops = {
      binary_op("add", numbers, Kind::Add),
      binary_op("add_or_mask", floats, add_or_mask),
      binary_op("subtract", numbers, Kind::Sub),
      binary_op("multiply", numbers, Kind::Mul),
      binary_op("divide", numbers, divide),
      binary_op("modulo", numbers, modulo),
      binary_op("fmod", numbers, fmod),
      binary_op("power", numbers, power),
      binary_op("minimum", numbers, Kind::Min),
      binary_op("maximum", numbers, Kind::Max),
      binary_op("equal", anything, Kind::Eq),
      binary_op("not_equal", anything, Kind::Ne),
      binary_op("less", numbers, Kind::Lt),
      binary_op("less_equal", numbers, Kind::Le),
      binary_op("bitwise_and", bits, Kind::And),
      binary_op("bitwise_or", bits, Kind::Or),
      binary_op("bitwise_xor", bits, Kind::Xor),
      binary_op("shift_left", integers, Kind::Shl),
      binary_op("shift_right", integers, Kind::Shr),
      unary("bitwise_not", bits, [](const Expr& x) { return ~x; }),
      unary("negative", numbers, [](const Expr& x) { return -x; }),
      unary("abs", numbers, [](const Expr& x) { return abs(x); }),
      unary("relu", numbers, [](const Expr& x) { return max(x, 0); }),
      unary("sigmoid", floats, sigmoid),
      elementwise("clip", 3, numbers,
                  [](const Exprs& x, const Attrs&) { return min(max(x[0], x[1]), x[2]); }),
      elementwise(
          "where", 3, anything,
          [](const Exprs& x, const Attrs&) { return select(x[0], x[1], x[2]); }, {}, 1),
      quantization("quantize", quantize),
      quantization("dequantize", dequantize),
      elementwise(
          "requantize", 3, {"int32", [](DType type) { return type == DType::Int32; }}, requantize,
          {{"dtype", DType::Int32}, {"zero_point", 0}, {"low", INT32_MIN}, {"high", INT32_MAX}}),
      elementwise("cast", 1, anything, convert, {{"dtype", DType::Float32}}),
      elementwise("bitcast", 1, anything, reinterpret, {{"dtype", DType::Float32}}),
  };
  using enum Math;
  for (const Math function : {Floor, Ceil, Sqrt, Exp,  Log,  Tanh, Erf,  Expm1, Log1p, Sin,
                              Cos,   Tan,  Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh}) {
    ops.push_back(math_op(function));
  }
  ops.push_back(unary("round", floats, [](const Expr& x) { return round(x); }));
  return ops;
}

}  // namespace tw
