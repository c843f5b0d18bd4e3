#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/metadata.h"
#include "tilewright/array.h"

namespace tw::runtime {

/// The arrays in the model's order. Throws `InvalidInput` if a name is unknown or missing.
std::vector<Array> order_inputs(const Metadata& metadata,
                                const std::map<std::string, Array>& feeds);

/// Throws `InvalidInput` unless the element type, the rank and the fixed sizes are as expected.
void check_type(const TensorInfo& expected, const Array& given);

/// Checks the number, types and shapes of the inputs, and returns the values of the symbols.
/// Those that only the state has are -1.
std::vector<std::int64_t> bind_symbols(const Metadata& metadata, std::span<const Array> inputs);

}  // namespace tw::runtime
