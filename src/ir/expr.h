// The inside of expressions, and the builders that users do not need.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "support/dtype.h"
#include "tilewright/expr.h"
#include "tilewright/tensor.h"

namespace tw {

/// Passes recurse over expressions, so a deeper one is refused.
constexpr int max_expr_depth = 1000;

// clang-format off
enum class Kind : std::uint8_t {
  Const, Var,
  Load,     ///< `tensor` at the indices in `args`.
  Address,  ///< Where that element is, as a `UInt64`.
  Cast, Bitcast,
  Add, Sub, Mul, Div, Mod, Min, Max,
  Eq, Ne, Lt, Le,
  And, Or, Xor, Not, Shl, Shr,
  Select,
  Math,     ///< `function` of `args`.
  Require,  ///< See `require`.
  Reduce,   ///< See `te::reduce`. Only `te::compute` ever sees one.
  Call,     ///< The function `name` of the runtime or of the library; only in the entry function.
  Text,     ///< The address of the string `name`.
};

enum class Math : std::uint8_t {
  Abs, Floor, Ceil, Trunc, Round, Sqrt,
  Exp, Log, Tanh, Erf,  // Polynomials for `Float32`. The C library has all that follow.
  Expm1, Log1p, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh, Pow, Fmod,
  Dot,              ///< Of two words, by the multiplier `name`. See ir/words.h.
  ScaleByFraction,  ///< x * y / 2^31 in `Int32`, with ties rounded up.
};
// clang-format on

/// The name in the C library.
std::string_view math_name(Math function);

/// An element of any type. Integers and booleans are in `integer`, extended as their type says;
/// floats are in `real`, rounded to their type.
struct Scalar {
  std::int64_t integer = 0;
  double real = 0;
};

/// Wide enough to stand for the structure that it hashes, which makes equality O(1).
struct ExprHash {
  std::uint64_t low = 0, high = 0;
  bool operator==(const ExprHash&) const = default;
};

struct ExprNode {
  Kind kind = Kind::Const;
  DType dtype = DType::Int64;
  std::vector<Expr> args;

  Scalar value;          ///< Of a `Const`.
  bool literal = false;  ///< A `Const` whose type is not settled yet.
  Math function = Math::Abs;
  Tensor tensor;
  bool in_bounds = false;  ///< A `Load` that is harmless even where a select does not choose it.
  std::string name;

  std::uint64_t id = 0;      ///< Of a `Var`: its identity. Later variables have larger ones.
  bool nonnegative = false;  ///< Of a `Var`.
  Expr extent;               ///< Of a `Var` that is an axis, which lies in [0, extent).

  // Derived by `make_expr`.
  ExprHash hash;
  int depth = 1;
  bool reads_memory = false;  ///< Somewhere within. Otherwise `Int64` is taken never to overflow.
};

class Array;
struct Definition;

struct TensorNode {
  std::uint64_t id = 0;  ///< Its identity.
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;

  /// Where the element at `address_axes` is, in elements from the tensor's pointer. Undefined for
  /// the usual dense, row-major order.
  Expr address;
  Indices address_axes;

  std::shared_ptr<const Definition> definition;  ///< Null for an input; see te/definition.h.
  std::shared_ptr<const Array> table;            ///< The elements of a `te::constant`.
};

/// A tensor with a new identity and no definition.
Tensor make_tensor(std::string name, DType dtype, Shape shape);
inline bool same(const Tensor& a, const Tensor& b) { return a->id == b->id; }

/// The offset of an element, in elements.
Expr element_offset(const Tensor& tensor, const Indices& indices);

Expr make_expr(ExprNode node);
Expr constant(DType type, Scalar value);
Expr constant(DType type, double value);
Expr integer(DType type, std::int64_t value);
Expr lowest(DType type);  ///< Minus infinity for floats.
Expr highest(DType type);

Expr variable(std::string name, DType type = DType::Int64);
Expr size_variable(std::string name);
Expr axis_variable(std::string name, Expr extent);

Expr binary(Kind kind, Expr a, Expr b);
Expr math(Math function, std::vector<Expr> args);

/// `value` where `condition` holds. Elsewhere it is zero, and the run fails with `message`.
Expr require(Expr condition, Expr value, std::string message);

Expr address_of(const Tensor& tensor, Indices indices);
Expr call(DType type, std::string name, std::vector<Expr> args);
Expr text(std::string contents);

Expr ceil_div(const Expr& a, const Expr& b);
Expr product(std::span<const Expr> factors);

/// The row-major position of `indices`, and its inverse.
Expr flatten_index(std::span<const Expr> indices, std::span<const Expr> shape);
Indices unflatten_index(Expr position, std::span<const Expr> shape);

/// The value of a constant integer or boolean.
std::optional<std::int64_t> as_integer(const Expr& expr);
/// The value of any constant.
std::optional<double> as_number(const Expr& expr);
bool is_constant(const Expr& expr, double value);

Shape to_shape(std::span<const std::int64_t> sizes);
std::optional<std::vector<std::int64_t>> as_integers(std::span<const Expr> exprs);
std::string to_string(std::span<const Expr> shape);

/// Structural equality. Variables and tensors are equal only to themselves.
inline bool same(const Expr& a, const Expr& b) { return a->hash == b->hash; }
bool same(std::span<const Expr> a, std::span<const Expr> b);

/// Whether the `same` one is in the list.
bool is_among(const Expr& expr, std::span<const Expr> list);
bool is_among(const Tensor& tensor, std::span<const Tensor> list);

struct SameExpr {
  std::size_t operator()(const Expr& expr) const { return expr->hash.low; }
  bool operator()(const Expr& a, const Expr& b) const { return same(a, b); }
};

template <class Value>
using ExprMap = std::unordered_map<Expr, Value, SameExpr, SameExpr>;

// Expressions share subtrees freely, and each walk below meets a shared one once.

using ExprFunction = std::function<Expr(const Expr&)>;

/// The same operation on other operands. Folds constants, as every builder does.
Expr with_args(const Expr& expr, std::vector<Expr> args);
Expr map_children(const Expr& expr, const ExprFunction& function);

/// Applies `function` to every node, after its children.
Expr transform(const Expr& expr, const ExprFunction& function);
void visit(const Expr& expr, const std::function<void(const Expr&)>& function);

Expr substitute(const Expr& expr, const ExprMap<Expr>& replacements);
Expr substitute(const Expr& expr, std::span<const Expr> from, std::span<const Expr> to);
bool uses(const Expr& expr, const Expr& variable);

}  // namespace tw
