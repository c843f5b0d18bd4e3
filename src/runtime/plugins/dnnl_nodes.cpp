#include "runtime/plugins/dnnl_nodes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tilewright/error.h"

namespace tw::runtime::dnnl {
namespace {

constexpr int max_rank = 6;

void expect(bool condition, const std::string& reason) {
  if (!condition) throw Unsupported(reason);
}

bool is_convolution(const RegionNode& node) {
  return node.op == "conv1d" || node.op == "conv2d" || node.op == "conv3d";
}

bool is_unblocked(const std::string& layout) {
  return layout.find_first_of("0123456789") == std::string::npos;
}

/// The place in `have` of each letter of `want`.
Numbers places(const std::string& have, const std::string& want) {
  Numbers order;
  for (const char letter : want) order.push_back(static_cast<std::int64_t>(have.find(letter)));
  return order;
}

Numbers picked(const Numbers& list, std::span<const std::int64_t> order) {
  Numbers result;
  for (const std::int64_t axis : order) result.push_back(list[axis]);
  return result;
}

Numbers dense_strides(const Numbers& shape) {
  Numbers strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    strides.push_back(volume(std::span(shape).subspan(axis + 1)));
  return strides;
}

Handle dense(const Numbers& shape) { return strided_format(shape, dense_strides(shape)); }

/// A dense tensor, as the library sees it when its axis `i` is the tensor's `order[i]`.
Handle viewed(const Numbers& shape, const Numbers& order) {
  return strided_format(picked(shape, order), picked(dense_strides(shape), order));
}

/// A shape as what lies before, within and after a run of axes.
Numbers around(std::span<const std::int64_t> shape, std::size_t first, std::size_t count) {
  return {volume(shape.first(first)), volume(shape.subspan(first, count)),
          volume(shape.subspan(first + count))};
}

/// The batch axis, the channel axis and then the rest, or none if no two axes are left alone.
Numbers pooling_order(const RegionNode& node, int rank) {
  const auto is_idle = [&](int axis) {
    return node.list("window", rank, 1)[axis] == 1 && node.list("strides", rank, 1)[axis] == 1 &&
           node.list("pads_before", rank, 0)[axis] == 0 &&
           node.list("pads_after", rank, 0)[axis] == 0;
  };
  if (rank < 3 || rank > 5 || !is_idle(0) || (!is_idle(1) && !is_idle(rank - 1))) return {};
  Numbers order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (is_idle(rank - 1)) std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

void check_pool(const RegionNode& node, int rank) {
  expect(node.texts.at("kind") != "sum", "it has no pooling by sums");
  expect(!pooling_order(node, rank).empty(), "it pools over one to three spatial axes");
  expect(node.list("dilations", rank, 1) == Numbers(rank, 1), "the window is dilated");
  expect(node.integer("ceil_mode") == 0 || node.integer("count_padding") == 0,
         "the average counts padding that a window may pass");
  for (const char* side : {"pads_before", "pads_after"}) {
    expect(std::ranges::equal(node.list(side, rank, 0), node.list("window", rank, 1), std::less()),
           "a window lies wholly in the padding");
  }
}

/// oneDNN 2 crashes, or drops the bias, where a window meets nothing but padding.
void check_padding(const Region& region, const RegionNode& node) {
  constexpr const char* reason = "a window lies wholly in the padding";
  const int rank = region.result(node).rank() - 2;
  const auto sides = [&](const RegionTensor& tensor, const char* layout) {
    return picked(tensor.shape, places(node.texts.at(layout), std::string("DHW").substr(3 - rank)));
  };
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t gap = node.list("dilations", rank, 1)[axis];
    const std::int64_t before = node.list("pads_before", rank, 0)[axis];
    const std::int64_t reach = (sides(region.input(node, 1), "kernel_layout")[axis] - 1) * gap;
    expect(std::max(before, node.list("pads_after", rank, 0)[axis]) <= reach, reason);
    // The taps of a dilated window may step over a short axis.
    const std::int64_t size = sides(region.input(node, 0), "data_layout")[axis];
    if (size <= 0 || size >= gap) continue;
    const std::int64_t stride = node.list("strides", rank, 1)[axis];
    const std::int64_t count = std::min(sides(region.result(node), "data_layout")[axis], gap);
    for (std::int64_t i = 0; i < count; ++i)
      expect(((i * stride - before) % gap + gap) % gap < size, reason);
  }
}

void check_reduce(const RegionNode& node) {
  const std::string& kind = node.texts.at("kind");
  expect(kind == "mean" || kind == "max", "it reduces only by mean and max");
  Numbers axes = node.integers.at("axes");
  std::ranges::sort(axes);
  const auto has_gap = [](std::int64_t a, std::int64_t b) { return b != a + 1; };
  expect(!axes.empty() && std::ranges::adjacent_find(axes, has_gap) == axes.end(),
         "the reduced axes are not neighbours");
}

/// Which operand has the result's shape and can go first.
std::optional<int> whole_operand(const Region& region, const RegionNode& node) {
  if (region.input(node, 0).shape == region.result(node).shape) return 0;
  const bool commutes = node.op != "subtract" && node.op != "divide";
  if (commutes && region.input(node, 1).shape == region.result(node).shape) return 1;
  return std::nullopt;
}

Activation activation_of(const Region& region, const RegionNode& node) {
  if (node.op != "clip") return {node.op};
  return {node.op, static_cast<float>(*region.input(node, 1).value),
          static_cast<float>(*region.input(node, 2).value)};
}

/// What a sum of products, a maximum or a mean gives for no elements.
float result_of_nothing(const RegionNode& node) {
  if (node.op != "reduce" && node.op != "pool") return 0;
  if (node.texts.at("kind") == "max") return -INFINITY;
  return node.op == "pool" && node.integer("count_padding") != 0 ? 0 : NAN;
}

/// Builds the operation for one node.
class Builder {
 public:
  Builder(const Region& region, std::size_t index)
      : region_(region),
        index_(index),
        node_(region.nodes[index]),
        source_(region.input(node_, 0).shape),
        shape_(region.result(node_).shape) {
    operation_.result = node_.outputs[0];
  }

