#include <fmt/format.h>

#include <algorithm>

#include "import/onnx/operators.h"
#include "import/onnx/operators/windows.h"
#include "ir/simplify.h"

namespace tw::onnx {
namespace {

Terms conv(Call& call) {
  return {add_bias(convolve(call, call.input(0), call.input(1)), call.optional_input(2))};
}

Terms conv_transpose(Call& call) {
  const Term x = call.input(0);
  const Term weights = call.input(1);
  Windows windows(call, kernel_shape(call, x, weights));
  const int rank = windows.rank();
  Ints extra = call.integers("output_padding");
  if (extra.empty()) extra.resize(rank);
  const Ints wanted = call.integers("output_shape");
  const auto is_wild = [](std::int64_t size) { return size < 0 || size > max_size; };
  if (std::ssize(extra) != rank || (!wanted.empty() && std::ssize(wanted) < rank) ||
      std::ranges::any_of(extra, is_wild) || std::ranges::any_of(wanted, is_wild)) {
    throw InvalidModel("\"output_padding\" and \"output_shape\" need a size for each spatial axis");
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (!wanted.empty() || windows.pads_itself()) {
      const Expr& size = x.size(axis + 2);
      const Expr whole = (size - 1) * windows.strides[axis] + windows.reach(axis) + extra[axis];
      const Expr excess = simplify(whole - (wanted.empty() ? size * windows.strides[axis]
                                                           : Expr(wanted.end()[axis - rank])));
      windows.share_padding(axis, max(excess, 0));
      windows.after[axis] = windows.after[axis] + min(excess, 0);
    }
    windows.after[axis] = windows.after[axis] - extra[axis];
  }
  Attrs attrs = windows.attrs();
  attrs["groups"] = call.positive("group", 1);
  const Term y = call.composer.apply(fmt::format("conv{}d_transpose", rank), {x, weights}, attrs);
  return {add_bias(y, call.optional_input(2))};
}

Terms causal_conv_with_state(Call& call) {
  const Term x = ranked(call.input(0), 3, "the input");
  const Term weights = ranked(call.input(1), 3, "the weights");
  const Expr kept = weights.size(2) - 1;
  const Term past = call.optional_input(3);
  const Term whole = past.defined() ? concat({expand(past, replaced(x.shape(), 2, kept)), x}, 2)
                                    : pad(x, 2, kept, 0);
  const std::int64_t channels = call.composer.fixed("the number of channels", x.size(1));
  const Term y = add_bias(call.composer.apply("conv1d", {whole, weights}, {{"groups", channels}}),
                          call.optional_input(2));
  const bool gated = call.choice("activation", {"none", "silu", "swish"}) != "none";
  return {gated ? y * sigmoid(y) : y, slice(whole, 2, x.size(2), kept)};
}

}  // namespace

Operators convolution_operators() {
  return {
      {"CausalConvWithState", widened(causal_conv_with_state)},
      {"Conv", widened(conv), "One to three spatial axes."},
      {"ConvTranspose", widened(conv_transpose), "One to three spatial axes."},
  };
}

}  // namespace tw::onnx
