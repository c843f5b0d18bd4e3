#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <utility>

#include "tilewright/expr.h"

namespace tw {

struct TensorNode;

/// A named array of elements: an input, or the result of a tensor expression.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(std::shared_ptr<const TensorNode> node) : node_(std::move(node)) {}

  bool defined() const { return node_ != nullptr; }
  const std::string& name() const;
  DType dtype() const;
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  const TensorNode* operator->() const { return node_.get(); }

  /// Reads an element.
  Expr operator()(Indices indices) const;

  template <std::convertible_to<Expr>... Index>
  Expr operator()(Index... indices) const {
    return (*this)(Indices{Expr(std::move(indices))...});
  }

 private:
  std::shared_ptr<const TensorNode> node_;
};

}  // namespace tw
