"""Tensor expressions: what to compute, with nothing yet about how."""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, overload

from tilewright import _tvm
from tilewright._aliases import (
    all,
    any,
    const,
    div,
    floordiv,
    floormod,
    if_then_else,
    indexdiv,
    indexmod,
    isnan,
    max_value,
    min_value,
    power,
    rsqrt,
    truncdiv,
    truncmod,
)
from tilewright._builder import Buffer, Builder
from tilewright._core import InvalidModel
from tilewright._core import te as _te
from tilewright._reducer import Reducer

Expr = _te.Expr
Tensor = _te.Tensor

_Scalar = _te.Expr | int | float
_Shape = Sequence[_te.Expr | int] | _te.Expr | int
_Axes = Sequence[_te.ReduceAxis] | _te.ReduceAxis

__all__ = [
    "Buffer",
    "Builder",
    "Expr",
    "Tensor",
    "abs",
    "acos",
    "acosh",
    "argmax",
    "argmin",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "bitcast",
    "cast",
    "ceil",
    "clamp",
    "compute",
    "cos",
    "cosh",
    "erf",
    "exp",
    "expm1",
    "floor",
    "fmod",
    "log",
    "log1p",
    "max",
    "maximum",
    "min",
    "minimum",
    "placeholder",
    "pow",
    "prod",
    "reduce",
    "reduce_axis",
    "round",
    "select",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "sum",
    "tan",
    "tanh",
    "trunc",
    "var",
]
# TVM's spellings.
__all__ += ["all", "any", "const", "div", "floordiv", "floormod", "if_then_else", "indexdiv"]
__all__ += ["indexmod", "isnan", "max_value", "min_value", "power", "rsqrt", "size_var"]
__all__ += ["truncdiv", "truncmod"]

if not TYPE_CHECKING:  # A checker would take any name for one of the module's.

    def __getattr__(name: str) -> None:
        raise _tvm.no_attribute("module 'tilewright.te'", name, _tvm.TE)


def var(name: str = "size", dtype: Any = "int64") -> Expr:
    """A size that is known only when the kernel runs. It is int64, whichever integer is named."""
    if _te.cast(0, dtype).dtype.kind not in "iu":
        raise InvalidModel("a size is an integer; for another number, use te.scalar(name, dtype)")
    return _te.var(name)


size_var = var


def placeholder(shape: _Shape, dtype: Any = "float32", name: str = "input") -> Tensor:
    """An input of a kernel."""
    return _te.placeholder(shape, dtype, name)


@overload
def compute(shape: _Shape, element: Callable[..., _Scalar], name: str = "compute") -> Tensor: ...
@overload
def compute(
    shape: _Shape, element: Callable[..., Sequence[_Scalar]], name: str = "compute"
) -> tuple[Tensor, ...]: ...
@_tvm.hinting
def compute(shape: _Shape, element: Callable[..., Any], name: str = "compute") -> Any:
    """The tensor whose element at each index is `element(*index)`. That is called once.

    If it gives a tuple, so does this, and the tensors share their reductions.
    """
    rank = len(shape) if isinstance(shape, Sequence) else 1
    return _te.compute(shape, element, _axis_names(element, rank, name), name)


def _axis_names(element: Callable[..., Any], rank: int, stage: str) -> list[str]:
    """The loops are called after the function's parameters."""
    try:
        given = inspect.signature(element).bind(*range(rank)).arguments
    except TypeError as error:
        message = f'"{stage}" needs a function of {rank} indices: {error}'
        raise InvalidModel(message) from None
    except ValueError:
        given = {}
    names = [name for name, position in given.items() if isinstance(position, int)]
    return names + [f"i{axis}" for axis in range(len(names), rank)]


@_tvm.hinting
def reduce_axis(extent: _Shape, name: str = "k") -> _te.ReduceAxis:
    """An index for a reduction to run over: in [0, extent), or in [start, end) for such a pair."""
    return _te.reduce_axis(extent, name)


@overload
def reduce(
    value: _Scalar,
    axis: _Axes,
    combine: Callable[[Expr, Expr], Expr],
    identity: _Scalar,
    *,
    where: Expr | bool = True,
) -> Expr: ...
@overload
def reduce(
    value: Sequence[_Scalar],
    axis: _Axes,
    combine: Callable[[tuple[Expr, ...], tuple[Expr, ...]], Sequence[_Scalar]],
    identity: Sequence[_Scalar],
    *,
    where: Expr | bool = True,
) -> tuple[Expr, ...]: ...
def reduce(
    value: Any, axis: _Axes, combine: Any, identity: Any, *, where: Expr | bool = True
) -> Any:
    """Folds a value, or a tuple, over the axes. `combine` must be associative and commutative."""
    return _te.reduce(value, axis, combine, identity, where)


