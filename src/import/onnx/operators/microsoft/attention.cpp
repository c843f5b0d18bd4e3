// Attention, QAttention and MultiHeadAttention, which share their kinds of mask.
#include <fmt/format.h>

#include "import/composites.h"
#include "import/onnx/operators/attention.h"
#include "import/onnx/operators/microsoft/microsoft.h"

namespace tw::onnx {
namespace {

/// A vector holds the end of each item's keys. With twice the entries their starts follow, and with
/// three times and two more, running totals that say nothing new.
Term keys_between(const Term& limits, const Expr& batch, const Expr& keys) {
  Composer& composer = limits.composer();
  const Expr& count = limits.size(0);
  composer.require((count == batch) | (count == 2 * batch) | (count == 3 * batch + 2),
                   "a mask of {} lengths does not fit a batch of {}", {count, batch});
  const auto by_item = [&](const Expr& first) {
    return reshape(slice(limits, 0, first, batch), {batch, 1, 1, 1});
  };
  const Term positions = iota(composer, keys, limits.dtype());
  const Term before_end = positions < by_item(0);
  if (same(count, batch)) return before_end;
  const Term has_starts = composer.scalar(DType::Bool, count == 2 * batch);
  return before_end & (positions >= where(has_starts, by_item(count - batch), 0));
}

/// Which keys count, to broadcast against [batch, heads, queries, keys].
Term visible_keys(const Term& mask, const Expr& batch, const Expr& keys) {
  if (!is_integer(mask.dtype())) throw InvalidModel("the mask must hold integers");
  switch (mask.rank()) {
    case 1: return keys_between(mask, batch, keys);
    case 2: return unsqueeze(unsqueeze(mask, 1), 1) > 0;
    case 3: return unsqueeze(mask, 1) > 0;
    default: throw Unsupported(fmt::format("a mask of rank {} is not supported", mask.rank()));
  }
}

/// A masked key only has its score lowered, so a query always attends to something.
AttentionOptions options_of(Call& call, const Term& query, const Term& key, const Expr& past,
                            const Term& mask, const Term& bias) {
  Composer& composer = call.composer;
  AttentionOptions options{.scale = scale_of(call), .causal = call.flag("unidirectional")};
  // The queries follow the past, but a lone one sees every key.
  const bool is_self = composer.proves(key.size(2) == past + query.size(2));
  options.offset = composer.scalar(
      DType::Int64, is_self ? past : select(query.size(2) == 1, key.size(2) - 1, past));
  if (bias.defined()) options.bias = cast(DType::Float32, ranked(bias, 4, "the attention bias"));
  const double penalty = call.real("mask_filter_value", -10000);
  if (mask.defined()) {
    const Term lowered = where(visible_keys(mask, query.size(0), key.size(2)),
                               composer.scalar(DType::Float32, 0), penalty);
    options.bias = bias.defined() ? options.bias + lowered : lowered;
  }
  return options;
}

/// `projected` has the queries, keys and values side by side. `past` has keys and values stacked.
Terms attend_to_itself(Call& call, const Term& projected, const Term& mask, const Term& past,
                       const Term& bias) {
  expect_default(call, "do_rotary", 0);
  expect_default(call, "past_present_share_buffer", 0);
  call.ignore("rotary_embedding_dim");
  Shape widths = to_shape(call.integers("qkv_hidden_sizes"));
  if (widths.empty()) widths.assign(3, projected.size(2) / 3);
  if (widths.size() != 3) throw InvalidModel("\"qkv_hidden_sizes\" needs three sizes");
  Terms parts = cut(projected, 2, widths);
  for (Term& x : parts) x = to_heads(x, call.positive("num_heads"));

  Term present;
  if (past.defined() || call.wants_output(1)) {
    present = concat({unsqueeze(parts[1], 0), unsqueeze(parts[2], 0)}, 0);
  }
  if (past.defined()) {
    present = concat({ranked(past, 5, "the past"), present}, 3);
    parts = {parts[0], take(present, 0, 0), take(present, 0, 1)};
  }
  const AttentionOptions options =
      options_of(call, parts[0], parts[1], past.defined() ? past.size(3) : Expr(0), mask, bias);
  return {from_heads(attention(parts[0], parts[1], parts[2], options)), present};
}

Term project(const Term& x, const Term& weights, const Term& bias) {
  return add_to_rows(matmul(ranked(x, 3, "the input"), ranked(weights, 2, "the weights")), bias);
}

Terms self_attention(Call& call) {
  expect_absent(call, 6, "past_sequence_length");
  const Term x = call.input(0);
  const Term weights = call.input(1);
  return attend_to_itself(call, project(x, weights, call.optional_input(2)), call.optional_input(3),
                          call.optional_input(4), call.optional_input(5));
}

Terms quantized_attention(Call& call) {
  const Term x = dequantized_input(call, 0, 3, 6);
  const Term weights = dequantized_input(call, 1, 4, 7);
  return attend_to_itself(call, project(x, weights, call.input(2)), call.optional_input(5),
                          call.optional_input(8), {});
}

/// The query, the key and the value, each with its heads joined unless it has rank 4. One of rank
/// 5 has the next ones between its own heads.
Terms unpack_operands(Call& call) {
  Terms operands;
  while (operands.size() < 3) {
    const int first = static_cast<int>(operands.size());
    const Term x = call.input(first);
    if (x.rank() != 5) {
      operands.push_back(x);
      continue;
    }
    const Term packed = shaped(x, replaced(x.shape(), 3, 3 - first), "a packed input");
    for (int i = 0; i < 3 - first; ++i) {
      operands.push_back(
          reshape(take(packed, 3, i), {x.size(0), x.size(1), x.size(2) * x.size(4)}));
    }
  }
  return operands;
}

Terms multi_head_attention(Call& call) {
  expect_absent(call, 8, "past_sequence_length");
  expect_absent(call, 9, "cache_indirection");
  const std::int64_t heads = call.positive("num_heads");
  Terms parts = unpack_operands(call);
  Terms biases(3);
  if (const Term bias = call.optional_input(3); bias.defined()) {
    Shape widths;
    for (const Term& x : parts) widths.push_back(x.size(-1) * (x.rank() == 4 ? heads : 1));
    biases = cut(ranked(bias, 1, "the bias"), 0, widths);
  }
  // Keys and values that come by head are a cache, which has had its bias.
  for (int i = 0; i < 3; ++i) {
    if (i == 0 || parts[i].rank() != 4)
      parts[i] = to_heads(add_to_rows(parts[i], biases[i]), heads);
  }
  Expr past = 0;
  if (call.optional_input(6).defined() || call.optional_input(7).defined()) {
    past = ranked(call.input(6), 4, "the past key").size(2);
    for (const int i : {1, 2}) parts[i] = concat({call.input(5 + i), parts[i]}, 2);
  }
  const AttentionOptions options =
      options_of(call, parts[0], parts[1], past, call.optional_input(4), call.optional_input(5));
  Terms results{from_heads(attention(parts[0], parts[1], parts[2], options)), parts[1], parts[2]};
  if (call.wants_output(3)) results.push_back(score_stages(parts[0], parts[1], options)[2]);
  return results;
}

}  // namespace

std::optional<double> scale_of(Call& call) {
  const double scale = call.real("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

Operators multi_head_operators() {
  constexpr std::string_view limits = "No `do_rotary`, shared buffer or mask of rank 4.";
  return {
      {"com.microsoft.Attention", self_attention, limits},
      {"com.microsoft.MultiHeadAttention", multi_head_attention,
       "No `past_sequence_length` or `cache_indirection`."},
      {"com.microsoft.QAttention", quantized_attention, limits},
  };
}

}  // namespace tw::onnx