  Operation build(bool fuses) {
    fuses_ = fuses;
    if (volume(shape_) == 0 || volume(source_) == 0) {
      operation_.fill = result_of_nothing(node_);
      return operation_;
    }
    operation_.description = describe();
    if (!operation_.description && operation_.node_count > 1)
      return Builder(region_, index_).build(false);
    expect(operation_.description != nullptr, "it has no implementation of this " + node_.op);
    return operation_;
  }

 private:
  Handle use(Operand operand, int input, Handle format) {
    operation_.uses.push_back({operand, node_.inputs[input], format});
    return format;
  }

  Handle result(Handle format) {
    operation_.uses.push_back({Operand::Result, operation_.result, format});
    return format;
  }

  /// The next node of the composite, if it keeps the shape.
  const RegionNode* next() const {
    const std::size_t index = index_ + operation_.node_count;
    if (!fuses_ || index == region_.nodes.size() || !region_.nodes[index].continues) return nullptr;
    return region_.result(region_.nodes[index]).shape == shape_ ? &region_.nodes[index] : nullptr;
  }

  void absorb() {
    operation_.result = next()->outputs[0];
    ++operation_.node_count;
  }

  /// Absorbs the next node if it adds a tensor of the given shape.
  std::optional<std::int64_t> absorb_sum(const Numbers& shape) {
    if (next() == nullptr || next()->op != "add") return std::nullopt;
    const std::int64_t other = next()->inputs[next()->inputs[0] == operation_.result ? 1 : 0];
    if (region_.tensors[other].shape != shape) return std::nullopt;
    absorb();
    return other;
  }

  Handle absorb_bias(std::int64_t axis, const Numbers& as) {
    Numbers shape(shape_.size(), 1);
    shape[axis] = shape_[axis];
    const std::optional<std::int64_t> bias = absorb_sum(shape);
    if (!bias) return nullptr;
    return operation_.uses.emplace_back(Use{Operand::Bias, *bias, dense(as)}).format;
  }

