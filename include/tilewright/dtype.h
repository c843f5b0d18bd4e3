#pragma once

#include <cstdint>
#include <string_view>

namespace tw {

/// The type of a tensor's elements. A `Bool` takes one byte.
enum class DType : std::uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
};

/// The name that numpy uses, such as "float32".
std::string_view dtype_name(DType type);

/// The inverse of `dtype_name`. Throws `InvalidInput` for any other text.
DType parse_dtype(std::string_view name);

/// Bytes per element.
int size_of(DType type);

}  // namespace tw
