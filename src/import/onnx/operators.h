// The ONNX operators, each as a function that composes it from the core operators.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "import/onnx/call.h"

namespace tw::onnx {

using Converter = std::function<Terms(Call&)>;

struct Operator {
  std::string_view name;  ///< With its domain in front, unless that is the default.
  Converter convert;
  std::string_view limits;  ///< For the table in the documentation.
};

using Operators = std::vector<Operator>;

/// Sorted by name.
const Operators& all_operators();

/// Null if there is none.
const Operator* find_operator(std::string_view name);

/// The table of supported operators, as Markdown.
std::string operator_table();

/// Runs `convert` in `Float32` where the inputs are 16-bit floats, so that a composition of several
/// steps rounds only once. Results that are floats get the type of the first input.
Converter widened(Converter convert);

// One function a file under operators/.
Operators activation_operators();
Operators arithmetic_operators();
Operators attention_operators();
Operators convolution_operators();
Operators indexing_operators();
Operators loop_operators();
Operators matrix_operators();
Operators movement_operators();
Operators normalization_operators();
Operators pooling_operators();
Operators quantization_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators selection_operators();
Operators shape_operators();
Operators signal_operators();

}  // namespace tw::onnx
