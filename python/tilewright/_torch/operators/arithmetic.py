"""Elementwise arithmetic, comparisons and logic. The graph holds no casts for promotion."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from tilewright._torch.call import Call, Table
from tilewright._torch.formulas import dtype_of
from tilewright._torch.terms import Number, Operand, Term, is_constant, where

table = Table()


def common_type(*operands: Operand) -> torch.dtype:
    """A scalar tensor widens a tensor only to another kind, and so does a number either."""

    def kind(dtype: torch.dtype) -> int:
        return 2 if dtype.is_floating_point else int(dtype != torch.bool)

    terms = [x for x in operands if isinstance(x, Term)]
    numbers = [dtype_of(x) for x in operands if not isinstance(x, Term)]
    result = torch.bool
    for group in (
        [x.dtype for x in terms if x.rank > 0],
        [x.dtype for x in terms if x.rank == 0],
        [torch.get_default_dtype() if dtype == torch.float64 else dtype for dtype in numbers],
    ):
        dtype = functools.reduce(torch.promote_types, group, torch.bool)
        result = dtype if kind(dtype) > kind(result) else result
    return result


def _enter(names: str, formula: Callable[..., Term]) -> None:
    """A function of operands that have the type of its result."""
    table(names)(lambda call, *operands: formula(*call.promoted(*operands)))


def _core(op: str) -> Callable[..., Term]:
    return lambda x, *others: x.map(op, *others)


def _overloads(name: str) -> str:
    kinds = ("Tensor", "Scalar", "Tensor_Scalar", "Scalar_Tensor")
    return " ".join(f"{name}.{kind}" for kind in kinds)


def _rounding(op: str) -> Callable[[Term], Term]:
    return lambda x: x.map(op) if x.dtype.is_floating_point else x


def truncated(x: Term) -> Term:
    return where(x < 0, x.map("ceil"), x.map("floor")) if x.dtype.is_floating_point else x


def sign_bit(x: Term) -> Term:
    if not x.dtype.is_floating_point:
        return x.numeric() < 0
    if x.dtype == torch.float64:
        return x.bitcast(torch.int64) < 0
    return x.cast(torch.float32).bitcast(torch.int32) < 0


def with_sign(size: Operand, sign: Term) -> Term:
    magnitude = abs(sign.like(size))
    return where(sign_bit(sign), -magnitude, magnitude)


def angle(y: Term, x: Term) -> Term:
    both_infinite = abs(x).equal(math.inf) & abs(y).equal(math.inf)
    acute = where(y.equal(0), 0, where(both_infinite, 1, abs(y / x))).map("atan")
    return where(x.not_equal(x), x, with_sign(where(sign_bit(x), math.pi - acute, acute), y))


def hypotenuse(a: Term, b: Term) -> Term:
    """Neither square overflows."""
    a, b = abs(a), abs(b)
    longer = a.maximum(b)
    ratio = where(longer.equal(0), 0, a.minimum(b) / longer)
    is_infinite = a.equal(math.inf) | b.equal(math.inf)
    return where(is_infinite, math.inf, longer * (ratio * ratio + 1).map("sqrt"))


def _complementary_error(x: Term) -> Term:
    """Far out, where 1 - erf has no digits left, this is Laplace's continued fraction."""
    x = x.cast(torch.float64)
    fraction = x
    for term in range(20, 0, -1):
        fraction = x + term / 2 / fraction
    return where(x > 3, (-x * x).map("exp") / fraction / math.sqrt(math.pi), 1 - x.map("erf"))


def _logarithm(base: float) -> Callable[[Term], Term]:
    """In double precision, so that a power of the base gives a whole number."""
    return lambda x: x.cast(torch.float64).map("log") / math.log(base)


for _name in (
    *("abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "exp"),
    *("expm1", "log", "log1p", "maximum", "minimum", "relu", "sigmoid", "sin", "sinh", "sqrt"),
    *("tan", "tanh"),
):
    _enter(_name, _core(_name))
for _name in ("ceil", "floor", "round"):
    _enter(_name, _rounding(_name))
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    table(_overloads(_name))(
        lambda call, a, b, op=_name: call.composer.term(a, call.dtype).map(
            op, call.composer.term(b, call.dtype)
        )
    )
_enter(_overloads("mul"), operator.mul)
_enter("div.Tensor div.Scalar", operator.truediv)
_enter(_overloads("remainder"), operator.mod)
_enter(_overloads("fmod"), _core("fmod"))
_enter(f"{_overloads('bitwise_left_shift')} {_overloads('__lshift__')}", _core("shift_left"))
_enter(f"{_overloads('bitwise_right_shift')} {_overloads('__rshift__')}", _core("shift_right"))
_enter("neg _neg_view", operator.neg)
_enter("trunc", truncated)
_enter("reciprocal", lambda x: 1 / x)
_enter("rsqrt", lambda x: 1 / x.map("sqrt"))
_enter("sign", lambda x: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype))
_enter("log2", _logarithm(2))
_enter("log10", _logarithm(10))
_enter("exp2", lambda x: x.like(2).map("power", x))
_enter("ldexp.Tensor", lambda x, power: x * x.like(2).map("power", power))
_enter("erfc", _complementary_error)
_enter("atan2", angle)
_enter("hypot", hypotenuse)
_enter("copysign.Tensor copysign.Scalar", with_sign)
_enter("fmax", lambda a, b: where(a.not_equal(a) | (b > a), b, a))
_enter("fmin", lambda a, b: where(a.not_equal(a) | (b < a), b, a))
table("bitwise_not")(lambda _, x: ~x)
table("signbit")(lambda _, x: sign_bit(x))
table("isnan")(lambda _, x: x.not_equal(x))


