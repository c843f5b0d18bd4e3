// What the attention kernels of every target share. A row is one query of one head, and the rows of
// a key head are in the order of their queries. Key heads are counted across the batch.
#pragma once

#include <functional>

#include "ops/attention.h"
#include "strategy/draft.h"

namespace tw {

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

/// Stages that give the result, whose shape is [key heads, rows, features] or a padding of that.
struct AttentionVariant {
  std::function<Expr(const Indices&)> element;
  std::function<void(Schedule& s, const Tensor& output)> schedule;
};

/// A kernel with a variant for many queries and one for a few, or the one that fixed sizes need.
/// The first may pad the `domain` of the output.
ScheduledKernel attend(Draft& draft,
                       const std::function<AttentionVariant(const Attention&, Shape& domain)>& many,
                       AttentionVariant (*few)(const Attention&));

}  // namespace tw
