#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tilewright/dtype.h"

namespace tw {

struct ExprNode;

/// An immutable scalar expression. A C++ number takes the type of the expression that it meets;
/// any other mix of types is refused with `InvalidModel`. Sizes and indices are `Int64`.
class Expr {
 public:
  Expr() = default;
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  template <std::integral T>
  Expr(T value) : Expr(integer_literal(static_cast<std::int64_t>(value), std::same_as<T, bool>)) {}
  Expr(double value);

  bool defined() const { return node_ != nullptr; }
  DType dtype() const;
  const ExprNode* operator->() const { return node_.get(); }

 private:
  static Expr integer_literal(std::int64_t value, bool boolean);

  std::shared_ptr<const ExprNode> node_;
};

using Shape = std::vector<Expr>;
using Indices = std::vector<Expr>;

std::string to_string(const Expr& expr);

// Integer arithmetic wraps. Integer division rounds down, and a remainder has the sign of the
// divisor. `a / 0` is 0 and `a % 0` is `a`.
Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
Expr operator/(Expr a, Expr b);
Expr operator%(Expr a, Expr b);
Expr operator-(Expr a);

Expr operator==(Expr a, Expr b);
Expr operator!=(Expr a, Expr b);
Expr operator<(Expr a, Expr b);
Expr operator<=(Expr a, Expr b);
Expr operator>(Expr a, Expr b);
Expr operator>=(Expr a, Expr b);

// Logical on booleans, bitwise on integers. Both operands are always evaluated.
Expr operator&(Expr a, Expr b);
Expr operator|(Expr a, Expr b);
Expr operator^(Expr a, Expr b);
Expr operator~(Expr a);
Expr operator!(Expr a);

// The amount is read as unsigned, and one of the type's width or more shifts every bit out.
Expr operator<<(Expr a, Expr b);
Expr operator>>(Expr a, Expr b);

/// NaN passes through both.
Expr min(Expr a, Expr b);
Expr max(Expr a, Expr b);
Expr clamp(Expr value, Expr low, Expr high);

/// The side that is not chosen reads no memory, so a condition can guard an index.
Expr select(Expr condition, Expr if_true, Expr if_false);

/// A float becomes an integer by truncation; out of range, it becomes an unspecified integer.
Expr cast(DType type, Expr value);
Expr bitcast(DType type, Expr value);

Expr abs(Expr x);
Expr floor(Expr x);
Expr ceil(Expr x);
Expr trunc(Expr x);
Expr round(Expr x);  ///< Ties go to even.
Expr sqrt(Expr x);
Expr exp(Expr x);
Expr log(Expr x);
Expr tanh(Expr x);
Expr erf(Expr x);
Expr sin(Expr x);
Expr cos(Expr x);
Expr pow(Expr x, Expr y);

}  // namespace tw
