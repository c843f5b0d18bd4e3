// Mixtures of experts. Each token's products read only the matrices of the experts that it chose.
#include <fmt/format.h>

#include <cmath>

#include "import/composites.h"
#include "import/onnx/operators/microsoft/microsoft.h"
#include "ops/ops.h"
#include "ops/quantized.h"

namespace tw::onnx {
namespace {

/// The first layer, the second, and the one that the first is multiplied by, if there is one.
struct Layer {
  Term weights;  ///< [experts, outputs, inputs]
  Term bias;     ///< [experts, outputs]
};
using Layers = std::array<Layer, 3>;

/// The share of each of a token's experts, and their numbers. Both are [tokens, chosen].
Terms route(Call& call, const Term& logits, const Term& given_shares, bool sums_to_one) {
  expect_default(call, "use_sparse_mixer", 0);
  const std::int64_t count = call.positive("k", 1);
  const Term chosen =
      call.composer.apply(find_op("top_k"), {logits}, {{"k", Exprs{count}}, {"axis", 1}})[1];
  const Term all = given_shares.defined() ? shaped(given_shares, logits.shape(), "router_weights")
                                          : softmax(logits, 1);
  const Term shares = gather_elements(all, chosen, 1);
  return {sums_to_one ? shares / reduce("sum", shares, {1}) : shares, chosen};
}

/// Without `factors`, `x` holds them too: each after its gate, or all after all the gates.
Term swiglu(Call& call, const Term& x, const Term& factors) {
  const bool in_halves = call.integer("swiglu_fusion", 0) == 2;
  const Expr half = x.size(-1) / 2;
  const Terms parts = factors.defined() ? Terms{x, factors}
                      : in_halves       ? cut(x, -1, {half, half})
                                        : Terms{slice(x, -1, 0, half, 2), slice(x, -1, 1, half, 2)};
  const double limit = call.real("swiglu_limit", HUGE_VAL);
  const Term gate = minimum(parts[0], limit);
  return gate * sigmoid(gate * call.real("activation_alpha", 1)) *
         (clip(parts[1], -limit, limit) + call.real("activation_beta", 0));
}

Term activate(Call& call, const Term& x, const Term& factors) {
  expect_default(call, "swiglu_limit_after_activation", 0);
  const std::string kind =
      call.choice("activation_type", {"relu", "gelu", "silu", "swiglu", "identity"});
  if (kind == "swiglu") return swiglu(call, x, factors);
  for (const char* name : {"swiglu_fusion", "swiglu_limit", "activation_alpha", "activation_beta"})
    call.ignore(name);
  const Term y = kind == "relu"   ? relu(x)
                 : kind == "gelu" ? gelu(x, true)
                 : kind == "silu" ? x * sigmoid(x)
                                  : x;
  return factors.defined() ? y * factors : y;
}

Term mix(Call& call, const Layers& layers, const Term& given_shares, bool sums_to_one) {
  const Term x = call.input(0);
  const Expr width = x.size(-1);
  const Expr tokens = product(part(x.shape(), 0, x.rank() - 1));
  const Expr experts = ranked(layers[0].weights, 3, "the weights").size(0);
  const Terms best = route(call, shaped(call.input(1), {tokens, experts}, "router_probs"),
                           given_shares, sums_to_one);
  const auto project = [&](const Term& rows, const Layer& layer) {
    if (!layer.weights.defined()) return Term();
    const Term weights = move_axis(ranked(layer.weights, 3, "the weights"), 1, 2);
    const Term y = matmul(rows, gather(weights, best[1], 0));
    if (!layer.bias.defined()) return y;
    const Term bias = shaped(layer.bias, {experts, y.size(-1)}, "the bias");
    return y + unsqueeze(gather(bias, best[1], 0), 2);
  };
  const Term rows = reshape(x, {tokens, 1, 1, width});
  const Term first = project(rows, layers[0]);
  const Term results = project(activate(call, first, project(rows, layers[2])), layers[1]);
  return reshape(reduce("sum", squeeze(results, 2) * unsqueeze(best[0], 2), {1}), x.shape());
}

Terms float_experts(Call& call) {
  const Layers layers = {{{call.input(2), call.optional_input(3)},
                          {call.input(4), call.optional_input(5)},
                          {call.optional_input(6), call.optional_input(7)}}};
  return {mix(call, layers, {}, call.flag("normalize_routing_weights"))};
}

/// There is a scale for each row of a matrix, or for each block of a row.
Layer quantized_layer(Call& call, int index) {
  const int first = 2 + 3 * index;
  const int bits = bits_of(call, fmt::format("fc{}_expert_weight_bits", index + 1),
                           bits_of(call, "expert_weight_bits"));
  if (index == 2 && !call.optional_input(first).defined()) return {};
  const Term levels = unpack_bits(ranked(call.input(first), 3, "the weights"), bits);
  const Term scales = call.input(first + 1);
  const Term packed = call.optional_input(11 + index);
  const Term zeros = packed.defined() ? slice(unpack_bits(packed, bits), -1, 0, scales.size(-1))
                                      : middle_level(call.composer, bits);
  const auto by_block = [](const Term& x) { return x.rank() == 2 ? unsqueeze(x, 2) : x; };
  const std::int64_t block =
      scales.rank() == 2
          ? std::max<std::int64_t>(call.composer.fixed("the depth", levels.size(2)), 1)
          : call.positive("block_size");
  return {dequantize_blocks(levels, by_block(scales), by_block(zeros), 2, block),
          call.optional_input(first + 2)};
}

Terms quantized_experts(Call& call) {
  if (call.text("quant_type", "int") != "int" || call.integer("weights_prepacked", -1) == 1)
    throw Unsupported("the weights are in a form for a GPU; build the model for a CPU");
  call.ignore("accuracy_level");
  call.ignore("block_size");
  const Layers layers = {quantized_layer(call, 0), quantized_layer(call, 1),
                         quantized_layer(call, 2)};
  // ONNX Runtime heeds the attribute only for shares that are given.
  const Term shares = call.optional_input(14);
  return {mix(call, layers, shares, call.flag("normalize_routing_weights") || !shares.defined())};
}

}  // namespace

Operators expert_operators() {
  return {
      {"com.microsoft.MoE", widened(float_experts), "No sparse mixer."},
      {"com.microsoft.QMoE", widened(quantized_experts),
       "Integers of 2, 4 or 8 bits, laid out for a CPU. No sparse mixer."},
  };
}

}  // namespace tw::onnx
