#pragma once

#include <cstdint>

#include "support/dtype.h"
#include "tilewright/array.h"

namespace tw::runner {

/// An element of an array of any type, as the nearest `Real`.
template <class Real>
Real element(const Array& array, std::int64_t index) {
  switch (array.dtype()) {
    case DType::Bool:
    case DType::UInt8: return array.data<std::uint8_t>()[index];
    case DType::UInt16: return array.data<std::uint16_t>()[index];
    case DType::UInt32: return array.data<std::uint32_t>()[index];
    case DType::UInt64: return array.data<std::uint64_t>()[index];
    case DType::Int8: return array.data<std::int8_t>()[index];
    case DType::Int16: return array.data<std::int16_t>()[index];
    case DType::Int32: return array.data<std::int32_t>()[index];
    case DType::Int64: return array.data<std::int64_t>()[index];
    case DType::Float32: return array.data<float>()[index];
    case DType::Float64: return array.data<double>()[index];
    default: return half_to_float(array.dtype(), array.data<std::uint16_t>()[index]);
  }
}

}  // namespace tw::runner
