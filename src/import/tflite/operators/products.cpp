// Convolutions and matrix products: in floats, in integers, or with only the weights quantized.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "import/tflite/operators.h"
#include "import/tflite/quantized.h"
#include "import/tflite/schema.h"
#include "ir/simplify.h"
#include "ops/quantized.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

/// A product whose result has its channels last. The data has the type of input `data_at`.
struct Layer {
  Term data, weights;
  int data_at = 0, bias_at = 2;
  std::int64_t channel_axis = 0;  ///< Of the weights as the file has them.
  Activation activation = Activation::None;
  Range range = Range::Asymmetric;  ///< Of each image, or each row of a matrix.
  bool rounds_once = false;

  /// Takes the zero point of the data if the operands are integers, and otherwise nothing.
  std::function<Term(const Term& data, const Term& weights, const Term& zero)> multiply;
};

Term add_bias(const Term& sums, const Term& bias) {
  if (!is_constant(product(bias.shape()), 1)) {
    sums.composer().require(product(bias.shape()) == sums.size(-1),
                            "the bias has {} entries for {} channels",
                            {product(bias.shape()), sums.size(-1)});
  }
  return sums + flatten(bias);
}

/// The weights less their zero points.
Term integer_weights(const Call& call, const Layer& layer) {
  const Quantization& q = call.input_tensor(1).quantization;
  if (q.scales.size() > 1 && q.axis != layer.channel_axis) {
    throw Unsupported("the scales of the weights must go with the output channels");
  }
  const Reals zeros(q.zero_points.begin(), q.zero_points.end());
  return centered_weights(layer.weights, channel_values(call.composer, layer.weights.dtype(), zeros,
                                                        q.axis, layer.weights.rank()));
}

Term in_integers(const Call& call, const Layer& layer) {
  const Quantization& data = call.input_tensor(layer.data_at).quantization;
  Term sums = layer.multiply(layer.data, integer_weights(call, layer),
                             call.composer.scalar(layer.data.dtype(), data.zero_point()));
  if (call.has_input(layer.bias_at)) sums = add_bias(sums, call.input(layer.bias_at));
  Reals factors;
  for (const double scale : call.input_tensor(1).quantization.scales) {
    factors.push_back(data.scale() * scale / call.output_tensor().quantization.scale());
  }
  const Levels levels = levels_of(call.output_tensor(), layer.activation);
  return layer.rounds_once ? requantize_once(sums, factors, levels)
                           : requantize(sums, factors, levels);
}

/// Quantizes the data by its own range, multiplies integers, and scales the sums back.
Term with_dynamic_range(const Call& call, const Layer& layer) {
  if (layer.weights.dtype() != DType::Int8) throw Unsupported("real data needs int8 weights");
  const auto [levels, zero, scale] = quantize_rows(layer.data, layer.range);
  const Term sums = layer.multiply(levels, integer_weights(call, layer), zero);
  return cast(DType::Float32, sums) * scale *
         channel_values(call.composer, DType::Float32, call.input_tensor(1).quantization.scales);
}

Term apply(const Call& call, const Layer& layer) {
  const TensorDef& data = call.input_tensor(layer.data_at);
  const TensorDef& weights = call.input_tensor(1);
  const bool byte_weights = weights.is_quantized() && size_of(weights.dtype()) == 1;
  if (byte_weights && data.is_quantized() && size_of(data.dtype()) == 1 && is_in_bytes(call, 0)) {
    return in_integers(call, layer);
  }
  const auto real = [](const Term& x, const TensorDef& tensor) {
    if (!tensor.quantization.scales.empty()) return dequantize(x, tensor.quantization);
    if (!is_float(x.dtype())) throw Unsupported("integers without a scale are not supported");
    return cast(DType::Float32, x);
  };
  Term y = byte_weights && data.dtype() == DType::Float32
               ? with_dynamic_range(call, layer)
               : layer.multiply(real(layer.data, data), real(layer.weights, weights), {});
  if (call.has_input(layer.bias_at)) {
    y = add_bias(y, real(call.input(layer.bias_at), call.input_tensor(layer.bias_at)));
  }
  y = activate(y, layer.activation);
  return is_half(call.output_tensor().dtype()) ? cast(call.output_tensor().dtype(), y)
                                               : call.from_real(y);
}

/// `first` is the axis of the weights at which their spatial axes start.
Attrs geometry(const Term& x, const Term& weights, int first, int padding, const Ints& strides,
               const Ints& dilations) {
  Exprs before;
  Exprs after;
  for (int axis = 0; axis < std::ssize(strides); ++axis) {
    const Expr reach = (weights.size(first + axis) - 1) * dilations[axis] + 1;
    const auto pads = window_padding(padding, x.size(axis + 1), reach, strides[axis]);
    before.push_back(pads.first);
    after.push_back(pads.second);
  }
  return {{"strides", strides},
          {"dilations", dilations},
          {"pads_before", before},
          {"pads_after", after}};
}