@_tvm.hinting
def sum(value: _Scalar, axis: _Axes, *, where: Expr | bool = True) -> Expr:
    """Adds in the type of `value`. Where `where` is false, `value` reads no memory."""
    return _te.sum(value, axis, where)


def prod(value: _Scalar, axis: _Axes, *, where: Expr | bool = True) -> Expr:
    return _te.prod(value, axis, where)


@_tvm.hinting
def min(value: _Scalar, axis: _Axes, *, where: Expr | bool = True) -> Expr:
    """The least value over the axes. For the lesser of two values, see `minimum`."""
    return _te.reduce_min(value, axis, where)


@_tvm.hinting
def max(value: _Scalar, axis: _Axes, *, where: Expr | bool = True) -> Expr:
    """The greatest value over the axes. For the greater of two values, see `maximum`."""
    return _te.reduce_max(value, axis, where)


def argmin(value: _Scalar, axis: _Axes, *, where: Expr | bool = True) -> Expr:
    """The row-major position among the axes of the first NaN, or else of the first least value."""
    return _te.argmin(value, axis, where)


def argmax(value: _Scalar, axis: _Axes, *, where: Expr | bool = True) -> Expr:
    """As `argmin`, for the greatest value."""
    return _te.argmax(value, axis, where)


def select(condition: Expr | bool, if_true: _Scalar, if_false: _Scalar) -> Expr:
    """The side that is not chosen reads no memory, so a condition can guard an index."""
    return _te.select(condition, if_true, if_false)


def cast(value: _Scalar, dtype: Any) -> Expr:
    """A float becomes an integer by truncation. This also gives a number a type."""
    return _te.cast(value, dtype)


def bitcast(value: _Scalar, dtype: Any) -> Expr:
    return _te.bitcast(value, dtype)


def minimum(a: _Scalar, b: _Scalar) -> Expr:
    return _te.minimum(a, b)


def maximum(a: _Scalar, b: _Scalar) -> Expr:
    return _te.maximum(a, b)


def clamp(value: _Scalar, low: _Scalar, high: _Scalar) -> Expr:
    return minimum(maximum(value, low), high)


def pow(base: _Scalar, exponent: _Scalar) -> Expr:
    return _te.math("pow", (base, exponent))


def fmod(a: _Scalar, b: _Scalar) -> Expr:
    """The remainder of floats with the sign of `a`. That of `%` has the sign of `b`."""
    return _te.math("fmod", (a, b))


def sigmoid(x: _Scalar) -> Expr:
    return 1 / (1 + exp(-x))


def _from_c(name: str) -> Callable[[_Scalar], Expr]:
    def function(x: _Scalar) -> Expr:
        return _te.math(name, (x,))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As C's `{name}`."
    return function


abs, ceil, floor, round, trunc = map(_from_c, ("fabs", "ceil", "floor", "rint", "trunc"))
sqrt, exp, expm1, log, log1p, erf = map(_from_c, ("sqrt", "exp", "expm1", "log", "log1p", "erf"))
sin, cos, tan, asin, acos, atan = map(_from_c, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh = map(_from_c, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_from_c, ("asinh", "acosh", "atanh"))


__all__ += ["comm_reducer", "constant", "histogram", "scalar", "scatter_add"]


def scalar(name: str, dtype: Any = "float32") -> Expr:
    """A number that each run is given under `name`. List it among the kernel's inputs."""
    return _te.placeholder((), dtype, name)[()]


def constant(array: Any, dtype: Any = None, name: str = "constant") -> Tensor:
    """A table that the kernel holds, with a copy of the array. Python's floats become float32."""
    return _te.constant(array, dtype, name)


def comm_reducer(combine: Callable[..., Any], identity: Any, name: str = "reduce") -> Reducer:
    """A reduction such as `sum`, over one value or a tuple of them.

    `combine(a, b)` must be associative and commutative. `identity` is what leaves a value as it is,
    or a function that gives that from the values' types.
    """
    return Reducer(combine, identity, name)


def scatter_add(
    shape: _Shape,
    index: _Shape,
    value: _Scalar,
    axis: _Axes,
    *,
    where: Expr | bool = True,
    name: str = "scatter_add",
) -> Tensor:
    """Zeros, to which each point of the axes adds `value` at `index`. Threads do not affect it."""
    return _te.scatter_add(shape, index, value, axis, where, name)


def histogram(values: Tensor, bins: Expr | int, name: str = "histogram") -> Tensor:
    """How many of the integers `values` equal each number in [0, bins), as int64."""
    return _te.histogram(values, bins, name)
