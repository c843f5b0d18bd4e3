#pragma once

#include <functional>

#include "ir/expr.h"
#include "tilewright/builder.h"

namespace tw {

/// A list of items that a builder's statements put in order, in time linear in their number.
class Sorter {
 public:
  /// Lists the items below `total` that are `wanted`. Keys will be signed integers of `key_type`.
  Sorter(te::Builder& builder, const Expr& total, DType key_type, const ExprFunction& wanted);

  const Expr& size() const { return size_; }
  Expr operator[](const Expr& place) const { return items_(side_(), place); }

  /// The smallest key goes first, and items with equal keys keep their order.
  void sort_by(const ExprFunction& key) const;

 private:
  void sort_by_counting() const;
  void sort_by_bytes() const;
  void move(const Expr& side, const Expr& place, const Expr& new_place) const;

  te::Builder& builder_;
  Tensor items_, keys_;  ///< Each has two sides. A pass goes from `side_` to the other.
  Tensor side_;
  Expr size_;
};

/// A key that at least `count` of the first `total` of `keys` do not exceed, and usually not many
/// times more.
Expr bound_on_smallest(te::Builder& builder, const Tensor& keys, const Expr& total,
                       const Expr& count);

}  // namespace tw
