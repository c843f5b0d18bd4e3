// Matrix products and convolutions.
#include <fmt/format.h>

#include <algorithm>

#include "ops/family.h"
#include "ops/laid_out.h"
#include "ops/products.h"

namespace tw {
namespace {

void expect_factors(const OpCall& call) {
  call.expect_inputs(2);
  expect_same_dtype(call.inputs[0], call.inputs[1]);
  if (call.inputs[0].dtype() == DType::Bool) throw InvalidModel("cannot multiply booleans");
}

/// The operands of a product. A quantized one takes the zero point of its first operand as a third:
/// one number, or one for each row of a matrix or each image. Its sums are `Int32`.
class Operands {
 public:
  Operands(OpCall& call, bool quantized) : call_(call), quantized_(quantized) {
    if (!quantized) {
      expect_factors(call);
      return;
    }
    call.expect_inputs(3);
    const DType data = call.inputs[0].dtype();
    const DType weights = call.inputs[1].dtype();
    if ((data != DType::Int8 && data != DType::UInt8) ||
        (weights != DType::Int8 && weights != DType::Int16)) {
      throw InvalidModel(
          fmt::format("a quantized product takes int8 or uint8 by int8 or int16, not {} by {}",
                      dtype_name(data), dtype_name(weights)));
    }
    expect_same_dtype(call.inputs[0], call.inputs[2]);
  }

  void expect_zero_points(const Expr& count) const {
    if (!quantized_ || call_.inputs[2].rank() == 0) return;
    expect_rank(call_.inputs[2], 1, "the zero points");
    const Expr& given = call_.inputs[2].shape()[0];
    call_.require(given == count, "there are {} zero points where {} are needed", {given, count});
  }

  Expr multiply(const Expr& left, const Expr& right, const Expr& position) const {
    if (!quantized_) return widen(left) * widen(right);
    const Expr zero = call_.inputs[2](Indices(call_.inputs[2].rank(), position));
    return (cast(DType::Int32, left) - cast(DType::Int32, zero)) * cast(DType::Int32, right);
  }

  DType result_type() const { return quantized_ ? DType::Int32 : call_.inputs[0].dtype(); }

 private:
  OpCall& call_;
  bool quantized_;
};

/// [..., M, K] by [..., K, N] or by [K, N].
Tensors matmul(OpCall& call, bool quantized) {
  const Operands operands(call, quantized);
  const Tensor& a = call.inputs[0];
  const Tensor& b = call.inputs[1];
  const int rank = a.rank();
  if (rank < 2 || (b.rank() != 2 && b.rank() != rank)) {
    throw InvalidModel(fmt::format("cannot multiply matrices of the shapes {} and {}",
                                   to_string(a.shape()), to_string(b.shape())));
  }
  const Expr& depth = a.shape()[rank - 1];
  const Expr& b_rows = b.shape()[b.rank() - 2];
  call.require(depth == b_rows, "the first matrix has {} columns but the second has {} rows",
               {depth, b_rows});
  const std::vector<Shape> batches = {{a.shape().begin(), a.shape().end() - 2},
                                      {b.shape().begin(), b.shape().end() - 2}};
  Shape shape = common_shape(call, batches);
  shape.push_back(a.shape()[rank - 2]);
  shape.push_back(b.shape().back());
  operands.expect_zero_points(a.shape()[rank - 2]);
  const auto element = [&](const Indices& i) {
    const Expr k = te::reduce_axis(depth);
    const Expr left = read_broadcast(a, replaced(i, rank - 1, k));
    const Expr right = b.rank() == 2 ? b(k, i.back()) : read_broadcast(b, replaced(i, rank - 2, k));
    return te::sum(operands.multiply(left, right, i[rank - 2]), {k});
  };
  return {converted(te::compute(shape, element, "matmul"), operands.result_type())};
}

/// The geometry of a convolution, with axes in the standard order.
struct Convolution {
  Shape input, kernel, output;
  Ints strides, dilations;
  Exprs before;
  std::int64_t groups;

