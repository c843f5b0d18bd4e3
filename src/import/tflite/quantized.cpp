#include "import/tflite/quantized.h"

#include <algorithm>
#include <cmath>

#include "tilewright/error.h"

namespace tw::tflite {
namespace {

/// A larger factor takes every integer but zero beyond 16 bits, as this one does.
constexpr int max_exponent = 18;

std::vector<Multiplier> to_multipliers(const Reals& factors) {
  std::vector<Multiplier> multipliers;
  for (const double factor : factors) multipliers.push_back(to_multiplier(factor));
  return multipliers;
}

/// One property of each multiplier, along the last axis of `x`.
template <class Property>
Term column(const Term& x, const std::vector<Multiplier>& factors, const Property& property) {
  Reals values;
  for (const Multiplier& factor : factors) values.push_back(static_cast<double>(property(factor)));
  return channel_values(x.composer(), DType::Int32, values);
}

}  // namespace

Term channel_values(Composer& composer, DType type, const Reals& values, std::int64_t axis,
                    int rank) {
  const bool uniform = std::ranges::count(values, values.at(0)) == std::ssize(values);
  const Array array(is_float(type) ? DType::Float32 : DType::Int32,
                    {uniform ? 1 : std::ssize(values)});
  for (std::int64_t i = 0; i < array.size(); ++i) {
    if (is_float(type)) {
      array.data<float>()[i] = static_cast<float>(values[i]);
    } else {
      array.data<std::int32_t>()[i] = static_cast<std::int32_t>(values[i]);
    }
  }
  return along_axis(cast(type, composer.constant(array)), axis, rank);
}

Term dequantize(const Term& x, const Quantization& from) {
  const auto parameter = [&](DType type, const Reals& values) {
    return channel_values(x.composer(), type, values, from.axis, x.rank());
  };
  const Term scales = parameter(DType::Float32, from.scales);
  if (size_of(x.dtype()) > 4) return cast(DType::Float32, x) * scales;
  const Reals zeros(from.zero_points.begin(), from.zero_points.end());
  return elementwise("dequantize", {x, scales, parameter(x.dtype(), zeros)});
}

Term round_to_int32(const Term& x) {
  // With a whole half, the largest float below a half would go up.
  const double half = std::nextafter(0.5F, 0.0F);
  return cast(DType::Int32, x + where(x < 0, x.composer().scalar(x.dtype(), -half), half));
}

Term quantize(const Term& x, const TensorDef& to) {
  const Levels levels = levels_of(to);
  const Term steps = clip(cast(DType::Float32, x) / to.quantization.scale(),
                          levels.low - levels.zero_point, levels.high - levels.zero_point);
  return cast(levels.dtype, round_to_int32(steps) + levels.zero_point);
}

QuantizedRows quantize_rows(const Term& x, Range range) {
  const Ints others = axis_range(1, x.rank());
  const bool symmetric = range == Range::Symmetric;
  const Term high = relu(reduce("max", symmetric ? abs(x) : x, others));
  const Term low = symmetric ? -high : minimum(reduce("min", x, others), 0);
  const Term scale = where(equal(low, high), 1, (high - low) / (symmetric ? 254 : 255));
  const Term zero = symmetric ? x.composer().scalar(DType::Int32, 0)
                              : round_to_int32(clip(-128 - low / scale, -128, 127));
  const Term levels = clip(x * (1 / scale) + cast(DType::Float32, zero), -128, 127);
  return {cast(DType::Int8, round_to_int32(levels)),
          cast(DType::Int8, symmetric ? zero : flatten(zero)), scale};
}

Term centered(const Term& x, const Quantization& from) {
  const Reals zeros(from.zero_points.begin(), from.zero_points.end());
  return cast(DType::Int32, x) -
         channel_values(x.composer(), DType::Int32, zeros, from.axis, x.rank());
}

Levels levels_of(const TensorDef& tensor, Activation activation) {
  const DType type = tensor.dtype();
  if (!tensor.is_quantized()) throw InvalidModel("the output is not quantized");
  if (activation == Activation::Tanh) throw Unsupported("tanh cannot be fused with integers");
  const Levels all{type, tensor.quantization.zero_point(), *as_integer(lowest(type)),
                   *as_integer(highest(type))};
  const auto level = [&](float real) {
    const double steps = std::round(real / static_cast<float>(tensor.quantization.scale()));
    return all.zero_point + static_cast<std::int64_t>(
                                std::clamp(steps, static_cast<double>(all.low - all.zero_point),
                                           static_cast<double>(all.high - all.zero_point)));
  };
  switch (activation) {
    case Activation::Relu: return {type, all.zero_point, all.zero_point, all.high};
    case Activation::ReluMinus1To1: return {type, all.zero_point, level(-1), level(1)};
    case Activation::Relu6: return {type, all.zero_point, all.zero_point, level(6)};
    default: return all;
  }
}

Multiplier to_multiplier(double factor) {
  if (!(factor >= 0)) throw InvalidModel("a quantized operator cannot scale by a negative number");
  int exponent = 0;
  const double fraction = std::frexp(std::min(factor, std::ldexp(1, max_exponent - 1)), &exponent);
  const std::int64_t bits = std::llround(std::ldexp(fraction, 31));
  return bits > INT32_MAX ? Multiplier{bits / 2, exponent + 1} : Multiplier{bits, exponent};
}

Term requantize(const Term& x, const std::vector<Multiplier>& factors, const Levels& to) {
  Term scaled = x;
  if (std::ranges::any_of(factors, [](const Multiplier& m) { return m.exponent > 0; })) {
    // What would overflow here is far outside the levels anyway.
    const Term limit = column(
        x, factors, [](const Multiplier& m) { return INT32_MAX >> std::max(m.exponent, 0); });
    scaled = clip(x, -limit, limit) *
             column(x, factors, [](const Multiplier& m) { return 1 << std::max(m.exponent, 0); });
  }
  // A factor below 2^-31 leaves nothing of any product.
  const Term fractions =
      column(x, factors, [](const Multiplier& m) { return m.exponent < -30 ? 0 : m.fraction; });
  const Term shifts =
      column(x, factors, [](const Multiplier& m) { return std::clamp(-m.exponent, 0, 30); });
  return elementwise(
      "requantize", {scaled, fractions, shifts},
      {{"dtype", to.dtype}, {"zero_point", to.zero_point}, {"low", to.low}, {"high", to.high}});
}

Term requantize(const Term& x, const Reals& factors, const Levels& to) {
  return requantize(x, to_multipliers(factors), to);
}

Term requantize_once(const Term& x, const Reals& factors, const Levels& to) {
  const auto wide = [&](const auto& property) {
    return cast(DType::Int64, column(x, to_multipliers(factors), property));
  };
  const Term shifts = wide([](const Multiplier& m) { return std::min(31 - m.exponent, 63); });
  const Term exact = cast(DType::Int64, x) * wide([](const Multiplier& m) { return m.fraction; });
  const Term half = elementwise("shift_left", {1, shifts - 1});
  const Term rounded =
      elementwise("shift_right", {exact + half + elementwise("shift_right", {exact, 63}), shifts});
  return cast(to.dtype, clip(rounded + to.zero_point, to.low, to.high));
}

bool is_in_bytes(const Call& call, int count) {
  const auto is_byte = [](const TensorDef& t) {
    return t.is_quantized() && size_of(t.dtype()) == 1;
  };
  for (int position = 0; position < count; ++position) {
    if (!is_byte(call.input_tensor(position))) return false;
  }
  return is_byte(call.output_tensor());
}

}  // namespace tw::tflite
