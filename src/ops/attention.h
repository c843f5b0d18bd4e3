// The meaning of `dot_product_attention`, for its definition and for every kernel that computes it.
#pragma once

#include <span>
#include <string_view>

#include "graph/op.h"

namespace tw {

constexpr std::string_view attention_op = "dot_product_attention";

std::vector<Op> attention_ops();

/// The operands are the query [..., heads, queries, depth], the key [..., key heads, keys, depth]
/// and the value [..., key heads, keys, features]. Then come the mask, the bias, the offset, the
/// length and the factor, each if the attribute `has_mask` and so on is set. Elements are read
/// through whatever formulas make the operands.
class AttentionFormulas {
 public:
  AttentionFormulas(const Attrs& attrs, std::span<const Tensor> operands);

  /// One row of the scores.
  struct Row {
    Indices item;  ///< Along the axes before the heads.
    Expr head, query;
  };

  DType type;   ///< Of the arithmetic.
  Shape items;  ///< The axes before the heads.
  Expr heads, key_heads, queries, keys, depth, features;
  Expr group;  ///< The heads that share one key head.

  Expr query(const Row& row, const Expr& k) const;  ///< With the scale.
  Expr key(const Indices& item, const Expr& key_head, const Expr& position, const Expr& k) const;
  Expr value(const Indices& item, const Expr& key_head, const Expr& position,
             const Expr& feature) const;

  /// A query sees the keys from `first` up to `end`. Neither falls as the query rises.
  Expr first(const Indices& item, const Expr& query) const;
  Expr end(const Indices& item, const Expr& query) const;

  /// Whether those leave out any key.
  bool hides_keys() const { return is_causal_ || window_ > 0 || length_.defined(); }

  /// From the product of a query and a key. Minus infinity at any position that is not seen.
  Expr score(const Row& row, const Expr& position, const Expr& product) const;

  /// The largest of some scores, but finite, so that minus infinity always has the power zero.
  Expr peak(const Expr& score, const Indices& axes, const Expr& where = true) const;

  /// What the weight of a key is multiplied by, after the softmax.
  bool has_factor() const { return factor_.defined(); }
  Expr factor(const Row& row, const Expr& position) const;

  /// An element of the result, from the sum of the values times the powers, and that of the powers.
  Expr result(const Expr& sum, const Expr& total) const;

  /// False where a size is zero, or no key can ever count.
  bool needs_products() const;

  Expr flops() const;

  /// Throws `InvalidModel` at operands that do not fit, or leaves that to the run.
  void check(OpCall& call) const;

 private:
  Expr place(const Indices& item, const Expr& query) const;

  Tensor query_, key_, value_, mask_, bias_, offset_, length_, factor_;
  double scale_, softcap_, fill_;
  bool is_causal_;
  std::int64_t window_;
  std::string zeros_;
};

}  // namespace tw