  Epilogue absorb_epilogue(bool takes_sum) {
    if (takes_sum) operation_.addend = absorb_sum(shape_);
    Epilogue epilogue{operation_.addend.has_value()};
    if (next() != nullptr && has_activation(next()->op) && next()->inputs[0] == operation_.result) {
      epilogue.activation = activation_of(region_, *next());
      absorb();
    }
    return epilogue;
  }

  Handle describe_convolution() {
    check_padding(region_, node_);  // Its pads may have been symbolic.
    const int rank = static_cast<int>(shape_.size()) - 2;
    const std::string spatial = std::string("DHW").substr(3 - rank);
    const Numbers order = places(node_.texts.at("data_layout"), "NC" + spatial);
    const Numbers kernel_order = places(node_.texts.at("kernel_layout"), "OI" + spatial);
    Numbers kernel = picked(region_.input(node_, 1).shape, kernel_order);
    Numbers strides = picked(dense_strides(region_.input(node_, 1).shape), kernel_order);
    if (const std::int64_t groups = node_.integer("groups"); groups > 1) {
      kernel[0] /= groups;
      strides.insert(strides.begin(), strides[0] * kernel[0]);
      kernel.insert(kernel.begin(), groups);
    }
    use(Operand::Weights, 1, strided_format(kernel, strides));
    const Handle source = use(Operand::Source, 0, viewed(source_, order));
    const Handle bias = absorb_bias(order[1], {shape_[order[1]]});
    const Epilogue epilogue = absorb_epilogue(true);
    return convolution(source, any_format(kernel), bias, result(viewed(shape_, order)),
                       {node_.list("strides", rank, 1), node_.list("pads_before", rank, 0),
                        node_.list("pads_after", rank, 0)},
                       node_.list("dilations", rank, 1), epilogue);
  }

  Handle describe_matmul() {
    const RegionTensor& weights = region_.input(node_, 1);
    const auto as_given = [&](const Numbers& shape) {
      return weights.rank() > 2 ? shape : Numbers{volume(shape) / shape.back(), shape.back()};
    };
    const Handle source = use(Operand::Source, 0, dense(as_given(source_)));
    const Handle plain = use(Operand::Weights, 1, dense(weights.shape));
    Numbers row(weights.rank(), 1);
    row.back() = shape_.back();
    const Handle bias = absorb_bias(std::ssize(shape_) - 1, row);
    const Epilogue epilogue = absorb_epilogue(true);
    return matmul(source,
                  weights.constant && weights.rank() == 2 ? any_format(weights.shape) : plain, bias,
                  result(dense(as_given(shape_))), epilogue);
  }

  /// Neighbouring axes that broadcast alike become one, which gives the cases that are fast.
  Handle describe_binary() {
    const int whole = *whole_operand(region_, node_);
    Numbers other = region_.input(node_, 1 - whole).shape;
    other.resize(shape_.size(), 1);
    Numbers left;
    Numbers right;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      if (shape_[axis] == 1) continue;
      if (left.empty() || (right.back() == 1) != (other[axis] == 1)) {
        left.push_back(1);
        right.push_back(1);
      }
      left.back() *= shape_[axis];
      right.back() *= other[axis];
    }
    if (left.empty() || (left.size() > 1 && right[0] != 1)) {
      left.insert(left.begin(), 1);
      right.insert(right.begin(), 1);
    }
    const Handle first = use(Operand::Source, whole, dense(left));
    const Handle second = use(Operand::Second, 1 - whole, dense(right));
    const Epilogue epilogue = absorb_epilogue(false);
    result(first);
    return binary(node_.op, first, second, epilogue);
  }

  Handle describe_pool() {
    const int rank = static_cast<int>(shape_.size());
    check_pool(node_, rank);  // Its pads may have been symbolic.
    const Numbers order = pooling_order(node_, rank);
    const std::span spatial = std::span(order).subspan(2);
    const Numbers window = picked(node_.list("window", rank, 1), spatial);
    Windows windows{picked(node_.list("strides", rank, 1), spatial),
                    picked(node_.list("pads_before", rank, 0), spatial)};
    for (std::size_t i = 0; i < spatial.size(); ++i) {
      const std::int64_t reach = (shape_[spatial[i]] - 1) * windows.strides[i] + window[i];
      windows.after.push_back(
          std::max<std::int64_t>(reach - windows.before[i] - source_[spatial[i]], 0));
    }
    const Pooling kind = node_.texts.at("kind") == "max"       ? Pooling::Max
                         : node_.integer("count_padding") != 0 ? Pooling::PaddedAverage
                                                               : Pooling::Average;
    const Handle source = use(Operand::Source, 0, viewed(source_, order));
    return pooling(kind, source, result(viewed(shape_, order)), window, windows);
  }

