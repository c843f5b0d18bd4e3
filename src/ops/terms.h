// The core operators as functions of terms, with numpy's broadcasting and negative axes. One that
// would change nothing returns its input.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "ops/composer.h"
#include "ops/lists.h"

namespace tw {

/// A term, or a number or formula that takes the type of the term that it meets.
struct Operand {
  Term term;
  Expr number;

  Operand(const Term& value) : term(value) {}
  Operand(Expr value) : number(std::move(value)) {}
  template <class T>
    requires std::integral<T> || std::floating_point<T>
  Operand(T value) : number(value) {}
};

/// Any elementwise operator. At least one operand must be a term.
Term elementwise(std::string_view op, const std::vector<Operand>& operands, Attrs attrs = {});

inline Term operator+(const Operand& a, const Operand& b) { return elementwise("add", {a, b}); }
inline Term operator-(const Operand& a, const Operand& b) {
  return elementwise("subtract", {a, b});
}
inline Term operator*(const Operand& a, const Operand& b) {
  return elementwise("multiply", {a, b});
}
inline Term operator/(const Operand& a, const Operand& b) { return elementwise("divide", {a, b}); }
inline Term operator%(const Operand& a, const Operand& b) { return elementwise("modulo", {a, b}); }
inline Term operator<(const Operand& a, const Operand& b) { return elementwise("less", {a, b}); }
inline Term operator>(const Operand& a, const Operand& b) { return b < a; }
inline Term operator<=(const Operand& a, const Operand& b) {
  return elementwise("less_equal", {a, b});
}
inline Term operator>=(const Operand& a, const Operand& b) { return b <= a; }
inline Term operator&(const Term& a, const Term& b) { return elementwise("bitwise_and", {a, b}); }
inline Term operator|(const Term& a, const Term& b) { return elementwise("bitwise_or", {a, b}); }
inline Term operator-(const Term& x) { return elementwise("negative", {x}); }
inline Term operator!(const Term& x) { return elementwise("bitwise_not", {x}); }
inline Term equal(const Operand& a, const Operand& b) { return elementwise("equal", {a, b}); }
inline Term not_equal(const Operand& a, const Operand& b) {
  return elementwise("not_equal", {a, b});
}
inline Term minimum(const Operand& a, const Operand& b) { return elementwise("minimum", {a, b}); }
inline Term maximum(const Operand& a, const Operand& b) { return elementwise("maximum", {a, b}); }
inline Term clip(const Term& x, const Operand& low, const Operand& high) {
  return elementwise("clip", {x, low, high});
}
inline Term abs(const Term& x) { return elementwise("abs", {x}); }
inline Term floor(const Term& x) { return elementwise("floor", {x}); }
inline Term round(const Term& x) { return elementwise("round", {x}); }
inline Term sqrt(const Term& x) { return elementwise("sqrt", {x}); }
inline Term exp(const Term& x) { return elementwise("exp", {x}); }
inline Term log(const Term& x) { return elementwise("log", {x}); }
inline Term sin(const Term& x) { return elementwise("sin", {x}); }
inline Term cos(const Term& x) { return elementwise("cos", {x}); }
inline Term tanh(const Term& x) { return elementwise("tanh", {x}); }
inline Term sigmoid(const Term& x) { return elementwise("sigmoid", {x}); }
inline Term relu(const Term& x) { return elementwise("relu", {x}); }

/// At least one of the two choices must be a term.
Term where(const Term& condition, const Operand& if_true, const Operand& if_false);
Term cast(DType type, const Term& x);  ///< To a half, it is an `implied_cast`.

Term full(Composer& composer, DType type, const Shape& shape, const Expr& element);
Term iota(Composer& composer, const Expr& count, DType type = DType::Int64);

Term reshape(const Term& x, const Shape& shape);
Term flatten(const Term& x);
Term unsqueeze(const Term& x, std::int64_t axis);
Term squeeze(const Term& x, std::int64_t axis);

/// Puts axes of size 1 in front.
Term with_rank(const Term& x, int rank);

/// A vector, or a single element, as a tensor of `rank` that varies only along `axis`.
Term along_axis(const Term& x, std::int64_t axis, int rank);

Term transpose(const Term& x, const Ints& perm);
Term move_axis(const Term& x, std::int64_t from, std::int64_t to);

/// The shape to which two broadcast.
Shape broadcast_shape(Composer& composer, const Shape& a, const Shape& b);
Term expand(const Term& x, const Shape& shape);

/// Gives `x` the rank of `shape`, and each size either equal to that of `shape` or the constant 1.
Term align(const Term& x, const Shape& shape);

Term slice(const Term& x, std::int64_t axis, const Expr& start, const Expr& count,
           std::int64_t step = 1);

/// One position along an axis, which goes away.
Term take(const Term& x, std::int64_t axis, const Expr& index);
Term flip(const Term& x, std::int64_t axis);
Term concat(const Terms& parts, std::int64_t axis);
Term pad(const Term& x, std::int64_t axis, const Expr& before, const Expr& after,
         const Expr& value = 0);
Term gather(const Term& x, const Term& indices, std::int64_t axis);
Term gather_elements(const Term& x, const Term& indices, std::int64_t axis);

/// `kind` is "sum", "mean", "max", "min" or "prod". The reduced axes stay, with size 1.
Term reduce(const std::string& kind, const Term& x, const Ints& axes);
Term softmax(const Term& x, std::int64_t axis);
Term log_softmax(const Term& x, std::int64_t axis);
Term matmul(const Term& a, const Term& b);

/// Gives `formula` each vector as a matrix, and drops the added axes from its result.
Term with_matrices(const Term& a, const Term& b,
                   const std::function<Term(const Term&, const Term&)>& formula);

/// As `matmul`, for any operator that takes two stacks of matrices and then `others`.
Term matrix_product(std::string_view op, const Term& a, const Term& b, const Terms& others);

/// The axes from `first` up to `end`.
Ints axis_range(int first, int end);

/// Throws `InvalidModel`, calling the term `role`, unless it has that rank.
Term ranked(const Term& x, int rank, std::string_view role);

}  // namespace tw
