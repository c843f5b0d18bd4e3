// Layer norms and RMS norms, with the sums, lookups and gates around them.
#include "import/composites.h"
#include "import/onnx/operators/microsoft/microsoft.h"

namespace tw::onnx {
namespace {

Term inverse_root_mean_square(const Term& x, const Ints& axes, double epsilon) {
  return cast(DType::Float32, 1 / sqrt(reduce("mean", x * x, axes) + epsilon));
}

Terms simplified_norm(Call& call) {
  const Term y = convert_as("RMSNormalization", call)[0];
  if (!call.wants_output(1)) return {y};
  const Term x = call.input(0);
  const Ints axes = axis_range(resolve_axis(call.integer("axis", -1), x.rank()), x.rank());
  return {y, inverse_root_mean_square(x, axes, call.real("epsilon", 1e-5))};
}

/// A layer norm has `beta` before the bias, and an RMS norm has none.
Converter skip_norm(bool center) {
  return [center](Call& call) {
    const DType type = call.input(0).dtype();
    call.widen_inputs();
    const double epsilon = call.real("epsilon", 1e-12);
    const Term x = add_to_rows(call.input(0), call.optional_input(center ? 4 : 3));
    const Term sum = x + align(call.input(1), x.shape());
    const Term y = add_to_rows(normalize_rows(sum, call.input(2), epsilon, center),
                               center ? call.optional_input(3) : Term());
    Terms results = {cast(type, y), {}, {}, cast(type, sum)};
    if (call.wants_output(1) || call.wants_output(2)) {
      const Term mean = reduce("mean", sum, {-1});
      results[1] = center ? cast(DType::Float32, mean)
                          : full(call.composer, DType::Float32, mean.shape(), 0);
      results[2] = inverse_root_mean_square(center ? sum - mean : sum, {-1}, epsilon);
    }
    return results;
  };
}

Terms gated_norm(Call& call) {
  const Term x = call.input(0);
  const Term scale = ranked(call.input(1), 1, "the scale");
  const Shape heads = {x.size(-1) / call.composer.fixed("the length of the scale", scale.size(0)),
                       scale.size(0)};
  const Term rows = reshape(x, joined(part(x.shape(), 0, x.rank() - 1), heads));
  const Term y = normalize_rows(rows, scale, call.real("epsilon", 1e-5), false);
  const Term gate = reshape(shaped(call.input(2), x.shape(), "the gate"), y.shape());
  const bool is_plain = call.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  return {reshape(y * (is_plain ? sigmoid(gate) : gate * sigmoid(gate)), x.shape())};
}

/// Gives the normalized embeddings, the number of ones in each row of the mask, and the embeddings
/// before the norm. `weights` gives one of the inputs 2 to 6 as real numbers.
Terms embed(Call& call, const std::function<Term(int)>& weights, const Term& positions) {
  Composer& composer = call.composer;
  const Term tokens = ranked(call.input(0), 2, "input_ids");
  const auto look_up = [&](int table, const Term& indices) {
    return gather(ranked(weights(table), 2, "each table of embeddings"), indices, 0);
  };
  Term sum = look_up(2, tokens);
  const Term places = positions.defined() ? positions : iota(composer, tokens.size(1));
  sum = sum + align(look_up(3, places), sum.shape());
  if (const Term segments = call.optional_input(1); segments.defined())
    sum = sum + look_up(4, shaped(segments, tokens.shape(), "segment_ids"));
  const Term y =
      add_to_rows(normalize_rows(sum, weights(5), call.real("epsilon", 1e-12), true), weights(6));

  const Term mask = call.optional_input(7);
  if (!mask.defined()) return {y, full(composer, DType::Int32, {tokens.size(0)}, 0), sum};
  const Term ones = cast(DType::Int32, equal(shaped(mask, tokens.shape(), "the mask"), 1));
  return {y, squeeze(reduce("sum", ones, {1}), 1), sum};
}

Terms embed_norm(Call& call) {
  const DType type = call.input(2).dtype();
  call.widen_inputs();
  call.ignore("mask_index_type");  // It says whether the node has the second output.
  const Terms results = embed(call, [&](int at) { return call.input(at); }, call.optional_input(8));
  return {cast(type, results[0]), results[1], cast(type, results[2])};
}

Terms quantized_embed_norm(Call& call) {
  return embed(call, [&](int at) { return dequantized_input(call, at, at + 6, at + 11); }, {});
}

}  // namespace

Term normalize_rows(const Term& x, const Term& scale, double epsilon, bool center) {
  const Attrs attrs = {{"axes", Ints{resolve_axis(-1, x.rank())}},
                       {"epsilon", epsilon},
                       {"center", std::int64_t{center}}};
  return x.composer().apply("normalize", {x}, attrs) * shaped(scale, {x.size(-1)}, "gamma");
}

Operators fused_norm_operators() {
  return {
      {"SimplifiedLayerNormalization", simplified_norm},
      {"com.microsoft.EmbedLayerNormalization", embed_norm},
      {"com.microsoft.GatedRMSNorm", widened(gated_norm)},
      {"com.microsoft.QEmbedLayerNormalization", quantized_embed_norm},
      {"com.microsoft.SkipLayerNormalization", skip_norm(true)},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_norm(false)},
  };
}

}  // namespace tw::onnx
