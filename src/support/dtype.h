#pragma once

#include <cstdint>

#include "tilewright/dtype.h"

namespace tw {

constexpr bool is_float(DType type) { return type >= DType::Float16; }
constexpr bool is_half(DType type) { return type == DType::Float16 || type == DType::BFloat16; }
constexpr bool is_signed(DType type) { return type >= DType::Int8 && type <= DType::Int64; }
constexpr bool is_unsigned(DType type) { return type >= DType::UInt8 && type <= DType::UInt64; }
constexpr bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }

/// The value that the bits of a `Float16` or `BFloat16` stand for.
float half_to_float(DType type, std::uint16_t bits);

/// The nearest `Float16` or `BFloat16`, with ties to even.
std::uint16_t float_to_half(DType type, float value);

}  // namespace tw
