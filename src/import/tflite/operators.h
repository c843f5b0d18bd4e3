// The TFLite operators, each as a function that composes it from the core operators.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "import/tflite/call.h"

namespace tw::tflite {

struct Operator {
  using Several = std::function<Terms(const Call&)>;

  Operator(std::string_view name, Several convert) : name(name), convert(std::move(convert)) {}
  Operator(std::string_view name, std::function<Term(const Call&)> one)
      : name(name),
        convert([one = std::move(one)](const Call& call) { return Terms{one(call)}; }) {}

  std::string_view name;
  Several convert;
};

using Operators = std::vector<Operator>;

// One function a file under operators/.
Operators arithmetic_operators();
Operators detection_operators();
Operators image_operators();
Operators movement_operators();
Operators product_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resource_operators();
Operators signal_operators();
Operators subgraph_operators();

/// The zeros before and after an axis, for the padding code "same" (0) or "valid" (1).
std::pair<Expr, Expr> window_padding(int code, const Expr& size, const Expr& reach,
                                     std::int64_t stride);

}  // namespace tw::tflite