def scaled(x: Term, factor: Number) -> Term:
    return x if is_constant(factor, 1) else x * factor


@table("add.Tensor add.Scalar")
def add(call: Call, a: Operand, b: Operand, alpha: Number) -> Term:
    left, right = call.promoted(a, b)
    return left + scaled(right, alpha)


@table("sub.Tensor sub.Scalar")
def subtract(call: Call, a: Operand, b: Operand, alpha: Number) -> Term:
    left, right = call.promoted(a, b)
    return left - scaled(right, alpha)


def floor_quotient(a: Term, b: Term) -> Term:
    """As Python's `//`, which goes by the exact remainder and not by the rounded quotient."""
    rest = a.map("fmod", b)
    borrow = (rest.not_equal(0) & ((rest < 0) ^ (b < 0))).cast(a.dtype)
    if not a.dtype.is_floating_point:
        return a / b - borrow
    return where(b.equal(0), a / b, ((a - rest) / b - borrow).map("round"))


@table("div.Tensor_mode div.Scalar_mode floor_divide floor_divide.Scalar")
def divide(call: Call, a: Operand, b: Operand, rounding: str | None = "floor") -> Term:
    left, right = call.promoted(a, b)
    if rounding == "floor":
        return floor_quotient(left, right)
    return truncated(left / right) if rounding else left / right


@table("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def power(call: Call, base: Operand, exponent: Operand) -> Term:
    x, y = call.promoted(base, exponent)
    if x.dtype.is_floating_point and isinstance(exponent, int | float):
        if abs(exponent) == 0.5:
            return x.map("sqrt") if exponent > 0 else 1 / x.map("sqrt")
        if exponent in (-1, -2):
            return 1 / x.onnx("Pow", x.like(-exponent))
    return x.onnx("Pow", y)


@table("round.decimals")
def round_to_decimals(_: Call, x: Term, decimals: int) -> Term:
    factor = 10.0 ** abs(decimals)
    return (
        (x * factor).map("round") / factor if decimals >= 0 else (x / factor).map("round") * factor
    )


@table("clamp clamp.Tensor hardtanh")
def clamp(call: Call, x: Term, low: "Operand | None", high: "Operand | None") -> Term:
    if low is not None and high is not None:
        x, *bounds = call.promoted(x, low, high)
        return x.map("clip", *bounds)
    if low is not None:
        return Term.maximum(*call.promoted(x, low))
    return x if high is None else Term.minimum(*call.promoted(x, high))


@table("where.self")
def choose(call: Call, condition: Term, if_true: Term, if_false: Term) -> Term:
    return where(condition.cast(torch.bool), if_true.cast(call.dtype), if_false.cast(call.dtype))


@table("isinf")
def is_infinite(call: Call, x: Term) -> Term:
    if x.dtype.is_floating_point:
        return x.as_stored().onnx("IsInf")
    return call.composer.full(x.shape, False, torch.bool)


@table("nan_to_num")
def made_finite(_: Call, x: Term, nan: Any, highest: Any, lowest: Any) -> Term:
    if not x.dtype.is_floating_point:
        return x
    x, limits = x.as_stored(), torch.finfo(x.dtype)
    y = where(x.equal(math.inf), limits.max if highest is None else highest, x)
    y = where(x.equal(-math.inf), limits.min if lowest is None else lowest, y)
    return where(x.not_equal(x), 0 if nan is None else nan, y)


def _compare(test: Callable[[Term, Term], Term], call: Call, *operands: Operand) -> Term:
    dtype = common_type(*operands)
    a, b = (call.composer.rounded(operand, dtype).as_stored() for operand in operands)
    return test(a, b) if test in (Term.equal, Term.not_equal) else test(a.numeric(), b.numeric())


def _logical(function: Callable[..., Term], _: Call, *operands: Term) -> Term:
    return function(*(operand.cast(torch.bool) for operand in operands))


_function: Any
for _name, _function in {"eq": Term.equal, "ne": Term.not_equal}.items():
    table(f"{_name}.Tensor {_name}.Scalar")(functools.partial(_compare, _function))
for _name in ("lt", "le", "gt", "ge"):
    table(f"{_name}.Tensor {_name}.Scalar")(functools.partial(_compare, getattr(operator, _name)))
for _name, _function in {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
}.items():
    table(f"logical_{_name}")(functools.partial(_logical, _function))
