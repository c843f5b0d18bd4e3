"""Reductions of the user's, in the form that TVM's `comm_reducer` gives them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright._core import te as _te


@dataclass(frozen=True)
class Reducer:
    combine: Callable[..., Any]
    identity: Any
    name: str

    def __call__(
        self,
        value: Any,
        axis: Sequence[_te.ReduceAxis] | _te.ReduceAxis,
        where: _te.Expr | bool = True,
    ) -> Any:
        """Folds a value over the axes, or a tuple of values into a tuple."""
        identity = self.identity
        if callable(identity):
            values = value if isinstance(value, tuple | list) else [value]
            # Choosing a number gives it the type that it has alone.
            identity = identity(*(_te.select(True, v, v).dtype.name for v in values))
        return _te.reduce(value, axis, self.combine, identity, where)
