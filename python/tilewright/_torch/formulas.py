"""Python's arithmetic, on numbers and on the formulas that stand for them in a run."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from tilewright import te
from tilewright._core import Unsupported
from tilewright._torch.terms import Number, simplified


def dtype_of(number: Number) -> torch.dtype:
    """The type of a tensor that holds it exactly."""
    kind = number.dtype.kind if isinstance(number, te.Expr) else type(number).__name__[0]
    return {"b": torch.bool, "f": torch.float64}.get(kind, torch.int64)


def real(number: Number) -> Number:
    return number.astype("float64") if isinstance(number, te.Expr) else float(number)


def whole(number: Any) -> Any:
    """It rounds toward zero."""
    return simplified(number.astype("int64")) if isinstance(number, te.Expr) else int(number)


def lifted(plain: Callable[..., Any], formula: Callable[..., Any] | None = None) -> Any:
    """`plain` for numbers. With a formula among them, `formula` on operands of one type."""

    def function(*operands: Any) -> Any:
        if not any(isinstance(operand, te.Expr) for operand in operands):
            return plain(*operands)
        convert = real if torch.float64 in map(dtype_of, operands) else whole
        result = (formula or plain)(*map(convert, operands))
        return simplified(result) if dtype_of(result) == torch.int64 else result

    return function


def _to_whole(plain: Callable[[float], int], formula: Callable[[Any], Any]) -> Any:
    return lifted(plain, lambda x: whole(formula(x)) if dtype_of(x) == torch.float64 else x)


def _power(base: Any, exponent: Any) -> Any:
    if dtype_of(base) == torch.int64 and isinstance(exponent, te.Expr):
        raise Unsupported("an integer's exponent must be known when compiling")
    return (
        base**exponent
        if dtype_of(base) == torch.float64 or exponent >= 0
        else real(base) ** exponent
    )


def _round(number: Any, digits: Any = None) -> Any:
    if digits is None:
        return _to_whole(round, te.round)(number)
    return lifted(lambda x: round(x, digits), lambda x: te.round(x * 10**digits) / 10**digits)(
        number
    )


def _select(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(condition, te.Expr):
        return te.select(condition, if_true, if_false)
    return if_true if condition else if_false


# Each by the name of Python's function, and by those of the classes of sympy's expressions.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: function
    for names, function in {
        "add Add": lifted(operator.add),
        "sub": lifted(operator.sub),
        "mul Mul": lifted(operator.mul),
        "floordiv FloorDiv CleanDiv": lifted(operator.floordiv),
        "mod Mod PythonMod": lifted(operator.mod),
        "truediv IntTrueDiv FloatTrueDiv": lambda a, b: real(a) / real(b),
        "pow Pow PowByNatural FloatPow": lifted(operator.pow, _power),
        "lshift": lifted(operator.lshift),
        "rshift": lifted(operator.rshift),
        "neg": lifted(operator.neg),
        "pos Identity": lambda x: x,
        "abs Abs": lifted(abs),
        "sym_max max Max": lifted(max, te.maximum),
        "sym_min min Min": lifted(min, te.minimum),
        "eq Equality": lifted(operator.eq),
        "ne Unequality": lifted(operator.ne),
        "lt StrictLessThan": lifted(operator.lt),
        "le LessThan": lifted(operator.le),
        "gt StrictGreaterThan": lifted(operator.gt),
        "ge GreaterThan": lifted(operator.ge),
        "and_ And": operator.and_,
        "or_ Or": operator.or_,
        "xor": operator.xor,
        "sym_not not_ Not": lambda x: ~x if isinstance(x, te.Expr) else not x,
        "sym_ite": _select,
        "sym_float ToFloat": real,
        "sym_int trunc TruncToInt": whole,
        "floor FloorToInt": _to_whole(math.floor, te.floor),
        "ceil ceiling CeilToInt": _to_whole(math.ceil, te.ceil),
        "round RoundToInt RoundDecimal": _round,
        "_sym_sqrt sqrt OpaqueUnaryFn_sqrt": lambda x: lifted(math.sqrt, te.sqrt)(real(x)),
    }.items()
    for name in names.split()
}
