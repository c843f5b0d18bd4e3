// The parts of a transformer that several formats have.
#pragma once

#include <optional>

#include "ops/terms.h"

namespace tw {

/// A term that is left undefined plays no part.
struct AttentionOptions {
  std::optional<double> scale;  ///< Of the scores; one over the root of the depth by default.
  double softcap = 0;           ///< If positive, scores become `softcap * tanh(score / softcap)`.

  /// Both broadcast to [batch, heads, queries, keys], and follow the softcap. A key counts only
  /// where the boolean `mask` is true, and `bias` is added to the scores.
  Term mask, bias;

  bool causal = false;      ///< Whether a query sees no key after its own position.
  std::int64_t window = 0;  ///< If positive, it sees none that many or more before its position.

  /// Integers: one, or one for each item of the batch. Query i has the position `offset + i`, and
  /// by default the last query has that of the last key. Only the first `length` keys count, which
  /// does not change that default.
  Term offset, length;
};

/// `softmax(query key^T) value`, as one node. The query is [batch, heads, queries, depth], the key
/// [batch, key heads, keys, depth], the value [batch, key heads, keys, features], and the result
/// [batch, heads, queries, features]. Head h reads key head `h / (heads / key heads)`. A query that
/// is left no key gives zeros.
///
/// The key and the value may be half precision where the query is not. Give them as views of
/// however they are stored: the kernel reads through transposes, reshapes and slices.
Term attention(const Term& query, const Term& key, const Term& value,
               const AttentionOptions& options = {});

/// The rotary embedding. The tables broadcast to the shape of `x`, but for their last axis, which
/// has an entry for each of n pairs. The first 2n elements along the last axis of `x` are turned,
/// and any others stay. Pair j is the elements j and j + n, or 2j and 2j + 1 if `interleaved`.
Term rotate_pairs(const Term& x, const Term& cosines, const Term& sines, bool interleaved);

/// [batch, steps, heads * size] as [batch, heads, steps, size], and back.
Term to_heads(const Term& x, const Expr& heads);
Term from_heads(const Term& x);

}  // namespace tw
