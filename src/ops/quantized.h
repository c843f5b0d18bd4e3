// Products of quantized tensors, for importers.
#pragma once

#include "ops/terms.h"

namespace tw {

/// Whether zero points are all known to be 0 for `Int8`, or 128 for `UInt8`.
bool is_middle_of_bytes(const Value& zero);

/// Bytes less their zero points, which broadcast against them. The result is `Int8` where that is
/// sure to hold it, and otherwise `Int16`.
Term centered_weights(const Term& weights, const Term& zero);

/// `(a - zero) * b` in `Int32`, with numpy's broadcasting. `b` is centered, and `zero` is one
/// number or one for each row.
Term quantized_matmul(const Term& a, const Term& b, const Term& zero);

/// `dequantize` with a scale and a zero point for each `block` of elements along `axis`. Either may
/// also be a scalar, and zero points may be floats of the scale's type.
Term dequantize_blocks(const Term& x, const Term& scale, const Term& zero, std::int64_t axis,
                       std::int64_t block);

/// Each byte of the last axis as its fields of 1, 2, 4 or 8 bits, from the low end.
Term unpack_bits(const Term& bytes, int bits);

}  // namespace tw