  Convolution(OpCall& call, Shape input_shape, Shape kernel_shape)
      : input(std::move(input_shape)),
        kernel(std::move(kernel_shape)),
        output{input[0], kernel[0]},
        groups(call.attrs.integer("groups")) {
    const int spatial = static_cast<int>(input.size()) - 2;
    strides = positive_integers_of(call, "strides", spatial);
    dilations = positive_integers_of(call, "dilations", spatial);
    before = pads_of(call, "pads_before", spatial);
    const Exprs after = pads_of(call, "pads_after", spatial);
    if (groups < 1) throw InvalidModel(fmt::format("there cannot be {} groups", groups));
    call.require(input[1] == kernel[1] * groups,
                 "the input has {} channels but the weights expect {}",
                 {input[1], kernel[1] * groups});
    call.require(kernel[0] % groups == 0, "{} output channels do not divide into {} groups",
                 {kernel[0], groups});
    for (int axis = 0; axis < spatial; ++axis) {
      const Expr padded = input[axis + 2] + before[axis] + after[axis];
      const Expr reach = (kernel[axis + 2] - 1) * dilations[axis] + 1;
      call.require(kernel[axis + 2] > 0, "the kernel is empty");
      call.require(reach <= padded, "the kernel spans {} elements but the padded input has {}",
                   {reach, padded});
      output.push_back((padded - reach) / strides[axis] + 1);
    }
  }
};

/// The same for a transposed convolution.
struct TransposedConvolution {
  Shape input, kernel, output;
  Ints strides, dilations;
  Exprs before;
  std::int64_t groups;

