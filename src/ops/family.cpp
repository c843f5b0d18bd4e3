#include "ops/family.h"

#include <fmt/format.h>

#include <algorithm>

namespace tw {
namespace {

/// Keeps the product of a window size and a step far from overflow.
constexpr std::int64_t max_step = std::int64_t{1} << 30;

void expect_length(const std::string& name, std::size_t length, int count) {
  if (length != count) {
    throw InvalidModel(fmt::format("\"{}\" has {} entries but needs {}", name, length, count));
  }
}

int checked_axis(std::int64_t axis, int rank) {
  if (axis < 0 || axis >= rank) {
    throw InvalidModel(fmt::format("there is no axis {} in a tensor of rank {}", axis, rank));
  }
  return static_cast<int>(axis);
}

}  // namespace

int axis_of(const OpCall& call, int rank) { return checked_axis(call.attrs.integer("axis"), rank); }

std::vector<bool> axes_of(const OpCall& call, int rank) {
  std::vector<bool> listed(rank);
  for (const std::int64_t axis : call.attrs.integers("axes")) {
    listed[checked_axis(axis, rank)] = true;
  }
  return listed;
}

const Ints& integers_of(const OpCall& call, const std::string& name, int count) {
  expect_length(name, call.attrs.integers(name).size(), count);
  return call.attrs.integers(name);
}

const Exprs& exprs_of(const OpCall& call, const std::string& name, int count) {
  expect_length(name, call.attrs.exprs(name).size(), count);
  return call.attrs.exprs(name);
}

const std::string& choice_of(const OpCall& call, const std::string& name,
                             std::initializer_list<std::string_view> choices) {
  const std::string& choice = call.attrs.text(name);
  if (std::ranges::find(choices, choice) == choices.end()) {
    throw InvalidModel(fmt::format("\"{}\" is \"{}\" but must be one of {}", name, choice,
                                   fmt::join(choices, ", ")));
  }
  return choice;
}

Ints positive_integers_of(const OpCall& call, const std::string& name, int count) {
  if (call.attrs.integers(name).empty()) return Ints(count, 1);
  for (const std::int64_t value : integers_of(call, name, count)) {
    if (value < 1 || value > max_step) {
      throw InvalidModel(fmt::format("\"{}\" holds {}, which is not in [1, 2^30]", name, value));
    }
  }
  return call.attrs.integers(name);
}

Exprs pads_of(OpCall& call, const std::string& name, int count) {
  if (call.attrs.exprs(name).empty()) return Exprs(count, 0);
  for (const Expr& pad : exprs_of(call, name, count)) {
    call.require(pad >= 0, "the padding {} is negative", {pad});
  }
  return call.attrs.exprs(name);
}

void expect_rank(const Tensor& tensor, int rank, std::string_view role) {
  if (tensor.rank() != rank) {
    throw InvalidModel(fmt::format("{} must have rank {}, not the shape {}", role, rank,
                                   to_string(tensor.shape())));
  }
}

void expect_float(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) {
    throw InvalidModel(
        fmt::format("expected a floating-point input, not {}", dtype_name(tensor.dtype())));
  }
}

void expect_same_dtype(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) {
    throw InvalidModel(fmt::format("the inputs have different types, {} and {}",
                                   dtype_name(a.dtype()), dtype_name(b.dtype())));
  }
}

void require_sizes(OpCall& call, const Shape& shape) {
  for (const Expr& size : shape) call.require(size >= 0, "the size {} is negative", {size});
}

Tensor converted(const Tensor& tensor, DType type) {
  if (tensor.dtype() == type) return tensor;
  return te::compute(
      tensor.shape(), [&](const Indices& i) { return cast(type, tensor(i)); }, "cast");
}

Expr read_broadcast(const Tensor& tensor, const Indices& indices) {
  Indices at;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    at.push_back(is_constant(tensor.shape()[axis], 1) ? Expr(0) : indices[axis]);
  }
  return tensor(at);
}

Shape common_shape(OpCall& call, std::span<const Shape> shapes) {
  Shape common;
  for (const Shape& shape : shapes) {
    if (common.empty()) common = shape;
    if (!shape.empty() && shape.size() != common.size()) {
      throw InvalidModel(
          fmt::format("the shapes {} and {} differ in rank", to_string(common), to_string(shape)));
    }
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (is_constant(common[axis], 1)) common[axis] = shape[axis];
      if (is_constant(shape[axis], 1) || same(shape[axis], common[axis])) continue;
      call.require(shape[axis] == common[axis], "the sizes {} and {} do not match",
                   {common[axis], shape[axis]});
    }
  }
  return common;
}

}  // namespace tw
