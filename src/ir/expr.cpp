// Leaves, tensors and the derived fields of a node. The operators are in operators.cpp.
#include "ir/expr.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>

#include "ir/scalar.h"
#include "support/check.h"

namespace tw {
namespace {

std::uint64_t next_identity() {
  static std::atomic<std::uint64_t> counter{0};
  return ++counter;
}

std::uint64_t scramble(std::uint64_t x, std::uint64_t multiplier) {
  x = (x ^ (x >> 32)) * multiplier;
  x = (x ^ (x >> 29)) * multiplier;
  return x ^ (x >> 32);
}

void mix(ExprHash& hash, std::uint64_t word) {
  hash.low = scramble(hash.low + word + 1, 0xD6E8FEB86659FD93);
  hash.high = scramble((hash.high ^ word) + hash.low, 0x9E3779B97F4A7C15);
}

ExprHash hash_of(const ExprNode& node) {
  ExprHash hash;
  mix(hash, static_cast<int>(node.kind) | static_cast<int>(node.dtype) << 8 |
                static_cast<int>(node.function) << 16 | static_cast<int>(node.in_bounds) << 24);
  if (node.kind == Kind::Const) {
    mix(hash, node.value.integer);
    mix(hash, std::bit_cast<std::uint64_t>(node.value.real));
  } else if (node.kind == Kind::Var) {
    mix(hash, node.id);
  } else {
    if (node.tensor.defined()) mix(hash, node.tensor->id);
    for (const char letter : node.name) mix(hash, letter);
  }
  for (const Expr& arg : node.args) {
    mix(hash, arg->hash.low);
    mix(hash, arg->hash.high);
  }
  return hash;
}

Expr as_index(const Expr& index) {
  if (!is_integer(index.dtype())) {
    throw InvalidModel(fmt::format("the index or size {} is {}, not an integer", to_string(index),
                                   dtype_name(index.dtype())));
  }
  return cast(DType::Int64, index);
}

Expr access(Kind kind, DType type, const Tensor& tensor, Indices indices) {
  if (indices.size() != tensor.shape().size()) {
    throw InvalidModel(fmt::format("\"{}\" has {} axes but is given {} indices", tensor.name(),
                                   tensor.rank(), indices.size()));
  }
  for (Expr& index : indices) index = as_index(index);
  return make_expr({.kind = kind, .dtype = type, .args = std::move(indices), .tensor = tensor});
}

}  // namespace

Expr make_expr(ExprNode node) {
  node.depth = 1;
  node.reads_memory = node.kind == Kind::Load || node.kind == Kind::Call;
  for (const Expr& arg : node.args) {
    node.depth = std::max(node.depth, arg->depth + 1);
    node.reads_memory = node.reads_memory || arg->reads_memory;
  }
  if (node.depth > max_expr_depth) {
    throw Unsupported(fmt::format("an expression is nested more than {} deep", max_expr_depth));
  }
  node.hash = hash_of(node);
  return Expr(std::make_shared<const ExprNode>(std::move(node)));
}

Expr::Expr(double value)
    : Expr(make_expr({.dtype = DType::Float32, .value = {.real = value}, .literal = true})) {}

Expr Expr::integer_literal(std::int64_t value, bool boolean) {
  return make_expr({.dtype = boolean ? DType::Bool : DType::Int64,
                    .value = {.integer = value},
                    .literal = !boolean});
}

DType Expr::dtype() const { return node_->dtype; }

Expr constant(DType type, Scalar value) {
  return make_expr({.dtype = type, .value = normalize(type, value)});
}

Expr constant(DType type, double value) { return cast(type, Expr(value)); }

Expr integer(DType type, std::int64_t value) {
  return type == DType::Int64 ? make_expr({.value = {.integer = value}}) : cast(type, Expr(value));
}

Expr lowest(DType type) {
  if (is_float(type)) return constant(type, -std::numeric_limits<double>::infinity());
  return ~highest(type);
}

Expr highest(DType type) {
  if (is_float(type)) return constant(type, std::numeric_limits<double>::infinity());
  const std::int64_t largest = std::numeric_limits<std::int64_t>::max();
  return integer(type, is_signed(type) ? largest >> (64 - 8 * size_of(type)) : -1);
}

Expr variable(std::string name, DType type) {
  return make_expr(
      {.kind = Kind::Var, .dtype = type, .name = std::move(name), .id = next_identity()});
}

Expr size_variable(std::string name) { return axis_variable(std::move(name), {}); }

Expr axis_variable(std::string name, Expr extent) {
  return make_expr({.kind = Kind::Var,
                    .name = std::move(name),
                    .id = next_identity(),
                    .nonnegative = true,
                    .extent = extent.defined() ? as_index(extent) : extent});
}

Expr call(DType type, std::string name, std::vector<Expr> args) {
  for (Expr& arg : args) arg = cast(arg.dtype(), arg);
  return make_expr(
      {.kind = Kind::Call, .dtype = type, .args = std::move(args), .name = std::move(name)});
}

Expr text(std::string contents) {
  return make_expr({.kind = Kind::Text, .dtype = DType::UInt64, .name = std::move(contents)});
}

Tensor make_tensor(std::string name, DType dtype, Shape shape) {
  for (Expr& extent : shape) extent = as_index(extent);
  return Tensor(std::make_shared<const TensorNode>(TensorNode{
      .id = next_identity(), .name = std::move(name), .dtype = dtype, .shape = std::move(shape)}));
}

const std::string& Tensor::name() const { return node_->name; }
DType Tensor::dtype() const { return node_->dtype; }
const Shape& Tensor::shape() const { return node_->shape; }

Expr Tensor::operator()(Indices indices) const {
  return access(Kind::Load, dtype(), *this, std::move(indices));
}

Expr address_of(const Tensor& tensor, Indices indices) {
  return access(Kind::Address, DType::UInt64, tensor, std::move(indices));
}

Expr element_offset(const Tensor& tensor, const Indices& indices) {
  if (!tensor->address.defined()) return flatten_index(indices, tensor.shape());
  return substitute(tensor->address, tensor->address_axes, indices);
}

Expr product(std::span<const Expr> factors) {
  if (factors.empty()) return integer(DType::Int64, 1);
  const bool is_settled = factors[0].dtype() == DType::Int64 && !factors[0]->literal;
  Expr result = is_settled ? factors[0] : integer(DType::Int64, 1) * factors[0];
  for (const Expr& factor : factors.subspan(1)) result = result * factor;
  return result;
}

Expr flatten_index(std::span<const Expr> indices, std::span<const Expr> shape) {
  Expr position = integer(DType::Int64, 0);
  for (std::size_t i = 0; i < indices.size(); ++i) position = position * shape[i] + indices[i];
  return position;
}

Indices unflatten_index(Expr position, std::span<const Expr> shape) {
  Indices indices(shape.size());
  for (std::size_t i = shape.size(); i-- > 0;) {
    indices[i] = i == 0 ? position : position % shape[i];
    position = position / shape[i];
  }
  return indices;
}

std::optional<std::int64_t> as_integer(const Expr& expr) {
  if (expr->kind != Kind::Const || is_float(expr.dtype())) return std::nullopt;
  return expr->value.integer;
}

std::optional<double> as_number(const Expr& expr) {
  if (expr->kind != Kind::Const) return std::nullopt;
  if (is_float(expr.dtype())) return expr->value.real;
  if (expr.dtype() == DType::UInt64) return static_cast<std::uint64_t>(expr->value.integer);
  return expr->value.integer;
}

bool is_constant(const Expr& expr, double value) { return as_number(expr) == value; }

Shape to_shape(std::span<const std::int64_t> sizes) {
  Shape shape;
  for (const std::int64_t size : sizes) shape.push_back(integer(DType::Int64, size));
  return shape;
}

std::optional<std::vector<std::int64_t>> as_integers(std::span<const Expr> exprs) {
  std::vector<std::int64_t> values;
  for (const Expr& expr : exprs) {
    const auto value = as_integer(expr);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

bool same(std::span<const Expr> a, std::span<const Expr> b) {
  return std::ranges::equal(a, b, SameExpr{});
}

bool is_among(const Expr& expr, std::span<const Expr> list) {
  return std::ranges::any_of(list, [&](const Expr& other) { return same(expr, other); });
}

bool is_among(const Tensor& tensor, std::span<const Tensor> list) {
  return std::ranges::any_of(list, [&](const Tensor& other) { return same(tensor, other); });
}

}  // namespace tw