/// A `multiplier` of output channels for each input channel makes it depthwise.
Term convolution(const Call& call, const auto& options, std::optional<int> multiplier) {
  const bool depthwise = multiplier.has_value();
  const Term x = ranked(call.input(0), 4, "the input");
  const Term weights = ranked(call.input(1), 4, "the weights");
  Attrs attrs = geometry(x, weights, 1, options.padding(), {options.stride_h(), options.stride_w()},
                         {options.dilation_h(), options.dilation_w()});
  attrs["data_layout"] = "NHWC";
  attrs["kernel_layout"] = depthwise ? "IHWO" : "OHWI";
  const std::int64_t in_group =
      call.composer.fixed("a size of the weights", weights.size(depthwise ? 0 : 3));
  const std::int64_t channels = as_integer(x.size(3)).value_or(
      multiplier
          ? call.composer.fixed("a size of the weights", weights.size(3)) / std::max(*multiplier, 1)
          : in_group);
  attrs["groups"] = std::max<std::int64_t>(channels / std::max<std::int64_t>(in_group, 1), 1);
  const bool per_channel = call.input_tensor(1).quantization.scales.size() > 1;
  return apply(call, {.data = x,
                      .weights = weights,
                      .channel_axis = depthwise ? 3 : 0,
                      .activation = to_activation(options.activation()),
                      .range = depthwise || per_channel ? Range::Asymmetric : Range::Symmetric,
                      .multiply = [&](const Term& a, const Term& b, const Term& zero) {
                        return zero.defined()
                                   ? call.composer.apply("quantized_conv2d", {a, b, zero}, attrs)
                                   : call.composer.apply("conv2d", {a, b}, attrs);
                      }});
}

Term convolution_2d(const Call& call) {
  return convolution(call, options_of<schema::Conv2D>(call.op), std::nullopt);
}

Term depthwise_convolution(const Call& call) {
  const auto& options = options_of<schema::DepthwiseConv2D>(call.op);
  return convolution(call, options, options.multiplier());
}

Term convolution_3d(const Call& call) {
  const auto& options = options_of<schema::Conv3D>(call.op);
  const Term x = ranked(call.input(0), 5, "the input");
  const Term weights = ranked(call.input(1), 5, "the weights");
  if (!is_float(x.dtype())) throw Unsupported("only floats are supported");
  Attrs attrs = geometry(x, weights, 0, options.padding(),
                         {options.stride_d(), options.stride_h(), options.stride_w()},
                         {options.dilation_d(), options.dilation_h(), options.dilation_w()});
  attrs["data_layout"] = "NDHWC";
  attrs["kernel_layout"] = "DHWIO";
  const Term y = call.composer.apply("conv3d", {x, weights}, attrs);
  return activate(call.has_input(2) ? add_bias(y, call.input(2)) : y,
                  to_activation(options.activation()));
}

/// The gradient of the convolution that takes an image of `sizes` to the data.
Term transposed(const Call& call, Layer layer, int padding, const Ints& strides,
                const Exprs& sizes) {
  Exprs before;
  Exprs after;
  for (int axis = 0; axis < 2; ++axis) {
    const Expr& reach = layer.weights.size(axis + 1);
    before.push_back(window_padding(padding, sizes[axis], reach, strides[axis]).first);
    after.push_back((layer.data.size(axis + 1) - 1) * strides[axis] + reach - before[axis] -
                    sizes[axis]);
  }
  layer.multiply = [&](const Term& a, const Term& b, const Term& zero) {
    Terms operands{move_axis(a, 3, 1), move_axis(b, 3, 0)};
    if (zero.defined()) operands.push_back(zero);
    const Term y = call.composer.apply(
        zero.defined() ? "quantized_conv2d_transpose" : "conv2d_transpose", operands,
        {{"strides", strides}, {"pads_before", before}, {"pads_after", after}});
    return move_axis(y, 1, 3);
  };
  return apply(call, layer);
}

Term transposed_convolution(const Call& call) {
  const auto& options = options_of<schema::TransposeConv>(call.op);
  return transposed(call,
                    {.data = ranked(call.input(2), 4, "the input"),
                     .weights = ranked(call.input(1), 4, "the weights"),
                     .data_at = 2,
                     .bias_at = 3,
                     .activation = to_activation(options.activation())},
                    options.padding(), {options.stride_h(), options.stride_w()},
                    part(call.sizes(0, 4), 1, 3));
}

