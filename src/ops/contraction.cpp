// Matrix products and convolutions.
#include <fmt/format.h>

#include <algorithm>

#include "ops/family.h"

namespace tw {
namespace {

void expect_factors(const OpCall& call) {
  call.expect_inputs(2);
  expect_same_dtype(call.inputs[0], call.inputs[1]);
  if (call.inputs[0].dtype() == DType::Bool) throw InvalidModel("cannot multiply booleans");
}

/// [..., M, K] by [..., K, N] or by [K, N].
Tensors matmul(OpCall& call) {
  expect_factors(call);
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
  const auto element = [&](const Indices& i) {
    const Expr k = te::reduce_axis(depth);
    const Expr left = read_broadcast(a, replaced(i, rank - 1, k));
    const Expr right = b.rank() == 2 ? b(k, i.back()) : read_broadcast(b, replaced(i, rank - 2, k));
    return te::sum(widen(left) * widen(right), {k});
  };
  return {converted(te::compute(shape, element, "matmul"), a.dtype())};
}

/// Where each axis of a standard order, such as NCHW, is in a tensor.
class AxisOrder {
 public:
  AxisOrder(const OpCall& call, const std::string& name, const std::string& standard) {
    const std::string& layout = call.attrs.text(name);
    if (!std::ranges::is_permutation(layout, standard)) {
      throw InvalidModel(fmt::format("\"{}\" is \"{}\" but must be an order of the letters {}",
                                     name, layout, standard));
    }
    for (const char letter : standard) places_.push_back(layout.find(letter));
  }

  Exprs to_standard(const Exprs& stored) const {
    Exprs standard;
    for (const std::size_t place : places_) standard.push_back(stored[place]);
    return standard;
  }

  Exprs to_stored(const Exprs& standard) const {
    Exprs stored(standard.size());
    for (std::size_t axis = 0; axis < standard.size(); ++axis)
      stored[places_[axis]] = standard[axis];
    return stored;
  }

 private:
  std::vector<std::size_t> places_;
};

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

Op convolution(const std::string& letters) {
  const auto define = [letters](OpCall& call) -> Tensors {
    expect_factors(call);
    const Tensor& x = call.inputs[0];
    const Tensor& weights = call.inputs[1];
    const int rank = static_cast<int>(letters.size()) + 2;
    expect_rank(x, rank, "the input");
    expect_rank(weights, rank, "the weights");
    const AxisOrder data(call, "data_layout", "NC" + letters);
    const AxisOrder kernel(call, "kernel_layout", "OI" + letters);
    const Convolution conv(call, data.to_standard(x.shape()), kernel.to_standard(weights.shape()));

    const auto element = [&](const Indices& stored) {
      const Indices out = data.to_standard(stored);
      const Expr channel = te::reduce_axis(conv.kernel[1], "c");
      const Expr group = conv.groups == 1 ? Expr(0) : out[1] / (conv.kernel[0] / conv.groups);
      Indices at = {out[0], group * conv.kernel[1] + channel};
      Indices tap = {out[1], channel};
      Expr inside = true;
      for (int axis = 2; axis < rank; ++axis) {
        tap.push_back(te::reduce_axis(conv.kernel[axis], "r"));
        at.push_back(out[axis] * conv.strides[axis - 2] + tap[axis] * conv.dilations[axis - 2] -
                     conv.before[axis - 2]);
        inside = inside & (at[axis] >= 0) & (at[axis] < conv.input[axis]);
      }
      return te::sum(widen(x(data.to_stored(at))) * widen(weights(kernel.to_stored(tap))),
                     {tap.begin() + 1, tap.end()}, inside);
    };
    return {converted(te::compute(data.to_stored(conv.output), element, "conv"), x.dtype())};
  };
  return {fmt::format("conv{}d", letters.size()),
          {{"strides", Ints{}},
           {"dilations", Ints{}},
           {"pads_before", Exprs{}},
           {"pads_after", Exprs{}},
           {"groups", 1},
           {"data_layout", "NC" + letters},
           {"kernel_layout", "OI" + letters}},
          define};
}

}  // namespace

std::vector<Op> contraction_ops() {
  return {{"matmul", {}, matmul}, convolution("W"), convolution("HW"), convolution("DHW")};
}

}  // namespace tw
