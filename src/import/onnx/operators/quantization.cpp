// Quantized operators. Their sums are exact, in 32-bit integers.
#include "import/onnx/operators.h"
#include "import/onnx/operators/windows.h"

namespace tw::onnx {
namespace {

/// Applies "quantize" or "dequantize" to operands that broadcast against `x`.
Term requantize(std::string_view op, const Term& x, const Term& scale, const Term& zero) {
  const auto fit = [&](const Term& y) { return y.rank() == 0 ? y : align(y, x.shape()); };
  return x.composer().apply(op, {x, fit(scale), fit(zero)});
}

/// A scale or zero point for the whole of `x`, for each position along an axis, or for each block.
Term parameter(Call& call, const Term& given, const Term& x) {
  const std::int64_t axis = call.integer("axis", 1);
  const std::int64_t block = call.integer("block_size", 0);
  if (is_constant(product(given.shape()), 1)) return reshape(given, {});
  if (block == 0) return along_axis(given, axis, x.rank());
  const Term blocks = iota(call.composer, x.size(axis)) / call.positive("block_size");
  return gather(ranked(given, x.rank(), "a blocked scale"), blocks, axis);
}

Term zero_point(Call& call, DType fallback) {
  const Term given = call.optional_input(2);
  return given.defined() ? parameter(call, given, call.input(0))
                         : call.composer.scalar(fallback, 0);
}

Terms quantize_linear(Call& call) {
  call.ignore("saturate");  // It concerns only 8-bit floats.
  const Term x = call.input(0);
  const Term scale = parameter(call, call.input(1), x);
  const DType precision =
      call.dtype("precision", is_float(scale.dtype()) ? scale.dtype() : DType::Float32);
  const Term zero = zero_point(call, call.dtype("output_dtype", DType::UInt8));
  return {requantize("quantize", cast(precision, x), cast(precision, scale), zero)};
}

Terms dequantize_linear(Call& call) {
  const Term x = call.input(0);
  const Term scale = parameter(call, call.input(1), x);
  const DType type = call.dtype("output_dtype", scale.dtype());
  const Term wide_scale = type == scale.dtype() ? scale : cast(DType::Float32, scale);
  return {cast(type, requantize("dequantize", x, wide_scale, zero_point(call, x.dtype())))};
}

Terms dynamic_quantize_linear(Call& call) {
  const Term x = call.input(0);
  const auto extreme = [&](const char* kind) {
    return reshape(reduce(kind, x, axis_range(0, x.rank())), {});
  };
  const Term low = minimum(extreme("min"), 0);
  const Term range = maximum(extreme("max"), 0) - low;
  const Term scale = where(equal(range, 0), 1, range / 255);
  const Term zero = cast(DType::UInt8, round(clip(-low / scale, 0, 255)));
  return {requantize("quantize", x, scale, zero), scale, zero};
}

Term centered(const Term& x, const Term& zero) {
  if (!is_integer(x.dtype())) throw InvalidModel("the operands must be integers");
  return zero.defined() ? cast(DType::Int32, x) - cast(DType::Int32, zero) : cast(DType::Int32, x);
}

/// A vector of values for the rows of a matrix, as a column.
Term by_row(const Term& values) {
  return values.defined() && values.rank() == 1 ? along_axis(values, 0, 2) : values;
}

/// Values for a vector of channels, along one axis of a tensor like `x`.
Term by_channel(const Term& values, int axis, const Term& x) {
  return values.defined() ? along_axis(values, axis, x.rank()) : values;
}

Term rescale(const Term& sums, const Term& first, const Term& second, const Term& result,
             const Term& zero) {
  const auto real = [](const Term& x) { return cast(DType::Float32, x); };
  const Term scaled = real(sums) * (real(first) * real(second) / real(result));
  return requantize("quantize", scaled, sums.composer().scalar(DType::Float32, 1), zero);
}

Terms matmul_integer(Call& call) {
  return {matmul(centered(call.input(0), by_row(call.optional_input(2))),
                 centered(call.input(1), call.optional_input(3)))};
}

Terms quantized_matmul(Call& call) {
  const Term sums = matmul(centered(call.input(0), by_row(call.input(2))),
                           centered(call.input(3), call.input(5)));
  return {rescale(sums, by_row(call.input(1)), call.input(4), by_row(call.input(6)),
                  by_row(call.input(7)))};
}

Term integer_convolution(Call& call, const Term& x, const Term& x_zero, const Term& weights,
                         const Term& weights_zero) {
  return convolve(call, centered(x, by_channel(x_zero, 1, x)),
                  centered(weights, by_channel(weights_zero, 0, weights)));
}

Terms conv_integer(Call& call) {
  return {integer_convolution(call, call.input(0), call.optional_input(2), call.input(1),
                              call.optional_input(3))};
}

Terms quantized_conv(Call& call) {
  const Term sums = add_bias(
      integer_convolution(call, call.input(0), call.input(2), call.input(3), call.input(5)),
      call.optional_input(8));
  return {rescale(sums, call.one(call.input(1)), by_channel(call.input(4), 1, sums),
                  call.one(call.input(6)), call.one(call.input(7)))};
}

}  // namespace

Operators quantization_operators() {
  return {
      {"ConvInteger", conv_integer},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", matmul_integer},
      {"QLinearConv", quantized_conv},
      {"QLinearMatMul", quantized_matmul},
      {"QuantizeLinear", quantize_linear},
  };
}

}  // namespace tw::onnx
