#include "ops/quantized.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/encoding.h"
#include "ops/family.h"
#include "ops/ops.h"
#include "tilewright/error.h"

namespace tw {
namespace {

Tensors define_blocks(OpCall& call) {
  const Shape shape = call.inputs[0].shape();
  const int axis = axis_of(call, call.inputs[0].rank());
  const std::int64_t block = call.attrs.integer("block");
  const Shape blocks = replaced(shape, axis, ceil_div(shape[axis], block));
  for (Tensor& given : std::span(call.inputs).subspan(1)) {
    if (given.rank() == 0) continue;
    expect_rank(given, std::ssize(shape), "a blocked scale");
    for (int i = 0; i < given.rank(); ++i) {
      if (i != axis && is_constant(given.shape()[i], 1)) continue;
      call.require(given.shape()[i] == blocks[i], "there are {} scales along axis {}, not {}",
                   {given.shape()[i], i, blocks[i]});
    }
    const auto repeated = [&](const Indices& at) {
      return read_broadcast(given, replaced(at, axis, at[axis] / block));
    };
    given = te::compute(shape, repeated, "repeated");
  }
  const Tensor& zero = call.inputs[2];
  if (!is_float(zero.dtype())) return find_op("dequantize")->define(call);
  expect_same_dtype(zero, call.inputs[1]);
  const auto element = [&](const Indices& at) {
    return (cast(zero.dtype(), call.inputs[0](at)) - read_broadcast(zero, at)) *
           read_broadcast(call.inputs[1], at);
  };
  return {te::compute(shape, element, "dequantize")};
}

Tensors define_unpack(OpCall& call) {
  const Tensor& bytes = call.inputs[0];
  const Field field{DType::UInt8, static_cast<int>(call.attrs.integer("bits"))};
  Shape shape = bytes.shape();
  shape.back() = shape.back() * entries_per_element(field);
  const auto element = [&](const Indices& at) { return unpack_row(field, bytes, at); };
  return {te::compute(shape, element, "unpack")};
}

}  // namespace

bool is_middle_of_bytes(const Value& zero) {
  if (!zero.constant) return false;
  const std::span bytes(zero.constant->data<std::uint8_t>(), zero.constant->bytes());
  return std::ranges::count(bytes, zero.dtype == DType::Int8 ? 0 : 128) == std::ssize(bytes);
}

Term centered_weights(const Term& weights, const Term& zero) {
  const DType type = weights.dtype();
  if (!is_integer(type) || size_of(type) != 1 || zero.dtype() != type) {
    throw InvalidModel(fmt::format("expected 8-bit weights and zero points, not {} and {}",
                                   dtype_name(type), dtype_name(zero.dtype())));
  }
  if (!is_middle_of_bytes(zero.value())) {
    return cast(DType::Int16, weights) - cast(DType::Int16, zero);
  }
  return type == DType::Int8 ? weights : cast(DType::Int8, weights - 128);
}

Term dequantize_blocks(const Term& x, const Term& scale, const Term& zero, std::int64_t axis,
                       std::int64_t block) {
  static const OpRef op =
      std::make_shared<Op>(Op{"dequantize_blocks", {{"axis", 0}, {"block", 1}}, define_blocks});
  return x.composer().apply(op, {x, scale, zero},
                            {{"axis", resolve_axis(axis, x.rank())}, {"block", block}})[0];
}

Term unpack_bits(const Term& bytes, int bits) {
  static const OpRef op = std::make_shared<Op>(Op{"unpack_bits", {{"bits", 4}}, define_unpack});
  if (bytes.dtype() != DType::UInt8 || bytes.rank() == 0) {
    throw InvalidModel(fmt::format("packed weights must be rows of uint8, not {} of the shape {}",
                                   dtype_name(bytes.dtype()), to_string(bytes.shape())));
  }
  return bits == 8 ? bytes : bytes.composer().apply(op, {bytes}, {{"bits", bits}})[0];
}

Term quantized_matmul(const Term& a, const Term& b, const Term& zero) {
  return matrix_product("quantized_matmul", a, b, {zero});
}

}  // namespace tw
