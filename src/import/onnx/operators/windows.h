// The attributes that convolutions and poolings share.
#pragma once

#include "import/onnx/call.h"

namespace tw::onnx {

/// One entry for each spatial axis.
struct Windows {
  Shape kernel;
  Ints strides, dilations;
  Exprs before, after;
  std::string auto_pad;

  /// Reads the attributes. "SAME" padding is left to `pad_for`.
  Windows(Call& call, Shape kernel_shape);

  int rank() const { return static_cast<int>(kernel.size()); }
  bool pads_itself() const { return auto_pad.starts_with("SAME"); }
  Expr reach(int axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }

  /// Works out "SAME" padding for an input of the shape [N, C, ...].
  void pad_for(const Term& x);

  /// Divides `total` between the two ends of an axis.
  void share_padding(int axis, const Expr& total);

  Attrs attrs() const;
};

/// The attribute `kernel_shape`, for an input of the shape [N, C, ...].
Shape kernel_shape(Call& call, const Term& x);

/// The spatial sizes of weights of the shape [M, C, ...], checked against `kernel_shape`.
Shape kernel_shape(Call& call, const Term& x, const Term& weights);

/// The convolution that the node's attributes describe. It is quantized if `x` has a zero point.
Term convolve(Call& call, const Term& x, const Term& weights, const Term& zero = {});

/// The averages of the windows that the node's attributes describe.
Term average_pool(Call& call, const Term& x);

/// Adds one value to each channel, if there are any.
Term add_bias(const Term& x, const Term& bias);

}  // namespace tw::onnx