  /// A pooling down one column, since the library unrolls a window's width.
  Handle describe_reduce() {
    const Numbers& axes = node_.integers.at("axes");
    const Numbers parts = around(source_, std::ranges::min(axes), axes.size());
    const Numbers order{0, 3, 1, 2};
    const Handle source = use(Operand::Source, 0, viewed({parts[0], parts[1], 1, parts[2]}, order));
    return pooling(node_.texts.at("kind") == "max" ? Pooling::Max : Pooling::Average, source,
                   result(viewed({parts[0], 1, 1, parts[2]}, order)), {parts[1], 1},
                   {{1, 1}, {0, 0}, {0, 0}});
  }

  Handle describe() {
    if (is_convolution(node_)) return describe_convolution();
    if (node_.op == "matmul") return describe_matmul();
    if (has_binary(node_.op)) return describe_binary();
    if (node_.op == "pool") return describe_pool();
    if (node_.op == "reduce") return describe_reduce();
    if (has_activation(node_.op)) {
      return eltwise(activation_of(region_, node_),
                     result(use(Operand::Source, 0, dense({volume(shape_)}))));
    }
    if (node_.op == "softmax") {
      Numbers parts = around(shape_, node_.integer("axis"), 1);
      if (parts[2] == 1) parts.pop_back();
      return softmax(result(use(Operand::Source, 0, dense(parts))), 1);
    }
    const Numbers order = node_.op == "transpose"
                              ? node_.integers.at("perm")
                              : places(node_.texts.at("src_layout"), node_.texts.at("dst_layout"));
    const Handle source = use(Operand::Source, 0, viewed(source_, order));
    return reorder(source, result(dense(shape_)));
  }

  const Region& region_;
  std::size_t index_;
  const RegionNode& node_;
  const Numbers &source_, &shape_;
  bool fuses_ = true;
  Operation operation_;
};

void check_attributes(const Region& region, const RegionNode& node) {
  if (is_convolution(node)) {
    expect(region.input(node, 1).constant, "the weights are not constant");
    expect(is_unblocked(node.texts.at("data_layout") + node.texts.at("kernel_layout")),
           "the layout has blocks");
    check_padding(region, node);
  } else if (node.op == "layout_transform") {
    expect(is_unblocked(node.texts.at("src_layout") + node.texts.at("dst_layout")),
           "the layout has blocks");
  } else if (node.op == "transpose") {
    expect(region.result(node).rank() > 0, "the operand is a scalar");
  } else if (node.op == "clip") {
    const auto& low = region.input(node, 1).value;
    const auto& high = region.input(node, 2).value;
    expect(low && high && *low <= *high && region.input(node, 0).shape == region.result(node).shape,
           "the bounds are not two constants in order");
  } else if (has_binary(node.op)) {
    expect(whole_operand(region, node).has_value(), "the first operand is broadcast");
  } else if (node.op == "pool") {
    check_pool(node, region.result(node).rank());
  } else if (node.op == "reduce") {
    check_reduce(node);
  } else {
    expect(has_activation(node.op) || node.op == "matmul" || node.op == "softmax" ||
               node.op == "reshape",
           "it has no " + node.op);
  }
}

}  // namespace

void check_node(const Region& region, const RegionNode& node) {
  check_attributes(region, node);
  for (const std::int64_t tensor : {node.inputs[0], node.outputs[0]}) {
    expect(region.tensors[tensor].dtype == "float32", "it takes only float32");
    expect(region.tensors[tensor].rank() <= max_rank, "it takes at most six axes");
  }
}

Operation make_operation(const Region& region, std::size_t index) {
  return Builder(region, index).build(true);
}

}  // namespace tw::runtime::dnnl
