// GroupQueryAttention and the rotary embeddings, of which GenAI's decoders are made.
#include <algorithm>
#include <cmath>

#include "import/composites.h"
#include "import/onnx/operators/attention.h"
#include "import/onnx/operators/microsoft/microsoft.h"
#include "ir/simplify.h"

namespace tw::onnx {
namespace {

/// Gives the rows of a table of cosines or sines for each token, as [batch, steps, pairs].
using RowsOf = std::function<Term(const Term& table)>;

Terms rotate(Call& call, const RowsOf& rows_of) {
  call.ignore("is_packed_batching");  // It only allows more steps than the tables have rows.
  call.ignore("num_heads");
  const Term given = call.input(0);
  const bool is_partial = call.integer("rotary_embedding_dim", 0) != 0;
  const Expr pairs = is_partial ? Expr(call.positive("rotary_embedding_dim") / 2)
                                : ranked(call.input(2), 2, "each table").size(1);
  const bool joined_heads = given.rank() == 3;
  Term x = given;
  if (joined_heads) {
    const Expr heads =
        is_partial ? Expr(call.positive("num_heads")) : given.size(2) / max(2 * pairs, 1);
    x = reshape(given, {given.size(0), given.size(1), heads, given.size(2) / max(heads, 1)});
  }
  const auto table = [&](int position) {
    const Term rows = rows_of(ranked(call.input(position), 2, "each table"));
    return unsqueeze(slice(rows, 2, 0, pairs), joined_heads ? 2 : 1);
  };
  const Term cosines = table(2);
  const Term y =
      rotate_pairs(ranked(x, 4, "the input"), cosines, table(3), call.flag("interleaved"));
  return {reshape(y, given.shape())};
}

/// A single position is that of the first step.
Terms rotary_embedding(Call& call) {
  call.ignore("scale");  // No kernel reads it.
  Term positions = call.input(1);
  if (positions.rank() < 2) {
    const Term steps = iota(call.composer, call.input(0).size(-2), positions.dtype());
    positions = unsqueeze(steps + call.one(positions), 0);
  }
  ranked(positions, 2, "position_ids");
  return rotate(call, [&](const Term& table) { return gather(table, positions, 0); });
}

/// Each pair takes its angle from one of three positions: a time, a row or a column.
Terms multimodal_rotary_embedding(Call& call) {
  const Term positions = ranked(call.input(1), 3, "position_ids");
  call.composer.require(positions.size(0) == 3, "there are {} kinds of position, not 3",
                        {positions.size(0)});
  const Ints sections = call.integers("mrope_section");
  const auto is_wild = [](std::int64_t size) { return size < 0 || size > 1 << 30; };
  if (sections.size() != 3 || std::ranges::any_of(sections, is_wild))
    throw InvalidModel("\"mrope_section\" needs three sizes");
  const std::int64_t layout = call.integer("mrope_layout", 0);
  if (layout != 0 && layout != 1) throw InvalidModel("\"mrope_layout\" must be 0 or 1");
  return rotate(call, [&](const Term& table) {
    const Term pair = iota(call.composer, table.size(1));
    Term rows = gather(table, take(positions, 0, 0), 0);
    std::int64_t start = 0;
    for (const int kind : {1, 2}) {
      start += sections[kind - 1];
      const Term belongs =
          layout == 0 ? pair >= start : equal(pair % 3, kind) & (pair < 3 * sections[kind]);
      rows = where(belongs, gather(table, take(positions, 0, kind), 0), rows);
    }
    return rows * call.real("scale", 1);
  });
}

/// Where the tokens of one run of GroupQueryAttention lie in their sequences.
struct Tokens {
  Expr total;     ///< No sequence is longer, with the new tokens.
  Expr is_first;  ///< Whether this is a first prompt, which may be padded at its end.
  Term length;    ///< [batch]: the tokens of each sequence, with the new ones.
  Term offset;    ///< [batch]: the position of the first query.
  bool appends;   ///< Whether the new keys simply follow all those that the cache holds.
};

Tokens place_tokens(Call& call, const Term& query, const Expr& fresh) {
  Composer& composer = call.composer;
  const Expr& steps = query.size(2);
  const Exprs totals = composer.read(call.input(6));
  if (totals.size() != 1) throw InvalidModel("total_sequence_length must be one number");
  const Expr& total = totals[0];
  const Term length = reshape(cast(DType::Int64, call.input(5)), {query.size(0)}) + 1;
  const Expr shortest = composer.read(reduce("min", length, {0}))[0];
  const Expr longest = composer.read(reduce("max", length, {0}))[0];
  composer.require(longest <= total, "seqlens_k counts {} tokens but total_sequence_length is {}",
                   {longest, total});
  const Term past = call.optional_input(3);
  const Expr held = past.defined() ? ranked(past, 4, "the past key").size(2) : Expr(0);

  if (const Term valid = call.optional_input(16); valid.defined()) {
    const Term offset = length - reshape(cast(DType::Int64, valid), length.shape());
    return {total, false, length, offset, false};
  }
  const Expr is_first = total == steps;
  composer.require(is_first | (shortest >= steps), "seqlens_k counts {} tokens but {} are new",
                   {shortest, steps});
  composer.require(is_first | (longest <= held + fresh),
                   "seqlens_k counts {} tokens but the past and the new keys are only {}",
                   {longest, held + fresh});
  // A cache that the session keeps can grow in place, if no sequence leaves a gap in it.
  const bool grows = past.defined() && call.is_state(3) && !as_integer(held);
  if (grows || !past.defined()) {
    composer.require(total == held + fresh,
                     "total_sequence_length is {} but there are {} past and {} new keys",
                     {total, held, fresh});
    composer.require(is_first | (shortest >= total),
                     "a cache that is state needs sequences of one length, not {} and {}",
                     {shortest, total});
    return {held + fresh, is_first, length, composer.scalar(DType::Int64, held + fresh - steps),
            true};
  }
  const Term offset = where(composer.scalar(DType::Bool, is_first), 0, length - steps);
  return {total, is_first, length, offset, false};
}

/// The past up to `start`, then the new rows, then zeros. The past may be a buffer with room to
/// spare. Elements are only moved, so a cache of half precision stays one.
Term extend_cache(const Term& past, const Term& fresh, const Term& start, const Expr& total) {
  const Expr& held = past.size(2);
  const Term rows = along_axis(iota(past.composer(), max(total, held)), 2, 4);
  const Term first = along_axis(start, 0, 4);
  const Term sources = where(rows < first, rows, minimum(rows - first, fresh.size(2)) + held);
  return gather_elements(concat({past, pad(fresh, 2, 0, 1)}, 2),
                         expand(sources, replaced(fresh.shape(), 2, max(total, held))), 2);
}

/// [batch, steps], or [1, steps].
Term rotary_positions(Call& call, const Tokens& tokens, const Expr& steps) {
  const Term step = unsqueeze(iota(call.composer, steps), 0);
  const Term given = call.optional_input(9);
  if (!given.defined()) return minimum(step + along_axis(tokens.offset, 0, 2), tokens.total - 1);
  // A first prompt takes only the first of those that are given.
  const Term positions = cast(DType::Int64, ranked(given, 2, "position_ids"));
  const Term following = step + take(flatten(positions), 0, 0);
  return where(call.composer.scalar(DType::Bool, tokens.is_first), following, positions);
}

/// The query, the key and the value, by head.
Terms grouped_heads(Call& call) {
  const std::int64_t heads = call.positive("num_heads");
  const std::int64_t key_heads = call.positive("kv_num_heads");
  const Term x = ranked(call.input(0), 3, "the query");
  const Expr size = x.size(2) / (heads + 2 * key_heads);
  const Terms parts = call.optional_input(1).defined()
                          ? Terms{x, call.input(1), call.input(2)}
                          : cut(x, 2, {size * heads, size * key_heads, size * key_heads});
  return {to_heads(parts[0], heads), to_heads(parts[1], key_heads), to_heads(parts[2], key_heads)};
}

/// The norms and the rotation that come before the product.
Term prepare(Call& call, Term x, const Tokens& tokens, bool is_query) {
  const double epsilon =
      call.real(is_query ? "q_norm_epsilon" : "k_norm_epsilon", call.real("qk_norm_epsilon", 1e-6));
  if (const Term scale = call.optional_input(is_query ? 14 : 15); scale.defined())
    x = normalize_rows(x, scale, epsilon, false);
  const bool interleaved = call.flag("rotary_interleaved");
  if (!call.flag("do_rotary")) {
    for (const int unused : {7, 8, 9}) call.optional_input(unused);
    return x;
  }
  const Term positions = rotary_positions(call, tokens, x.size(2));
  const auto table = [&](int position) {
    return unsqueeze(gather(ranked(call.input(position), 2, "each table"), positions, 0), 1);
  };
  const Term cosines = table(7);
  return rotate_pairs(x, cosines, table(8), interleaved);
}

AttentionOptions options_of(Call& call, const Tokens& tokens) {
  AttentionOptions options{
      .scale = scale_of(call),
      .softcap = call.real("softcap", 0),
      .causal = call.flag("causal", true),
      .window = std::max<std::int64_t>(call.integer("local_window_size", -1), 0),
      .offset = tokens.offset,
      .length = tokens.length};
  if (const Term bias = call.optional_input(10); bias.defined())
    options.bias = slice(ranked(bias, 4, "the attention bias"), 3, 0, tokens.total);
  return options;
}

/// States the window, if there is one, as a mask.
void mask_window(const Term& query, const Term& key, AttentionOptions& options) {
  if (options.window == 0) return;
  Composer& composer = query.composer();
  const Term place = unsqueeze(iota(composer, query.size(2)), 1) + along_axis(options.offset, 0, 4);
  options.mask = place - iota(composer, key.size(2)) < options.window;
  options.window = 0;
}

/// The scores before or after the softmax, with zeros for the keys that a query does not see.
Term shown_scores(std::int64_t mode, const Term& query, const Term& key, AttentionOptions options) {
  if (mode != 1 && mode != 2) throw InvalidModel("\"qk_output\" must be 1 or 2 for that output");
  mask_window(query, key, options);
  const Terms stages = score_stages(query, key, options);
  return mode == 2 ? stages[3] : where(equal(stages[2], -HUGE_VAL), 0, stages[2]);
}

/// A sink is one more key before the others, with a score of its own and a value of zero.
void add_sink(const Term& sink, const Term& query, Term& key, Term& value,
              AttentionOptions& options) {
  key = pad(key, 2, 1, 0);
  value = pad(value, 2, 1, 0);
  options.offset = options.offset + 1;
  options.length = options.length + 1;
  const Term is_sink = equal(iota(sink.composer(), key.size(2)), 0);
  options.bias = where(is_sink, along_axis(sink, 1, 4),
                       options.bias.defined() ? Operand(pad(options.bias, 3, 1, 0)) : Operand(0));
  mask_window(query, key, options);
  if (options.mask.defined()) options.mask = options.mask | is_sink;
}

Terms group_query_attention(Call& call) {
  expect_default(call, "sliding_window_cache", 0);
  for (const char* kind : {"k_quant_type", "v_quant_type"}) {
    if (call.text(kind, "NONE") != "NONE") throw Unsupported("a quantized cache is not supported");
  }
  call.ignore("kv_cache_bit_width");
  const Terms given = grouped_heads(call);
  const Expr& fresh = given[1].size(2);
  const Tokens tokens = place_tokens(call, given[0], fresh);
  const Term query = prepare(call, given[0], tokens, true);
  const auto with_past = [&](int position, const Term& x) {
    if (!call.optional_input(3).defined()) return x;
    const Term past = call.input(position);
    if (tokens.appends) return concat({past, x}, 2);
    return extend_cache(past, x, tokens.offset + (query.size(2) - fresh), tokens.total);
  };
  const Term keys = with_past(3, prepare(call, given[1], tokens, false));
  const Term values = with_past(4, given[2]);

  Term key = slice(keys, 2, 0, tokens.total);
  Term value = slice(values, 2, 0, tokens.total);
  AttentionOptions options = options_of(call, tokens);
  Term sink = call.optional_input(11);
  if (call.integer("smooth_softmax", -1) == 1 && !sink.defined())
    sink = call.composer.scalar(query.dtype(), 0);
  if (sink.defined()) add_sink(sink, query, key, value, options);
  Terms results{from_heads(attention(query, key, value, options)), keys, values};
  if (const std::int64_t mode = call.integer("qk_output", 0); call.wants_output(3)) {
    const Term scores = shown_scores(mode, query, key, options);
    results.push_back(slice(scores, 3, sink.defined() ? 1 : 0, tokens.total));
  }
  return results;
}

}  // namespace

Operators decoder_operators() {
  return {
      {"com.microsoft.GroupQueryAttention", group_query_attention,
       "No quantized or sliding cache. With a growing cache as state, the "
       "sequences of a batch must have one length."},
      {"com.microsoft.MRotaryEmbedding", widened(multimodal_rotary_embedding)},
      {"com.microsoft.RotaryEmbedding", widened(rotary_embedding)},
  };
}

}  // namespace tw::onnx
