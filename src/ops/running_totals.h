#pragma once

#include "ir/expr.h"
#include "tilewright/builder.h"

namespace tw {

/// Sums or products that a builder's statements work out step by step. Long sums go in blocks, as
/// te/long_sums.h describes.
class RunningTotals {
 public:
  /// There is a total for each index of `shape`, and each takes up to `steps` terms.
  RunningTotals(te::Builder& builder, const Shape& shape, DType type, bool adds, const Expr& steps);

  Expr identity() const { return cast(totals_.dtype(), adds_ ? 0 : 1); }
  Expr value(const Indices& at = {}) const;

  void start(const Expr& value, const Indices& at = {}) const;
  void take(const Expr& term, const Indices& at = {}) const;

  /// Runs the steps. With several totals, `for_each` has to go through their indices.
  using ForEach = std::function<void(const std::function<void(const Indices&)>&)>;
  void loop(const Expr& steps, const std::function<void(Expr)>& body,
            const ForEach& for_each = {}) const;

 private:
  te::Builder& builder_;
  bool adds_;
  Tensor totals_;
  Tensor kept_;  ///< Undefined unless the sums may be long.
};

}  // namespace tw
