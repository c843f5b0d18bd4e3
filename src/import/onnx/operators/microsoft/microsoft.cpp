// The operators that differ from a standard one only in the form of their operands, and the advice
// on those that are not supported.
#include "import/onnx/operators/microsoft/microsoft.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "import/composites.h"

namespace tw::onnx {
namespace {

struct Advice {
  std::string_view prefix, text;
};

constexpr std::string_view for_one_cpu =
    "ONNX Runtime saved this file for one kind of CPU; use the original model, or one saved at the "
    "level ORT_ENABLE_EXTENDED";
constexpr std::string_view for_a_search =
    "it wraps a decoder in a search; use the decoder's own file, with --state for its cache";

/// The first that matches counts.
constexpr auto advice = std::to_array<Advice>({
    {"com.microsoft.nchwc.", for_one_cpu},
    {"com.ms.internal.", for_one_cpu},
    {"com.microsoft.NhwcFusedConv", for_one_cpu},
    {"com.microsoft.EPContext",
     "it holds code that was compiled for one accelerator; use the model that it was made from"},
    {"com.microsoft.BeamSearch", for_a_search},
    {"com.microsoft.GreedySearch", for_a_search},
    {"com.microsoft.Sampling", for_a_search},
    {"com.microsoft.WhisperBeamSearch", for_a_search},
    {"com.microsoft.",
     "use the model as it was before ONNX Runtime's tools rewrote it, or rewrite it for a CPU"},
});

Converter same_as(std::string_view name) {
  return [name](Call& call) { return convert_as(name, call); };
}

Terms with_channels_last(std::string_view name, Call& call) {
  call.replace_input(0, move_axis(call.input(0), -1, 1));
  return {move_axis(convert_as(name, call)[0], 1, -1)};
}

Terms linear_conv(Call& call) {
  return call.flag("channels_last") ? with_channels_last("QLinearConv", call)
                                    : convert_as("QLinearConv", call);
}

/// The weights stay narrow, and what they multiply is not rounded.
Terms quantized_lstm(Call& call) {
  for (const int position : {1, 2}) {
    const Term levels = ranked(call.input(position), 3, "each of W and R");
    const auto parameter = [&](int at) {
      const Term given = call.input(at);
      return align(given.rank() == 2 ? unsqueeze(given, 1) : along_axis(given, 0, 3),
                   levels.shape());
    };
    const Term weights = call.composer.apply(
        "dequantize", {levels, parameter(6 + 2 * position), parameter(7 + 2 * position)});
    call.replace_input(position, move_axis(weights, 1, 2));
  }
  return convert_as("LSTM", call);
}

/// `name` has no such attributes, so they must have the value that changes nothing.
Converter same_with(std::string_view name, std::map<std::string, std::int64_t> neutral) {
  return [name, neutral = std::move(neutral)](Call& call) {
    for (const auto& [attribute, value] : neutral) expect_default(call, attribute, value);
    return convert_as(name, call);
  };
}

}  // namespace

Operators microsoft_operators() {
  Operators all = {
      {"com.microsoft.CausalConvWithState",
       same_with("CausalConvWithState",
                 {{"ndim", 1}, {"dilation", 1}, {"channels_last", 0}, {"state_window", 0}}),
       "As the standard operator."},
      {"com.microsoft.DynamicQuantizeLSTM", quantized_lstm,
       "The input and the state are not rounded to 8 bits."},
      {"com.microsoft.GatherND", same_as("GatherND")},
      {"com.microsoft.GridSample", same_as("GridSample")},
      {"com.microsoft.LinearAttention", same_with("LinearAttention", {{"state_window", 0}}),
       "As the standard operator."},
      {"com.microsoft.NhwcMaxPool", [](Call& call) { return with_channels_last("MaxPool", call); }},
      {"com.microsoft.QLinearConv", linear_conv},
      {"com.microsoft.Trilu", same_as("Trilu")},
  };
  for (const auto family : {blocked_weight_operators, decoder_operators, expert_operators,
                            fused_norm_operators, fused_operators, multi_head_operators}) {
    for (Operator& op : family()) all.push_back(std::move(op));
  }
  return all;
}

std::string_view advice_on(std::string_view qualified_type) {
  const auto* found = std::ranges::find_if(
      advice, [&](const Advice& row) { return qualified_type.starts_with(row.prefix); });
  return found == advice.end() ? std::string_view() : found->text;
}

Terms convert_as(std::string_view name, Call& call) { return find_operator(name)->convert(call); }

void expect_default(Call& call, std::string_view name, std::int64_t value) {
  if (const std::int64_t given = call.integer(name, value); given != value) {
    throw Unsupported(fmt::format("\"{}\" is {}, but only {} is supported", name, given, value));
  }
}

void expect_absent(Call& call, int position, std::string_view name) {
  if (call.optional_input(position).defined())
    throw Unsupported(fmt::format("the input {} is not supported", name));
}

Term add_to_rows(const Term& x, const Term& bias) {
  return bias.defined() ? x + shaped(bias, {x.size(-1)}, "the bias") : x;
}

Term dequantized_input(Call& call, int position, int scale_at, int zero_at) {
  const Term levels = call.input(position);
  const auto parameter = [&](const Term& given) {
    if (!given.defined()) return call.composer.scalar(levels.dtype(), 0);
    const Term values = along_axis(given, -1, levels.rank());
    return values.rank() == 0 ? values : align(values, levels.shape());
  };
  return call.composer.apply("dequantize", {levels, parameter(call.input(scale_at)),
                                            parameter(call.optional_input(zero_at))});
}

}  // namespace tw::onnx
