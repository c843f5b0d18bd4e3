"""The operators, as functions that add a node to the graph of their operands.

Each takes values, arrays and numbers by position, and its attributes by keyword. `dir(tw.ops)`
lists them, and `help(tw.ops.conv2d)` shows the attributes of one.
"""

import typing as _typing

from tilewright import _operators


def __getattr__(name: str) -> _typing.Callable[..., _typing.Any]:
    op = _operators.by_short_name().get(name)
    if op is None:
        raise AttributeError(f"there is no operator {name!r}", name=name)

    def function(*operands: _typing.Any, **attrs: _typing.Any) -> _typing.Any:
        return _operators.apply(name, op, operands, attrs)

    function.__name__ = function.__qualname__ = name
    attributes = "".join(f", {key}={default!r}" for key, default in op.defaults().items())
    function.__doc__ = f"{name}(*operands{attributes})"
    return function


def __dir__() -> list[str]:
    return sorted(_operators.by_short_name())
