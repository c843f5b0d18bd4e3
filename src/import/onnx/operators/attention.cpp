#include <cmath>

#include "import/onnx/operators.h"

namespace tw::onnx {
namespace {

/// [B, S, heads * D] as [B, S, heads, D].
Term split_heads(const Term& x, std::int64_t heads) {
  ranked(x, 3, "a tensor with its heads joined");
  return reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads});
}

Term join_heads(const Term& x) { return reshape(x, {x.size(0), x.size(1), x.size(2) * x.size(3)}); }
Term swap_heads_and_steps(const Term& x) { return transpose(x, {0, 2, 1, 3}); }

/// Repeats each head of [B, H, S, D] for the query heads that share it.
Term repeat_heads(const Term& x, const Expr& heads) {
  if (same(x.size(1), heads)) return x;
  const Term single = unsqueeze(x, 2);
  return reshape(expand(single, replaced(single.shape(), 2, heads / x.size(1))),
                 replaced(x.shape(), 1, heads));
}

/// Gives an axis the formula that it must equal, so that no product has to allow for a broadcast.
Term with_size(const Term& x, int axis, const Expr& size, const std::string& what) {
  if (same(x.size(axis), size) || is_constant(x.size(axis), 1) || is_constant(size, 1)) return x;
  x.composer().require(x.size(axis) == size, "the " + what + " {} and {} differ",
                       {size, x.size(axis)});
  return slice(x, axis, 0, size);
}

Term default_scale(const Term& query) {
  return 1 / sqrt(query.composer().scalar(query.dtype(), query.size(-1)));
}

/// What the masks add to the scores [B, H, queries, keys]; undefined if there are none.
Term mask_bias(Call& call, const Term& scores, const Expr& past) {
  Composer& composer = call.composer;
  const Term keys = iota(composer, scores.size(3));
  const Term zero = composer.scalar(scores.dtype(), 0);
  Term bias;
  const auto allow = [&](const Term& allowed) {
    bias = where(allowed, bias.defined() ? bias : zero, -HUGE_VAL);
  };
  if (const Term mask = call.optional_input(3); mask.defined()) {
    bias = mask.dtype() == DType::Bool ? where(mask, zero, -HUGE_VAL) : cast(scores.dtype(), mask);
    if (mask.rank() > 0) {
      const Expr missing = scores.size(3) - mask.size(-1);
      composer.require(missing >= 0, "the mask covers {} keys but there are {}",
                       {mask.size(-1), scores.size(3)});
      bias = pad(bias, -1, 0, missing, -HUGE_VAL);
    }
    bias = align(bias, scores.shape());
  }
  // The queries follow the past, or are the last of the keys that a static cache holds.
  Operand first_query = past;
  if (const Term given = call.optional_input(6); given.defined()) {
    const Term lengths = align(along_axis(given, 0, 4), scores.shape());
    allow(keys < lengths);
    if (!call.optional_input(4).defined()) first_query = lengths - scores.size(2);
  }
  if (call.flag("is_causal"))
    allow(keys <= unsqueeze(iota(composer, scores.size(2)), 1) + first_query);
  return bias;
}

/// A query that the masks leave no key attends to nothing.
Term attention_weights(const Term& scores, bool is_masked, DType precision) {
  const Term x = precision == DType::Float64 ? cast(precision, scores) : scores;
  return cast(scores.dtype(), is_masked ? x.composer().apply("softmax_or_zeros", {x}, {{"axis", 3}})
                                        : softmax(x, 3));
}

Terms attention(Call& call) {
  const bool joined_heads = call.input(0).rank() == 3;
  const auto by_head = [&](int position, std::string_view heads) {
    if (joined_heads)
      return swap_heads_and_steps(split_heads(call.input(position), call.positive(heads)));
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
  const auto for_each_query = [&](const Term& x) {
    return repeat_heads(with_size(x, 0, query.size(0), "batch sizes"), query.size(1));
  };

  const Operand scale =
      call.has("scale") ? Operand(call.real("scale")) : Operand(default_scale(query));
  Terms stages = {matmul(query, move_axis(for_each_query(key), 2, 3)) * scale};
  const double cap = call.real("softcap", 0);
  stages.push_back(cap > 0 ? tanh(stages[0] / cap) * cap : stages[0]);
  const Term bias = mask_bias(call, stages[0], key.size(2) - fresh_key.size(2));
  stages.push_back(bias.defined() ? elementwise("add_or_mask", {stages[1], bias}) : stages[1]);
  stages.push_back(
      attention_weights(stages[2], bias.defined(), call.dtype("softmax_precision", query.dtype())));

  const Term y = matmul(stages[3], cast(query.dtype(), for_each_query(value)));
  const std::int64_t shown = call.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) throw InvalidModel("\"qk_matmul_output_mode\" is not in [0, 3]");
  return {joined_heads ? join_heads(swap_heads_and_steps(y)) : y, key, value, stages[shown]};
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
  const Term cosines = table(1);
  const Term sines = table(2);
  const bool interleaved = call.flag("interleaved");
  const Term a = slice(x, 3, 0, half, interleaved ? 2 : 1);
  const Term b = interleaved ? slice(x, 3, 1, half, 2) : slice(x, 3, half, half);
  const int pair_axis = interleaved ? 4 : 3;
  const Term pairs = concat({unsqueeze(cosines * a - sines * b, pair_axis),
                             unsqueeze(sines * a + cosines * b, pair_axis)},
                            pair_axis);
  Term y = reshape(pairs, replaced(x.shape(), 3, rotated));
  if (!same(rotated, x.size(3))) y = concat({y, slice(x, 3, rotated, x.size(3) - rotated)}, 3);
  return {reshape(y, given.shape())};
}

}  // namespace

Operators attention_operators() {
  return {{"Attention", attention},
          {"LinearAttention", linear_attention},
          {"RotaryEmbedding", widened(rotary_embedding)}};
}

}  // namespace tw::onnx
