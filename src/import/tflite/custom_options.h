// The options of custom operators, which are FlexBuffers.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "tilewright/attrs.h"

namespace tw::tflite {

/// Reads a map. Booleans become integers, and blobs lists of them. What is no number, string or
/// list of numbers becomes its JSON text.
Attrs read_options(std::string_view flexbuffer);

/// The numbers among those.
std::map<std::string, double> read_numbers(std::string_view flexbuffer);

}  // namespace tw::tflite
