"""Stages that are written as statements."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilewright._core import te as _te

_Scalar = _te.Expr | int | float
_Index = Sequence[_te.Expr | int] | _te.Expr | int


class Buffer:
    """Memory that a builder's statements read and write. One of shape `()` has a `value`."""

    __slots__ = ("_builder", "_tensor")
    __iter__ = None

    def __init__(self, builder: _te.Builder, tensor: _te.Tensor) -> None:
        self._builder = builder
        self._tensor = tensor

    def __getitem__(self, index: _Index) -> _te.Expr:
        return self._tensor[index]

    def __setitem__(self, index: _Index, value: _Scalar) -> None:
        self._builder.store(self._tensor, index, value)

    @property
    def value(self) -> _te.Expr:
        return self[()]

    @value.setter
    def value(self, value: _Scalar) -> None:
        self[()] = value


class Builder:
    """Writes a stage that no formula describes, such as a scan or a sort.

    The statements run once for each index of `independent`, which `axes` holds, in any order or at
    the same time. No two of these runs may touch an element that either writes. An expression reads
    memory when the statement that holds it runs; `let` keeps an earlier value.
    """

    def __init__(self, independent: _Index = ()) -> None:
        self._builder = _te.Builder(independent)
        self.axes = self._builder.axes()

    def output(self, shape: _Index, dtype: Any = "float32", name: str = "output") -> Buffer:
        """Declares a result. Elements that no statement writes are undefined."""
        return Buffer(self._builder, self._builder.output(shape, dtype, name))

    def update(self, tensor: _te.Tensor, name: str = "") -> Buffer:
        """Declares a result that starts as `tensor`, whose own elements stay the old ones.

        Run with the input also as `out`, it costs only what it writes. By default it is called as
        `tensor` with "_updated" added.
        """
        return Buffer(self._builder, self._builder.update(tensor, name))

    def local(self, shape: _Index = (), dtype: Any = "float32", name: str = "local") -> Buffer:
        """Memory that lasts to the end of the current block. Its contents start undefined."""
        return Buffer(self._builder, self._builder.local(shape, dtype, name))

    def let(self, value: _Scalar) -> _te.Expr:
        """What `value` is now."""
        return self._builder.let(value)

    @contextmanager
    def loop(self, extent: _te.Expr | int, *, independent: bool = False) -> Iterator[_te.Expr]:
        """Counts from 0. A GPU's threads may share the iterations of an independent loop."""
        yield self._builder.begin_for(extent, independent)
        self._builder.end()

    @contextmanager
    def loop_while(self, condition: _te.Expr) -> Iterator[None]:
        self._builder.begin_while(condition)
        yield
        self._builder.end()

    @contextmanager
    def when(self, condition: _te.Expr | bool) -> Iterator[None]:
        self._builder.begin_if(condition)
        yield
        self._builder.end()

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Directly follows a `when`."""
        self._builder.begin_else()
        yield
        self._builder.end()

    def finish(self) -> list[_te.Tensor]:
        """The results, in the order of their declaration, for other stages to read."""
        return self._builder.finish()
