// Quantized numbers, rounded as TFLite's reference kernels round them.
#pragma once

#include "import/tflite/call.h"

namespace tw::tflite {

/// One number, or one for each position along an axis of a tensor of `rank`.
Term channel_values(Composer& composer, DType type, const Reals& values, std::int64_t axis = -1,
                    int rank = 1);

Term dequantize(const Term& x, const Quantization& from);

/// Ties go away from zero.
Term round_to_int32(const Term& x);
Term quantize(const Term& x, const TensorDef& to);

/// How LiteRT quantizes real data that meets integer weights.
enum class Range : std::uint8_t { Symmetric, Asymmetric };

struct QuantizedRows {
  Term levels, zero;  ///< `Int8`. The zero point is a scalar, or a vector with one for each row.
  Term scale;         ///< It broadcasts against the levels.
};

/// Quantizes each index of the first axis by its own range.
QuantizedRows quantize_rows(const Term& x, Range range);

/// `x` less its zero point, as `Int32`.
Term centered(const Term& x, const Quantization& from);

/// The levels that a result may take.
struct Levels {
  DType dtype = DType::Int32;
  std::int64_t zero_point = 0, low = INT32_MIN, high = INT32_MAX;
};

Levels levels_of(const TensorDef& tensor, Activation activation = Activation::None);

/// A factor of `fraction / 2^31 * 2^exponent`.
struct Multiplier {
  std::int64_t fraction = 0;
  int exponent = 0;
};

Multiplier to_multiplier(double factor);

/// Multiplies `Int32` by one factor, or by one for each position along the last axis. The product
/// is rounded twice: to 31 bits, and then to a whole number.
Term requantize(const Term& x, const std::vector<Multiplier>& factors, const Levels& to);
Term requantize(const Term& x, const Reals& factors, const Levels& to);

/// The same with one rounding, as FULLY_CONNECTED has it.
Term requantize_once(const Term& x, const Reals& factors, const Levels& to);

/// Whether the first output and the first `count` inputs are quantized to 8 bits.
bool is_in_bytes(const Call& call, int count = 1);

}  // namespace tw::tflite
