#pragma once

#include "ops/terms.h"

namespace tw::onnx {

inline Term leaky_relu(const Term& x, const Operand& slope) { return where(x < 0, x * slope, x); }
inline Term elu(const Term& x, double alpha) { return where(x < 0, (exp(x) - 1) * alpha, x); }
inline Term softsign(const Term& x) { return x / (abs(x) + 1); }
inline Term thresholded_relu(const Term& x, double alpha) { return where(x > alpha, x, 0); }
inline Term hard_sigmoid(const Term& x, double alpha, double beta) {
  return clip(x * alpha + beta, 0, 1);
}
Term softplus(const Term& x);

using Activation = std::function<Term(const Term&)>;

/// Gives "alpha", "beta" or "gamma", or the fallback if the node has none.
using ActivationParameters = std::function<double(std::string_view name, double fallback)>;

/// The activation that an attribute names, in any case. Its parameters are asked for at once.
Activation named_activation(std::string_view name, const ActivationParameters& parameter);

}  // namespace tw::onnx
