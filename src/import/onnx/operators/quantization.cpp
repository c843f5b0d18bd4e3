// Quantized operators. Their sums are exact, in 32-bit integers.
#include "import/onnx/operators.h"
#include "import/onnx/operators/activations.h"
#include "import/onnx/operators/windows.h"
#include "ops/quantized.h"

namespace tw::onnx {
namespace {

/// Scales or zero points, which may broadcast to `x` but never enlarge it.
Term fit(const Term& values, const Term& x) {
  return values.rank() == 0 ? values : align(values, x.shape());
}

/// Applies "quantize" or "dequantize" to operands that broadcast against `x`.
Term requantize(std::string_view op, const Term& x, const Term& scale, const Term& zero) {
  return x.composer().apply(op, {x, fit(scale, x), fit(zero, x)});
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
  const DType type = call.dtype("output_dtype", call.input(1).dtype());
  const Term scale = cast(type == call.input(1).dtype() ? type : DType::Float32, call.input(1));
  if (call.integer("block_size", 0) == 0) {
    return {cast(
        type, requantize("dequantize", x, parameter(call, scale, x), zero_point(call, x.dtype())))};
  }
  const auto by_block = [&](const Term& given) {
    if (!given.defined()) return call.composer.scalar(x.dtype(), 0);
    return is_constant(product(given.shape()), 1) ? reshape(given, {}) : given;
  };
  return {cast(type, dequantize_blocks(x, by_block(scale), by_block(call.optional_input(2)),
                                       call.integer("axis", 1), call.positive("block_size")))};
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

bool is_byte(const Term& x) { return is_integer(x.dtype()) && size_of(x.dtype()) == 1; }

Term or_zero(const Term& zero, const Term& x) {
  if (!is_byte(x)) throw InvalidModel("the operands must be 8-bit integers");
  if (!zero.defined()) return x.composer().scalar(x.dtype(), 0);
  return is_constant(product(zero.shape()), 1) ? reshape(zero, {}) : zero;
}

/// A vector of values for the rows of a matrix, as a column.
Term by_row(const Term& values) { return values.rank() == 1 ? along_axis(values, 0, 2) : values; }

Term rescale(const Term& sums, const Term& first, const Term& second, const Term& result,
             const Term& zero) {
  const auto real = [&](const Term& x) { return fit(cast(DType::Float32, x), sums); };
  const Term scaled = cast(DType::Float32, sums) * (real(first) * real(second) / real(result));
  return requantize("quantize", scaled, sums.composer().scalar(DType::Float32, 1), zero);
}

Term integer_matmul(const Term& a, const Term& a_zero, const Term& b, const Term& b_zero) {
  const Term weights = centered_weights(b, fit(or_zero(b_zero, b), b));
  Term zero = or_zero(a_zero, a);
  // An open count of zero points may turn out to be one for all rows.
  if (zero.rank() == 1 && !as_integer(zero.size(0))) zero = align(zero, {a.size(-2)});
  if (zero.rank() < 2) return quantized_matmul(a, weights, zero);
  return matmul(cast(DType::Int32, a) - cast(DType::Int32, fit(zero, a)),
                cast(DType::Int32, weights));
}

Terms matmul_integer(Call& call) {
  return {with_matrices(call.input(0), call.input(1), [&](const Term& a, const Term& b) {
    return integer_matmul(a, call.optional_input(2), b, call.optional_input(3));
  })};
}

Terms linear_matmul(Call& call) {
  return {with_matrices(call.input(0), call.input(3), [&](const Term& a, const Term& b) {
    return rescale(integer_matmul(a, call.input(2), b, call.input(5)), by_row(call.input(1)),
                   call.input(4), by_row(call.input(6)), by_row(call.input(7)));
  })};
}

Term integer_convolution(Call& call, const Term& x, const Term& x_zero, const Term& weights,
                         const Term& weights_zero) {
  const Term zeros = along_axis(or_zero(weights_zero, weights), 0, weights.rank());
  return convolve(call, x, centered_weights(weights, fit(zeros, weights)),
                  call.one(or_zero(x_zero, x)));
}

Terms conv_integer(Call& call) {
  return {integer_convolution(call, call.input(0), call.optional_input(2), call.input(1),
                              call.optional_input(3))};
}

Terms linear_conv(Call& call) {
  const Term sums = add_bias(
      integer_convolution(call, call.input(0), call.input(2), call.input(3), call.input(5)),
      call.optional_input(8));
  return {rescale(sums, call.one(call.input(1)), along_axis(call.input(4), 1, sums.rank()),
                  call.one(call.input(6)), call.one(call.input(7)))};
}

// ONNX Runtime's tools write the operators that follow, in a domain of their own.

Terms linear_gemm(Call& call) {
  const Term a = call.matrix(0, "transA");
  Term sums = integer_matmul(a, call.input(2), call.matrix(3, "transB"), call.input(5));
  if (const Term bias = call.optional_input(6); bias.defined()) sums = sums + bias;
  const Term scale = call.one(call.input(1)) * call.real("alpha", 1);
  if (!call.optional_input(7).defined()) {
    return {cast(DType::Float32, sums) * (scale * fit(call.input(4), sums))};
  }
  return {rescale(sums, scale, call.input(4), call.one(call.input(7)), call.one(call.input(8)))};
}

/// Inputs 0 and 1 are the factors. The scale and zero point of the second are at `scale_at` and
/// `zero_at`, and the bias follows.
Term real_product(Call& call, const Term& a, const Term& a_scale, const Term& a_zero, int scale_at,
                  int zero_at) {
  return with_matrices(a, call.input(1), [&](const Term& left, const Term& right) {
    const Term sums = integer_matmul(left, a_zero, right, call.optional_input(zero_at));
    const Term y =
        cast(a_scale.dtype(), sums) * (fit(a_scale, sums) * fit(call.input(scale_at), sums));
    const Term bias = call.optional_input(zero_at + 1);
    return bias.defined() ? y + fit(bias, y) : y;
  });
}

Terms matmul_integer_to_float(Call& call) {
  return {real_product(call, call.input(0), by_row(call.input(2)), call.optional_input(4), 3, 5)};
}

Terms dynamic_matmul(Call& call) {
  const Terms a = dynamic_quantize_linear(call);
  return {real_product(call, a[0], a[1], a[2], 2, 3)};
}

/// The input at `position`, which its scale and zero point follow.
Term real_input(Call& call, int position) {
  const Term x = call.input(position);
  return requantize("dequantize", x, call.one(call.input(position + 1)),
                    call.one(or_zero(call.optional_input(position + 2), x)));
}

/// `formula` on real numbers. The output has its scale at `scale_at`, and the type of `model_at`.
Converter linear(std::function<Term(Call&)> formula, int scale_at, int model_at = 0) {
  return [=](Call& call) -> Terms {
    const Term zero = or_zero(call.optional_input(scale_at + 1), call.input(model_at));
    return {requantize("quantize", formula(call), call.one(call.input(scale_at)), call.one(zero))};
  };
}

Term channels_first(Call& call, const std::function<Term(const Term&)>& pool) {
  const Term x = real_input(call, 0);
  return call.flag("channels_last") ? move_axis(pool(move_axis(x, -1, 1)), 1, -1) : pool(x);
}

Term average(Call& call) {
  return channels_first(call, [&](const Term& x) { return average_pool(call, x); });
}

Term global_average(Call& call) {
  return channels_first(call,
                        [](const Term& x) { return reduce("mean", x, axis_range(2, x.rank())); });
}

Term concatenate(Call& call) {
  Terms parts{real_input(call, 2)};
  for (int at = 5; call.optional_input(at).defined(); at += 3)
    parts.push_back(real_input(call, at));
  return concat(parts, call.integer("axis"));
}

Term leaky(Call& call) { return leaky_relu(real_input(call, 0), call.real("alpha", 0.01)); }

Term real_softmax(Call& call) {
  const Term x = real_input(call, 0);
  const int axis = resolve_axis(call.integer("axis", -1), x.rank());
  if (call.integer("opset") >= 13) return softmax(x, axis);
  const Shape rows = joined(part(x.shape(), 0, axis), {product(part(x.shape(), axis))});
  return reshape(softmax(reshape(x, rows), axis), x.shape());
}

Term choose(Call& call) {
  const Term if_true = real_input(call, 1);
  return where(call.input(0), if_true, real_input(call, 4));
}

Converter linear_binary(std::string_view op) {
  return linear(
      [=](Call& call) { return elementwise(op, {real_input(call, 0), real_input(call, 3)}); }, 6);
}

}  // namespace

Operators quantization_operators() {
  return {
      {"ConvInteger", conv_integer},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", matmul_integer},
      {"QLinearConv", linear_conv},
      {"QLinearMatMul", linear_matmul},
      {"QuantizeLinear", quantize_linear},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_matmul},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
      {"com.microsoft.QGemm", linear_gemm},
      {"com.microsoft.QLinearAdd", linear_binary("add")},
      {"com.microsoft.QLinearAveragePool", linear(average, 3)},
      {"com.microsoft.QLinearConcat", linear(concatenate, 0, 2)},
      {"com.microsoft.QLinearGlobalAveragePool", linear(global_average, 3)},
      {"com.microsoft.QLinearLeakyRelu", linear(leaky, 3)},
      {"com.microsoft.QLinearMul", linear_binary("multiply")},
      {"com.microsoft.QLinearSigmoid",
       linear([](Call& call) { return sigmoid(real_input(call, 0)); }, 3)},
      {"com.microsoft.QLinearSoftmax", linear(real_softmax, 3)},
      {"com.microsoft.QLinearWhere", linear(choose, 7, 1)},
      {"com.microsoft.QuantizeLinear", quantize_linear},
  };
}

}  // namespace tw::onnx
