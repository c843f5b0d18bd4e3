#include "ops/quantized.h"

#include <fmt/format.h>

#include <algorithm>

#include "tilewright/error.h"

namespace tw {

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
  return type == DType::Int8 ? weights : cast(DType::Int8, weights - zero);
}

Term quantized_matmul(const Term& a, const Term& b, const Term& zero) {
  return matrix_product("quantized_matmul", a, b, {zero});
}

}  // namespace tw
