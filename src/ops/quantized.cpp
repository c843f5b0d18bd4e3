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
  Composer& composer = a.composer();
  if (a.rank() == 0 || b.rank() == 0) throw InvalidModel("a scalar is not a matrix");
  if (b.rank() == 1) return squeeze(quantized_matmul(a, unsqueeze(b, 1), zero), -1);
  if (a.rank() == 1) return squeeze(quantized_matmul(unsqueeze(a, 0), b, zero), -2);
  if (b.rank() == 2) return composer.apply("quantized_matmul", {a, b, zero});
  const Shape batch =
      broadcast_shape(composer, part(a.shape(), 0, a.rank() - 2), part(b.shape(), 0, b.rank() - 2));
  const auto batched = [&](const Term& x) {
    return align(x, joined(batch, part(x.shape(), x.rank() - 2)));
  };
  return composer.apply("quantized_matmul", {batched(a), batched(b), zero});
}

}  // namespace tw
