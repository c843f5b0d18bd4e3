#include "import/onnx/operators/windows.h"

#include <fmt/format.h>

namespace tw::onnx {
namespace {

Ints bounded_list(Call& call, std::string_view name, int count, std::int64_t least) {
  Ints list = call.integers(name);
  if (list.empty()) list.assign(count, least);
  if (std::ssize(list) != count) {
    throw InvalidModel(fmt::format("\"{}\" has {} entries but needs {}", name, list.size(), count));
  }
  for (const std::int64_t value : list) {
    if (value >= least && value <= 1 << 30) continue;
    throw InvalidModel(
        fmt::format("\"{}\" holds {}, which is not in [{}, 2^30]", name, value, least));
  }
  return list;
}

int spatial_rank(const Term& x) {
  if (x.rank() < 3)
    throw InvalidModel("the input " + to_string(x.shape()) + " has no spatial axes");
  return x.rank() - 2;
}

}  // namespace

Windows::Windows(Call& call, Shape kernel_shape)
    : kernel(std::move(kernel_shape)),
      strides(bounded_list(call, "strides", rank(), 1)),
      dilations(bounded_list(call, "dilations", rank(), 1)),
      auto_pad(call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""})) {
  Exprs pads = to_shape(bounded_list(call, "pads", 2 * rank(), 0));
  if (auto_pad == "VALID") pads.assign(pads.size(), 0);
  before = part(pads, 0, rank());
  after = part(pads, rank());
}

void Windows::share_padding(int axis, const Expr& total) {
  before[axis] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
  after[axis] = total - before[axis];
}

void Windows::pad_for(const Term& x) {
  for (int axis = 0; pads_itself() && axis < rank(); ++axis) {
    share_padding(axis, max(reach(axis) - 1 - (x.size(axis + 2) - 1) % strides[axis], 0));
  }
}

Attrs Windows::attrs() const {
  return {{"strides", strides},
          {"dilations", dilations},
          {"pads_before", before},
          {"pads_after", after}};
}

Shape kernel_shape(Call& call, const Term& x) {
  if (!call.has("kernel_shape")) throw InvalidModel("the attribute \"kernel_shape\" is missing");
  return to_shape(bounded_list(call, "kernel_shape", spatial_rank(x), 1));
}

Shape kernel_shape(Call& call, const Term& x, const Term& weights) {
  if (spatial_rank(x) > 3) throw Unsupported("convolutions have at most three spatial axes");
  Shape kernel = part(ranked(weights, x.rank(), "the weights").shape(), 2);
  if (call.integers("kernel_shape").empty()) return kernel;
  const Shape declared = kernel_shape(call, x);
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    call.composer.require(kernel[axis] == declared[axis],
                          "\"kernel_shape\" says {} but the weights have {}",
                          {declared[axis], kernel[axis]});
  }
  return kernel;
}

Term convolve(Call& call, const Term& x, const Term& weights, const Term& zero) {
  Windows windows(call, kernel_shape(call, x, weights));
  windows.pad_for(x);
  Attrs attrs = windows.attrs();
  attrs["groups"] = call.positive("group", 1);
  const std::string op = fmt::format("conv{}d", windows.rank());
  return zero.defined() ? call.composer.apply("quantized_" + op, {x, weights, zero}, attrs)
                        : call.composer.apply(op, {x, weights}, attrs);
}

Term add_bias(const Term& x, const Term& bias) {
  if (!bias.defined()) return x;
  const Expr count = product(bias.shape());
  x.composer().require(count == x.size(1), "there are {} biases for {} channels",
                       {count, x.size(1)});
  return x + reshape(bias, replaced(Shape(x.rank(), 1), 1, x.size(1)));
}

}  // namespace tw::onnx
