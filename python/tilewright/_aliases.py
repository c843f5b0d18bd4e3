"""The functions of `te` that are there for those who know them from TVM."""

import functools
import math
import operator
from typing import Any

from tilewright._core import te as _te

_Scalar = _te.Expr | int | float


def _expressions(a: _Scalar, b: _Scalar) -> tuple[_te.Expr, _te.Expr]:
    """Both in one type, which is what a `select` makes of its sides."""
    return _te.select(True, a, b), _te.select(False, a, b)


def _is_float(value: _te.Expr) -> bool:
    return "float" in value.dtype.name


def const(value: _Scalar, dtype: Any = None) -> _Scalar:
    """A number of this type. With none, it takes the type of the expression that it meets."""
    return value if dtype is None else _te.cast(value, dtype)


def if_then_else(cond: _te.Expr | bool, t: _Scalar, f: _Scalar) -> _te.Expr:
    """As `select`."""
    return _te.select(cond, t, f)


def all(*conditions: _te.Expr | bool) -> _te.Expr:
    """The conditions joined by `&`."""
    return functools.reduce(operator.and_, conditions, _te.cast(True, "bool"))


def any(*conditions: _te.Expr | bool) -> _te.Expr:
    """The conditions joined by `|`."""
    return functools.reduce(operator.or_, conditions, _te.cast(False, "bool"))


def floordiv(a: _Scalar, b: _Scalar) -> _te.Expr:
    """`a // b`."""
    x, y = _expressions(a, b)
    return x // y


def floormod(a: _Scalar, b: _Scalar) -> _te.Expr:
    """`a % b`."""
    x, y = _expressions(a, b)
    return x % y


indexdiv, indexmod = floordiv, floormod


def truncdiv(a: _Scalar, b: _Scalar) -> _te.Expr:
    """The quotient, rounded toward zero."""
    x, y = _expressions(a, b)
    if _is_float(x):
        return _te.math("trunc", (x / y,))
    if x.dtype.kind == "u":
        return x // y
    return x // y + (((x < 0) != (y < 0)) & (x % y != 0) & (y != 0)).astype(x.dtype)


def truncmod(a: _Scalar, b: _Scalar) -> _te.Expr:
    """The remainder with the sign of `a`."""
    x, y = _expressions(a, b)
    return _te.math("fmod", (x, y)) if _is_float(x) else x - truncdiv(x, y) * y


def div(a: _Scalar, b: _Scalar) -> _te.Expr:
    """As C's `/`: integers are rounded toward zero."""
    x, y = _expressions(a, b)
    return x / y if _is_float(x) else truncdiv(x, y)


def power(x: _Scalar, y: _Scalar) -> _te.Expr:
    """As `pow`."""
    return _te.math("pow", (x, y))


def rsqrt(x: _Scalar) -> _te.Expr:
    return 1 / _te.math("sqrt", (x,))


def isnan(x: _Scalar) -> _te.Expr:
    a, b = _expressions(x, x)
    return a != b


def max_value(dtype: Any) -> _te.Expr:
    """The greatest finite number of a type."""
    zero = _te.cast(0, dtype)
    bits = 8 * zero.dtype.itemsize
    if _is_float(zero):  # Its bits come just before those of infinity.
        return _te.bitcast(_te.bitcast(_te.cast(math.inf, dtype), f"uint{bits}") - 1, dtype)
    return _te.cast(2 ** (bits - 1) - 1, dtype) if zero.dtype.kind == "i" else ~zero


def min_value(dtype: Any) -> _te.Expr:
    """The least finite number of a type."""
    greatest = max_value(dtype)
    return -greatest if _is_float(greatest) else ~greatest
