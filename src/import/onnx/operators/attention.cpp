#include "import/onnx/operators/attention.h"

#include <cmath>

#include "import/onnx/operators.h"

namespace tw::onnx {
namespace {

/// [B, S, heads * D] as [B, S, heads, D].
Term split_heads(const Term& x, std::int64_t heads) {
  ranked(x, 3, "a tensor with its heads joined");
  return reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads});
}

Term default_scale(const Term& query) {
  return 1 / sqrt(query.composer().scalar(query.dtype(), query.size(-1)));
}

AttentionOptions attention_options(Call& call, const Term& query, const Expr& keys,
                                   const Expr& past) {
  AttentionOptions options{.softcap = call.real("softcap", 0), .causal = call.flag("is_causal")};
  if (call.has("scale")) options.scale = call.real("scale");
  if (Term mask = call.optional_input(3); mask.defined()) {
    const bool is_boolean = mask.dtype() == DType::Bool;
    if (!is_boolean) mask = cast(query.dtype(), mask);
    if (mask.rank() > 0) {
      const Expr missing = keys - mask.size(-1);
      call.composer.require(missing >= 0, "the mask covers {} keys but there are {}",
                            {mask.size(-1), keys});
      mask = pad(mask, -1, 0, missing, is_boolean ? Expr(false) : Expr(-HUGE_VAL));
    }
    (is_boolean ? options.mask : options.bias) = mask;
  }
  // The queries follow the past, or are the last of the keys that a static cache holds.
  options.length = call.optional_input(6);
  options.offset = options.length.defined() && !call.optional_input(4).defined()
                       ? options.length - query.size(2)
                       : call.composer.scalar(DType::Int64, past);
  return options;
}

Terms attention(Call& call) {
  const bool joined_heads = call.input(0).rank() == 3;
  const auto by_head = [&](int position, std::string_view heads) {
    if (joined_heads) return to_heads(call.input(position), call.positive(heads));
    call.ignore(heads);
    return ranked(call.input(position), 4, "each of Q, K and V");
  };
  const auto with_past = [&](int position, const Term& fresh) {
    const Term past = call.optional_input(position);
    return past.defined() ? concat({past, fresh}, 2) : fresh;
  };
  const Term query = by_head(0, "q_num_heads");
  const Term fresh_key = by_head(1, "kv_num_heads");
  const Term key = with_past(4, fresh_key);
  const Term value = with_past(5, by_head(2, "kv_num_heads"));
  const AttentionOptions options =
      attention_options(call, query, key.size(2), key.size(2) - fresh_key.size(2));

  const DType type = query.dtype();
  const bool is_precise = call.dtype("softmax_precision", type) == DType::Float64;
  const Term y = cast(
      type, tw::attention(is_precise ? cast(DType::Float64, query) : query, key, value, options));
  Terms results{joined_heads ? from_heads(y) : y, key, value};
  const std::int64_t shown = call.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) throw InvalidModel("\"qk_matmul_output_mode\" is not in [0, 3]");
  if (call.output_count() > 3) results.push_back(score_stages(query, key, options)[shown]);
  return results;
}

Terms linear_attention(Call& call) {
  Composer& composer = call.composer;
  const DType type = call.input(0).dtype();
  const DType state_type = call.optional_input(3).defined() ? call.input(3).dtype() : type;
  call.widen_inputs();
  call.ignore("chunk_size");
  const std::int64_t heads = call.positive("kv_num_heads");
  const Term query = split_heads(call.input(0), call.positive("q_num_heads"));
  const Term key = split_heads(call.input(1), heads);
  const Term value = split_heads(call.input(2), heads);
  const std::string rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const Term decay = rule.starts_with("gated") ? exp(split_heads(call.input(4), heads)) : Term();
  const Term rate = rule.ends_with("delta") ? ranked(call.input(5), 3, "beta") : Term();
  const Shape shape = {key.size(0), heads, key.size(3), value.size(3)};
  const Term past = call.optional_input(3);
  const Term initial = past.defined() ? expand(cast(query.dtype(), past), shape)
                                      : full(composer, query.dtype(), shape, 0);

  const Terms results =
      composer.loop(query.size(1), {initial}, [&](const Expr& step, const Terms& carried) {
        const auto now = [&](const Term& x, int new_axis) {
          return unsqueeze(take(x, 1, step), new_axis);
        };
        Term state = decay.defined() ? carried[0] * now(decay, 3) : carried[0];
        Term news = now(value, 2);
        if (rate.defined()) news = (news - matmul(now(key, 2), state)) * unsqueeze(now(rate, 2), 3);
        state = state + now(key, 3) * news;
        const Term queries = reshape(take(query, 1, step),
                                     {query.size(0), heads, query.size(2) / heads, query.size(3)});
        return Iteration{
            {state},
            {reshape(matmul(queries, state), {query.size(0), query.size(2) * value.size(3)})}};
      });
  const double scale = call.real("scale", 0);
  const Term y =
      move_axis(results[1], 0, 1) * (scale != 0 ? Operand(scale) : Operand(default_scale(query)));
  return {cast(type, y), cast(state_type, results[0])};
}

Terms rotary_embedding(Call& call) {
  const Term given = call.input(0);
  const bool joined_heads = given.rank() == 3;
  call.ignore("num_heads");
  const Term x =
      joined_heads ? split_heads(given, call.positive("num_heads")) : ranked(given, 4, "the input");
  const Expr rotated = call.integer("rotary_embedding_dim", 0) == 0
                           ? x.size(3)
                           : Expr(call.positive("rotary_embedding_dim"));
  const Expr half = rotated / 2;
  const auto table = [&](int position) {
    const Term places = call.optional_input(3);
    const Term rows =
        places.defined() ? gather(call.input(position), places, 0) : call.input(position);
    return unsqueeze(slice(ranked(rows, 3, "each table's rows"), 2, 0, half), joined_heads ? 2 : 1);
  };
  return {reshape(rotate_pairs(x, table(1), table(2), call.flag("interleaved")), given.shape())};
}

}  // namespace

Terms score_stages(const Term& query, const Term& key, const AttentionOptions& options) {
  Composer& composer = query.composer();
  const Term single = unsqueeze(key, 2);
  const Term repeated =
      reshape(expand(single, replaced(single.shape(), 2, query.size(1) / key.size(1))),
              replaced(key.shape(), 1, query.size(1)));
  const Operand scale = options.scale ? Operand(*options.scale) : Operand(default_scale(query));
  const Term scaled = matmul(query, move_axis(repeated, 2, 3)) * scale;
  const double cap = options.softcap;
  const Term capped = cap > 0 ? tanh(scaled / cap) * cap : scaled;
  Term masked = capped;
  if (options.bias.defined()) masked = elementwise("add_or_mask", {masked, options.bias});
  const auto allow = [&](const Term& allowed) { masked = where(allowed, masked, -HUGE_VAL); };
  const Term keys = iota(composer, key.size(2));
  if (options.mask.defined()) allow(options.mask);
  if (options.length.defined()) allow(keys < along_axis(options.length, 0, 4));
  if (options.causal)
    allow(keys <= unsqueeze(iota(composer, query.size(2)), 1) + along_axis(options.offset, 0, 4));
  return {scaled, capped, masked, composer.apply("softmax_or_zeros", {masked}, {{"axis", 3}})};
}

Operators attention_operators() {
  return {{"Attention", attention},
          {"LinearAttention", linear_attention},
          {"RotaryEmbedding", widened(rotary_embedding)}};
}

}  // namespace tw::onnx