/// MediaPipe's. Its options are a C struct: the padding, counted from 1, and the strides.
Term transposed_convolution_with_bias(const Call& call) {
  std::array<std::int32_t, 3> options{};
  if (call.op.custom_options.size() < sizeof(options))
    throw InvalidModel("its options are missing");
  std::memcpy(options.data(), call.op.custom_options.data(), sizeof(options));
  const auto [padding, across, down] = options;
  if (padding != 1 && padding != 2) {
    throw InvalidModel(fmt::format("there is no padding with the code {}", padding));
  }
  const Term x = ranked(call.input(0), 4, "the input");
  const Term weights = ranked(call.input(1), 4, "the weights");
  const Ints strides{down, across};
  Exprs sizes;
  for (const int axis : {1, 2}) {
    const std::int64_t stride = strides[axis - 1];
    const Expr& reach = weights.size(axis);
    const auto [before, after] = window_padding(padding - 1, x.size(axis) * stride, reach, stride);
    sizes.push_back(simplify((x.size(axis) - 1) * stride + reach - before - after));
  }
  return transposed(call, {.data = x, .weights = weights}, padding - 1, strides, sizes);
}

Term multiply_matrices(const Term& a, const Term& b, const Term& zero) {
  return zero.defined() ? quantized_matmul(a, b, zero) : matmul(a, b);
}

Term fully_connected(const Call& call) {
  const auto& options = options_of<schema::FullyConnected>(call.op);
  if (options.is_shuffled()) throw Unsupported("shuffled weights are not supported");
  const Term& x = call.input(0);
  const Term weights = ranked(call.input(1), 2, "the weights");
  Term rows = reshape(x, {product(x.shape()) / weights.size(1), weights.size(1)});
  if (call.input_tensor(1).blocks && x.dtype() == DType::Float32) {
    // LiteRT rounds each row to 8 bits here.
    const auto [levels, zero, scale] = quantize_rows(rows, Range::Asymmetric);
    rows = (cast(DType::Float32, levels) - cast(DType::Float32, unsqueeze(zero, 1))) * scale;
  }
  const Term y =
      apply(call, {.data = rows,
                   .weights = weights,
                   .activation = to_activation(options.activation()),
                   .range = options.is_asymmetric() ? Range::Asymmetric : Range::Symmetric,
                   .rounds_once = true,
                   .multiply = [](const Term& a, const Term& b, const Term& zero) {
                     return multiply_matrices(a, transpose(b, {1, 0}), zero);
                   }});
  if (!options.keeps_rank()) return y;
  return reshape(y, replaced(x.shape(), resolve_axis(-1, x.rank()), weights.size(0)));
}

Term batch_matmul(const Call& call) {
  const auto& options = options_of<schema::BatchMatMul>(call.op);
  const auto oriented = [](const Term& x, bool transposes) {
    return transposes ? move_axis(x, -1, -2) : x;
  };
  const Term x = oriented(call.input(0), options.transposes_data());
  const Term& weights = call.input(1);
  const bool is_mixed = is_float(x.dtype()) && !is_float(weights.dtype());
  if (is_mixed && weights.rank() > 2)
    return matmul(x, oriented(call.real(1), options.transposes_weights()));
  const Shape rows = part(x.shape(), 0, resolve_axis(-1, x.rank()));
  const Term y =
      apply(call, {.data = is_mixed ? reshape(x, {product(rows), x.size(-1)}) : x,
                   .weights = weights,
                   .channel_axis = weights.rank() - (options.transposes_weights() ? 2 : 1),
                   .range = options.is_asymmetric() ? Range::Asymmetric : Range::Symmetric,
                   .multiply = [&](const Term& a, const Term& b, const Term& zero) {
                     return multiply_matrices(a, oriented(b, options.transposes_weights()), zero);
                   }});
  return is_mixed ? reshape(y, joined(rows, {y.size(-1)})) : y;
}

}  // namespace

std::pair<Expr, Expr> window_padding(int code, const Expr& size, const Expr& reach,
                                     std::int64_t stride) {
  if (stride < 1) throw InvalidModel(fmt::format("the stride {} is not positive", stride));
  if (code > 1) throw InvalidModel(fmt::format("there is no padding with the code {}", code));
  if (code == 1) return {0, 0};
  const Expr total = simplify(max(reach - 1 - (size - 1) % stride, 0));
  return {total / 2, total - total / 2};
}

Operators product_operators() {
  return {
      {"BATCH_MATMUL", batch_matmul},
      {"CONV_2D", convolution_2d},
      {"CONV_3D", convolution_3d},
      {"Convolution2DTransposeBias", transposed_convolution_with_bias},
      {"DEPTHWISE_CONV_2D", depthwise_convolution},
      {"FULLY_CONNECTED", fully_connected},
      {"TRANSPOSE_CONV", transposed_convolution},
  };
}

}  // namespace tw::tflite
