// Activations, and products that have taken in their neighbours. They are taken apart again, and
// fusion decides anew.
#include "import/composites.h"
#include "import/onnx/operators/activations.h"
#include "import/onnx/operators/microsoft/microsoft.h"
#include "import/onnx/operators/windows.h"

namespace tw::onnx {
namespace {

Converter biased_gelu(bool approximate) {
  return widened([approximate](Call& call) {
    return Terms{gelu(add_to_rows(call.input(0), call.optional_input(1)), approximate)};
  });
}

Terms quick_gelu(Call& call) {
  const Term x = call.input(0);
  return {x * sigmoid(x * call.real("alpha", 1.702))};
}

Terms fused_matmul(Call& call) {
  const auto operand = [&](int position, const std::string& letter) {
    Term x = call.input(position);
    if (call.flag("transBatch" + letter) && x.rank() > 2) x = move_axis(x, 0, -2);
    return call.flag("trans" + letter) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  const Term a = operand(0, "A");
  return {matmul(a, operand(1, "B")) * call.real("alpha", 1)};
}

Term activate(Call& call, const Term& x, const ActivationParameters& parameters) {
  const std::string name = call.text("activation", "");
  return name.empty() ? x : named_activation(name, parameters)(x);
}

Terms fused_gemm(Call& call) {
  const auto parameter = [&](std::string_view name, double fallback) {
    return call.real("activation_" + std::string(name), fallback);
  };
  for (const char* name : {"activation_alpha", "activation_beta", "activation_gamma"})
    call.ignore(name);
  return {activate(call, convert_as("Gemm", call)[0], parameter)};
}

Terms fused_conv(Call& call) {
  Term y = convert_as("Conv", call)[0];
  if (const Term other = call.optional_input(3); other.defined())
    y = y + shaped(other, y.shape(), "Z");
  const Reals given = call.reals("activation_params");
  const auto parameter = [&](std::string_view name, double fallback) {
    const std::size_t position = name == "alpha" ? 0 : 1;
    return position < given.size() ? given[position] : fallback;
  };
  return {activate(call, y, parameter)};
}

Terms gated_add(Call& call) {
  expect_absent(call, 3, "gate_weight");
  const Term x = call.input(0);
  const Term y = shaped(call.input(1), x.shape(), "Y");
  return {x + y * align(call.input(2), x.shape())};
}

Terms linear_attention_gate(Call& call) {
  const Term steps = softplus(add_to_rows(call.input(0), call.input(1)));
  const Term rate = call.optional_input(3);
  return {steps * align(call.input(2), steps.shape()), rate.defined() ? sigmoid(rate) : rate};
}

/// Subtracts before it squares, since the form with a product loses the distances that are small.
Terms distances(Call& call) {
  const Term a = ranked(call.input(0), 2, "A");
  const Term b = ranked(call.input(1), 2, "B");
  const Term gaps = unsqueeze(a, 1) - shaped(b, {b.size(0), a.size(1)}, "B");
  const Term squares = squeeze(reduce("sum", gaps * gaps, {2}), 2);
  const bool squared = call.choice("metric", {"sqeuclidean", "euclidean"}) == "sqeuclidean";
  return {squared ? squares : sqrt(squares)};
}

}  // namespace

Operators fused_operators() {
  return {
      {"com.microsoft.BiasGelu", biased_gelu(false)},
      {"com.microsoft.CDist", widened(distances), "The Euclidean distance and its square."},
      {"com.microsoft.FastGelu", biased_gelu(true)},
      {"com.microsoft.FusedConv", widened(fused_conv)},
      {"com.microsoft.FusedGemm", widened(fused_gemm)},
      {"com.microsoft.FusedMatMul", widened(fused_matmul)},
      {"com.microsoft.GatedAdd", widened(gated_add), "No `gate_weight`."},
      {"com.microsoft.Gelu", widened([](Call& call) { return Terms{gelu(call.input(0), false)}; })},
      {"com.microsoft.LinearAttentionGate", widened(linear_attention_gate)},
      {"com.microsoft.QuickGelu", widened(quick_gelu)},
      {"com.microsoft.TransposeMatMul", widened(fused_matmul)},
  };
}

}  // namespace tw::onnx