  TransposedConvolution(OpCall& call, Shape input_shape, Shape kernel_shape)
      : input(std::move(input_shape)),
        kernel(std::move(kernel_shape)),
        groups(call.attrs.integer("groups")) {
    const int spatial = static_cast<int>(input.size()) - 2;
    strides = positive_integers_of(call, "strides", spatial);
    dilations = positive_integers_of(call, "dilations", spatial);
    const auto pads = [&](const std::string& name) {
      return call.attrs.exprs(name).empty() ? Exprs(spatial, 0) : exprs_of(call, name, spatial);
    };
    before = pads("pads_before");
    const Exprs after = pads("pads_after");
    if (groups < 1) throw InvalidModel(fmt::format("there cannot be {} groups", groups));
    call.require(input[1] == kernel[1], "the input has {} channels but the weights expect {}",
                 {input[1], kernel[1]});
    call.require(kernel[1] % groups == 0, "{} channels do not divide into {} groups",
                 {kernel[1], groups});
    output = {input[0], kernel[0] * groups};
    for (int axis = 0; axis < spatial; ++axis) {
      call.require((kernel[axis + 2] > 0) & (input[axis + 2] > 0),
                   "the kernel or the image is empty");
      output.push_back((input[axis + 2] - 1) * strides[axis] +
                       (kernel[axis + 2] - 1) * dilations[axis] + 1 - before[axis] - after[axis]);
    }
    require_sizes(call, output);
  }
};

/// The sizes are needed only where a layout has padding, and are in the order NCHW or OIHW.
std::vector<AttrSpec> convolution_attrs(const std::string& letters, const std::string& channels) {
  return {{"strides", Ints{}},
          {"dilations", Ints{}},
          {"pads_before", Exprs{}},
          {"pads_after", Exprs{}},
          {"groups", 1},
          {"data_layout", "NC" + letters},
          {"kernel_layout", channels + letters},
          {"data_sizes", Exprs{}},
          {"kernel_sizes", Exprs{}}};
}

Op convolution(const std::string& letters, bool quantized = false) {
  const auto define = [=](OpCall& call) -> Tensors {
    const Operands operands(call, quantized);
    const LaidOut x(call, 0, "data_layout", "data_sizes", "NC" + letters);
    const LaidOut weights(call, 1, "kernel_layout", "kernel_sizes", "OI" + letters);
    const int rank = static_cast<int>(letters.size()) + 2;
    const Convolution conv(call, x.sizes, weights.sizes);
    operands.expect_zero_points(conv.input[0]);

    const auto element = [&](const Indices& stored) {
      const Indices out = x.layout.logical_indices(stored);
      const Expr channel = te::reduce_axis(conv.kernel[1], "c");
      const Expr group = conv.groups == 1 ? Expr(0) : out[1] / (conv.kernel[0] / conv.groups);
      Indices at = {out[0], group * conv.kernel[1] + channel};
      Indices tap = {out[1], channel};
      Expr inside = x.layout.holds_element(out, conv.output);
      for (int axis = 2; axis < rank; ++axis) {
        tap.push_back(te::reduce_axis(conv.kernel[axis], "r"));
        at.push_back(out[axis] * conv.strides[axis - 2] + tap[axis] * conv.dilations[axis - 2] -
                     conv.before[axis - 2]);
        inside = inside & (at[axis] >= 0) & (at[axis] < conv.input[axis]);
      }
      return te::sum(operands.multiply(x(at), weights(tap), out[0]), {tap.begin() + 1, tap.end()},
                     inside);
    };
    return {converted(te::compute(x.layout.stored_shape(conv.output), element, "conv"),
                      operands.result_type())};
  };
  return {fmt::format("{}conv{}d", quantized ? "quantized_" : "", letters.size()),
          convolution_attrs(letters, "OI"), define};
}

/// The gradient of a convolution with respect to its input. The weights' I axis has the channels of
/// the input, and their O axis those of one group of the result. A negative pad adds zeros.
Op transposed_convolution(const std::string& letters, bool quantized = false) {
  const auto define = [=](OpCall& call) -> Tensors {
    const Operands operands(call, quantized);
    const LaidOut x(call, 0, "data_layout", "data_sizes", "NC" + letters);
    const LaidOut weights(call, 1, "kernel_layout", "kernel_sizes", "OI" + letters);
    const int spatial = static_cast<int>(letters.size());
    const TransposedConvolution conv(call, x.sizes, weights.sizes);
    operands.expect_zero_points(conv.input[0]);

    const auto element = [&](const Indices& stored) {
      const Indices out = x.layout.logical_indices(stored);
      Indices axes = {te::reduce_axis(conv.kernel[1] / conv.groups, "c")};
      const Expr group = conv.groups == 1 ? Expr(0) : out[1] / conv.kernel[0];
      Indices at = {out[0], group * (conv.kernel[1] / conv.groups) + axes[0]};
      Indices tap = {out[1] - group * conv.kernel[0], at[1]};
      Expr hits = x.layout.holds_element(out, conv.output);
      for (int axis = 0; axis < spatial; ++axis) {
        axes.push_back(te::reduce_axis(conv.kernel[axis + 2], "r"));
        tap.push_back(axes.back());
        const Expr spread = out[axis + 2] + conv.before[axis] - axes.back() * conv.dilations[axis];
        at.push_back(spread / conv.strides[axis]);
        hits = hits & (spread % conv.strides[axis] == 0) & (at.back() >= 0) &
               (at.back() < conv.input[axis + 2]);
      }
      return te::sum(operands.multiply(x(at), weights(tap), out[0]), axes, hits);
    };
    return {converted(te::compute(x.layout.stored_shape(conv.output), element, "conv_transpose"),
                      operands.result_type())};
  };
  return {fmt::format("{}conv{}d_transpose", quantized ? "quantized_" : "", letters.size()),
          convolution_attrs(letters, "IO"), define};
}

}  // namespace

const OpRef& rounding_matmul() {
  static const OpRef op = std::make_shared<Op>(
      Op{"matmul", {{"round_rows", 1}}, [](OpCall& call) { return matmul(call, false); }});
  return op;
}

std::vector<Op> contraction_ops() {
  return {{"matmul", {}, [](OpCall& call) { return matmul(call, false); }},
          {"quantized_matmul", {}, [](OpCall& call) { return matmul(call, true); }},
          convolution("W", true),
          convolution("HW", true),
          convolution("DHW", true),
          convolution("W"),
          convolution("HW"),
          convolution("DHW"),
          transposed_convolution("HW", true),
          transposed_convolution("W"),
          transposed_convolution("HW"),
          transposed_convolution("DHW")};
}

}  // namespace tw
