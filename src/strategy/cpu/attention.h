// What the two variants of the attention kernel share. A row is one query of one head, and the rows
// of a key head are in the order of their queries. Key heads are counted across the batch.
#pragma once

#include <functional>

#include "ops/attention.h"
#include "strategy/cpu/tile.h"

namespace tw::cpu {

struct Attention : AttentionFormulas {
  explicit Attention(Draft& draft);

  const Target& target;
  Expr all_key_heads, rows;

  Indices item_of(const Expr& key_head) const;
  Row row_of(const Expr& key_head, const Expr& row) const;
  Expr key_at(const Expr& key_head, const Expr& position, const Expr& k) const;
  Expr value_at(const Expr& key_head, const Expr& position, const Expr& feature) const;

  /// Whether any query from `from` to `to` may see one of the `count` keys from `position` on.
  Expr sees(const Expr& key_head, const Expr& from, const Expr& to, const Expr& position,
            const Expr& count) const;
};

using Formula = std::function<Expr(const Indices&)>;

/// A stage that is computed only at the points where `is_needed`.
Tensor compute_where(const Shape& shape, const Formula& is_needed, const Formula& element,
                     std::string name);

/// The softmax along the last axis of some scores, short of the division.
struct Softmax {
  /// `is_needed` is the same for each run of `width` scores, and says which of them exist. `factor`
  /// gives that of a score's weight.
  Softmax(const Attention& a, const Tensor& scores, std::int64_t width, const Formula& is_needed,
          const Formula& factor);

  Tensor peak, powers, total;
  Tensor weights;  ///< The powers, with their factors.

  void schedule(Schedule& s, Loop at) const;

 private:
  std::int64_t width_;
};

/// Stages that give the result, whose shape is [key heads, rows, features] or a padding of that.
struct AttentionVariant {
  Formula element;
  std::function<void(Schedule& s, const Tensor& output)> schedule;
};

/// For many queries: two products over packed keys and values. The output must have whole tiles.
AttentionVariant attend_by_tiles(const Attention& a, Shape& domain);

/// For a few queries: one pass over the keys and values, where they lie.
AttentionVariant attend_in_place(const Attention& a);

}  // namespace tw::cpu
