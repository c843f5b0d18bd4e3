// Builders that check types, settle literals and fold what is plainly constant.
#include <fmt/format.h>

#include <algorithm>

#include "ir/expr.h"
#include "ir/index_check.h"
#include "ir/scalar.h"
#include "ir/words.h"
#include "support/check.h"

namespace tw {
namespace {

Expr folded(ExprNode node) {
  if (std::ranges::any_of(node.args, [](const Expr& arg) { return arg->kind != Kind::Const; }))
    return make_expr(std::move(node));
  std::vector<Scalar> operands;
  for (const Expr& arg : node.args) operands.push_back(arg->value);
  return constant(node.dtype, apply_operation(node, operands));
}

Expr settle(const Expr& literal, DType type) {
  Expr result = cast(type, literal);
  const bool exact = as_number(result) == as_number(literal);
  if (!is_float(type) && !exact && (type != DType::UInt64 || is_float(literal.dtype()))) {
    throw InvalidModel(fmt::format("the number {} is not a value of {}; cast the other operand",
                                   to_string(literal), dtype_name(type)));
  }
  return result;
}

void match_types(Expr& a, Expr& b) {
  const bool follow_b = a->literal && (!b->literal || is_float(b.dtype()));
  const DType type = follow_b ? b.dtype() : a.dtype();
  for (Expr* operand : {&a, &b}) {
    if ((*operand)->literal) *operand = settle(*operand, type);
  }
  if (a.dtype() != b.dtype()) {
    throw InvalidModel(fmt::format("cannot combine {} with {}; cast one of them",
                                   dtype_name(a.dtype()), dtype_name(b.dtype())));
  }
}

void expect_condition(const Expr& condition) {
  if (condition.dtype() == DType::Bool) return;
  throw InvalidModel(
      fmt::format("a condition must be bool, not {}", dtype_name(condition.dtype())));
}

void check_operand(Kind kind, DType type) {
  if (kind >= Kind::Add && kind <= Kind::Mod && type == DType::Bool) {
    throw InvalidModel("cannot do arithmetic on bool; cast it first");
  }
  if ((kind >= Kind::And && kind <= Kind::Shr && is_float(type)) ||
      ((kind == Kind::Shl || kind == Kind::Shr) && type == DType::Bool)) {
    throw InvalidModel(fmt::format("cannot do this bitwise operation on {}", dtype_name(type)));
  }
}

/// `x op c` where the constant alone decides the result, or undefined.
Expr without_constant(Kind kind, const Expr& x, const Expr& c) {
  const bool exact = !is_float(x.dtype());
  const bool zero = exact && is_constant(c, 0);
  const bool one = is_constant(c, 1);
  const bool truth = one && x.dtype() == DType::Bool;
  switch (kind) {
    case Kind::Add:
    case Kind::Sub: return zero ? x : Expr();
    case Kind::Mul: return one ? x : zero && !x->reads_memory ? c : Expr();
    case Kind::Div: return one ? x : Expr();
    case Kind::Mod: return one && exact && !x->reads_memory ? integer(x.dtype(), 0) : Expr();
    case Kind::And: return truth ? x : zero ? c : Expr();
    case Kind::Or: return truth ? c : zero ? x : Expr();
    default: return {};
  }
}

}  // namespace

Expr binary(Kind kind, Expr a, Expr b) {
  match_types(a, b);
  check_operand(kind, a.dtype());
  if (Expr result = without_constant(kind, a, b); result.defined()) return result;
  if (kind == Kind::Add || kind == Kind::Mul || kind == Kind::And || kind == Kind::Or) {
    if (Expr result = without_constant(kind, b, a); result.defined()) return result;
  }
  const DType type = kind >= Kind::Eq && kind <= Kind::Le ? DType::Bool : a.dtype();
  return folded({.kind = kind, .dtype = type, .args = {std::move(a), std::move(b)}});
}

Expr operator+(Expr a, Expr b) { return binary(Kind::Add, std::move(a), std::move(b)); }
Expr operator-(Expr a, Expr b) { return binary(Kind::Sub, std::move(a), std::move(b)); }
Expr operator*(Expr a, Expr b) { return binary(Kind::Mul, std::move(a), std::move(b)); }
Expr operator/(Expr a, Expr b) { return binary(Kind::Div, std::move(a), std::move(b)); }
Expr operator%(Expr a, Expr b) { return binary(Kind::Mod, std::move(a), std::move(b)); }
Expr operator==(Expr a, Expr b) { return binary(Kind::Eq, std::move(a), std::move(b)); }
Expr operator!=(Expr a, Expr b) { return binary(Kind::Ne, std::move(a), std::move(b)); }
Expr operator<(Expr a, Expr b) { return binary(Kind::Lt, std::move(a), std::move(b)); }
Expr operator<=(Expr a, Expr b) { return binary(Kind::Le, std::move(a), std::move(b)); }
Expr operator>(Expr a, Expr b) { return std::move(b) < std::move(a); }
Expr operator>=(Expr a, Expr b) { return std::move(b) <= std::move(a); }
Expr operator&(Expr a, Expr b) { return binary(Kind::And, std::move(a), std::move(b)); }
Expr operator|(Expr a, Expr b) { return binary(Kind::Or, std::move(a), std::move(b)); }
Expr operator^(Expr a, Expr b) { return binary(Kind::Xor, std::move(a), std::move(b)); }
Expr operator<<(Expr a, Expr b) { return binary(Kind::Shl, std::move(a), std::move(b)); }
Expr operator>>(Expr a, Expr b) { return binary(Kind::Shr, std::move(a), std::move(b)); }
Expr min(Expr a, Expr b) { return binary(Kind::Min, std::move(a), std::move(b)); }
Expr max(Expr a, Expr b) { return binary(Kind::Max, std::move(a), std::move(b)); }

Expr clamp(Expr value, Expr low, Expr high) {
  return min(max(std::move(value), std::move(low)), std::move(high));
}

Expr ceil_div(const Expr& a, const Expr& b) { return (a + (b - 1)) / b; }

Expr operator-(Expr a) {
  // Subtracting from minus zero keeps the sign of a zero right.
  Expr zero = constant(a.dtype(), -0.0);
  return std::move(zero) - std::move(a);
}

Expr operator~(Expr a) {
  check_operand(Kind::Not, a.dtype());
  if (a->kind == Kind::Not) return a->args[0];
  const DType type = a.dtype();
  return folded({.kind = Kind::Not, .dtype = type, .args = {std::move(a)}});
}

Expr operator!(Expr a) {
  expect_condition(a);
  return ~std::move(a);
}

Expr select(Expr condition, Expr if_true, Expr if_false) {
  expect_condition(condition);
  match_types(if_true, if_false);
  if (const auto known = as_integer(condition)) return *known != 0 ? if_true : if_false;
  if (same(if_true, if_false)) return if_true;
  const DType type = if_true.dtype();
  return make_expr({.kind = Kind::Select,
                    .dtype = type,
                    .args = {std::move(condition), std::move(if_true), std::move(if_false)}});
}

Expr require(Expr condition, Expr value, std::string message) {
  expect_condition(condition);
  const DType type = value.dtype();
  value = cast(type, value);
  if (is_constant(condition, 1)) return value;
  return make_expr({.kind = Kind::Require,
                    .dtype = type,
                    .args = {std::move(condition), std::move(value)},
                    .name = std::move(message)});
}

Expr cast(DType type, Expr value) {
  if (value.dtype() == type && !value->literal) return value;
  if (value.dtype() == type && type == DType::Int64) return integer(type, value->value.integer);
  return folded({.kind = Kind::Cast, .dtype = type, .args = {std::move(value)}});
}

Expr bitcast(DType type, Expr value) {
  value = cast(value.dtype(), value);
  if (value.dtype() == type) return value;
  if (size_of(type) != size_of(value.dtype())) {
    throw InvalidModel(fmt::format("cannot bitcast {} to {}, which has another width",
                                   dtype_name(value.dtype()), dtype_name(type)));
  }
  return folded({.kind = Kind::Bitcast, .dtype = type, .args = {std::move(value)}});
}

Expr math(Math function, std::vector<Expr> args) {
  if (args.size() == 2) match_types(args[0], args[1]);
  const DType type = args[0]->literal && function > Math::Round ? DType::Float32 : args[0].dtype();
  args[0] = cast(type, args[0]);
  if (function == Math::ScaleByFraction) {
    ensure(type == DType::Int32 && args.size() == 2, "scaling by a fraction takes two Int32");
  } else if (!is_float(type)) {
    if (function == Math::Abs && is_signed(type)) return max(args[0], -args[0]);
    if (function <= Math::Round) return args[0];
    throw InvalidModel(
        fmt::format("{} needs a float, not {}", math_name(function), dtype_name(type)));
  }
  return folded({.kind = Kind::Math, .dtype = type, .args = std::move(args), .function = function});
}

Expr abs(Expr x) { return math(Math::Abs, {std::move(x)}); }
Expr floor(Expr x) { return math(Math::Floor, {std::move(x)}); }
Expr ceil(Expr x) { return math(Math::Ceil, {std::move(x)}); }
Expr trunc(Expr x) { return math(Math::Trunc, {std::move(x)}); }
Expr round(Expr x) { return math(Math::Round, {std::move(x)}); }
Expr sqrt(Expr x) { return math(Math::Sqrt, {std::move(x)}); }
Expr exp(Expr x) { return math(Math::Exp, {std::move(x)}); }
Expr log(Expr x) { return math(Math::Log, {std::move(x)}); }
Expr tanh(Expr x) { return math(Math::Tanh, {std::move(x)}); }
Expr erf(Expr x) { return math(Math::Erf, {std::move(x)}); }
Expr sin(Expr x) { return math(Math::Sin, {std::move(x)}); }
Expr cos(Expr x) { return math(Math::Cos, {std::move(x)}); }
Expr pow(Expr x, Expr y) { return math(Math::Pow, {std::move(x), std::move(y)}); }

Expr with_args(const Expr& expr, std::vector<Expr> args) {
  if (expr->kind >= Kind::Add && expr->kind <= Kind::Shr && expr->kind != Kind::Not) {
    return binary(expr->kind, std::move(args[0]), std::move(args[1]));
  }
  switch (expr->kind) {
    case Kind::Cast: return cast(expr.dtype(), args[0]);
    case Kind::Bitcast: return bitcast(expr.dtype(), args[0]);
    case Kind::Not: return ~args[0];
    case Kind::Select: return select(args[0], args[1], args[2]);
    case Kind::Math:
      if (const Multiplier* multiplier = multiplier_of(expr))
        return unfinished_dot(*multiplier, args[0], args[1]);
      return math(expr->function, std::move(args));
    case Kind::Require:
      return args.size() == 2 ? require(args[0], args[1], expr->name)
                              : require_index(args[0], args[1], args[2], args[3], expr->name);
    default: break;
  }
  ExprNode node = *expr.operator->();
  node.args = std::move(args);
  for (Expr& arg : node.args) arg = cast(arg.dtype(), arg);
  return make_expr(std::move(node));
}

}  // namespace tw
