#include "support/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <string>

#include "tilewright/error.h"

namespace tw {
namespace {

struct Description {
  std::string_view name;
  int bytes;
};

// In the order of `DType`.
constexpr std::array<Description, 13> descriptions{{
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
}};

}  // namespace

std::string_view dtype_name(DType type) { return descriptions[static_cast<int>(type)].name; }

int size_of(DType type) { return descriptions[static_cast<int>(type)].bytes; }

DType parse_dtype(std::string_view name) {
  std::string known;
  for (std::size_t i = 0; i < descriptions.size(); ++i) {
    if (descriptions[i].name == name) return static_cast<DType>(i);
    known += (i == 0 ? "" : ", ") + std::string(descriptions[i].name);
  }
  throw InvalidInput("unknown element type \"" + std::string(name) + "\"; use one of " + known);
}

float half_to_float(DType type, std::uint16_t bits) {
  if (type == DType::BFloat16) return std::bit_cast<float>(std::uint32_t{bits} << 16);
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  float magnitude = std::ldexp(static_cast<float>(fraction), -24);
  if (exponent > 0) magnitude = std::ldexp(static_cast<float>(fraction + 1024), exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

std::uint16_t float_to_half(DType type, float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (type == DType::BFloat16) {
    return std::isnan(value) ? (bits >> 16) | 0x40 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  }
  const std::uint32_t sign = (bits >> 16) & 0x8000;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7E00;
  if (magnitude >= 65520.0F) return sign | 0x7C00;
  // Counts units in the last place; a carry out of the fraction lands in the exponent.
  const int exponent = magnitude < 0x1p-14F ? -14 : std::ilogb(magnitude);
  const auto units = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return sign | (((exponent + 14) << 10) + units);
}

}  // namespace tw
