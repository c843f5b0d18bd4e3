"""The tensors of the graph that is being built, and the core operators on them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
import torch

from tilewright import _core, te
from tilewright._core import InvalidModel, Unsupported
from tilewright._operators import BUILT_IN

Size: TypeAlias = te.Expr | int
Number: TypeAlias = te.Expr | float
Operand: TypeAlias = "Term | Number"

# No tensor has more elements, and no size that is read from data goes beyond it.
MAX_SIZE = 1 << 47

_DTYPES = {
    name: getattr(torch, name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "bfloat16", "float32", "float64"),
    )
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def dtype_name(dtype: torch.dtype) -> str:
    if dtype not in _NAMES:
        raise Unsupported(f"the element type {dtype} is not supported")
    return _NAMES[dtype]


def _numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if dtype == torch.bfloat16 else dtype_name(dtype))


def simplified(size: Size) -> Size:
    """A number wherever the formula is one."""
    return _core.Composer.simplify([size])[0] if isinstance(size, te.Expr) else size


def is_constant(number: Number | None, value: float) -> bool:
    return isinstance(number, int | float) and number == value


def fixed(number: Any, what: str) -> Any:
    if isinstance(number, te.Expr):
        raise Unsupported(f"{what} must be known when compiling")
    return number


def product(sizes: Iterable[Size]) -> Size:
    return simplified(functools.reduce(operator.mul, sizes, 1))


def replaced(sizes: Sequence[Size], axis: int, *new: Size) -> list[Size]:
    axis %= len(sizes)
    return [*sizes[:axis], *new, *sizes[axis + 1 :]]


class Composer:
    """Builds one graph."""

    def __init__(self) -> None:
        self.core = _core.Composer()

    def terms(self, handles: Iterable[_core.Term]) -> list[Term]:
        return [Term(self, handle) for handle in handles]

    def input(self, name: str, shape: Sequence[Size], dtype: torch.dtype) -> Term:
        return Term(self, self.core.input(name, shape, dtype_name(dtype)))

    def constant(self, tensor: torch.Tensor) -> Term:
        """It shares the tensor's memory, if that is dense."""
        dtype_name(tensor.dtype)
        return Term(self, self.core.constant(tensor))

    def term(self, operand: Operand, dtype: torch.dtype) -> Term:
        """A number or a term in that type. A half keeps its precision until it is stored."""
        if isinstance(operand, Term):
            return operand.cast(dtype)
        if isinstance(operand, complex):
            raise Unsupported("complex numbers are not supported here")
        is_bool = isinstance(operand, te.Expr) and operand.dtype == bool
        element = operand != 0 if dtype == torch.bool and not is_bool else operand
        return Term(self, self.core.tensor(dtype_name(dtype), [], [element]))

    def rounded(self, operand: Operand, dtype: torch.dtype) -> Term:
        """As `term`, but a half is rounded now."""
        if not isinstance(operand, Term):
            operand = self.term(operand, torch.float32 if is_half(dtype) else dtype)
        return operand.round_to(dtype)

    def full(self, shape: Sequence[Size], value: Operand, dtype: torch.dtype) -> Term:
        return self.rounded(value, dtype).expand(shape)

    def iota(self, count: Size) -> Term:
        return self.apply("iota", [], shape=[count])[0]

    def apply(self, op: str, inputs: Sequence[Term], **attrs: Any) -> list[Term]:
        return self.terms(self.core.apply(BUILT_IN[op], handles(inputs), attrs))

    def onnx(self, op: str, inputs: Sequence[Any], outputs: int, **attrs: Any) -> list[Term]:
        """Composes an ONNX operator. An input is a term, None, a size or a list of sizes."""

        def handle(given: Any) -> _core.Term | None:
            if isinstance(given, list | tuple):
                return self.core.tensor("int64", [len(given)], given)
            if isinstance(given, Size):
                return self.core.tensor("int64", [], [given])
            return None if given is None else given.handle

        return self.terms(self.core.apply_onnx(op, [handle(x) for x in inputs], attrs, outputs))

    def require(self, condition: Size, message: str, *values: Number) -> None:
        """Fails now if it cannot hold, and else in a run where it does not. Values go into `{}`."""
        if condition is not True:
            self.core.require(condition, message, values)

    def proves(self, condition: Size) -> bool:
        return self.core.proves(condition) if isinstance(condition, te.Expr) else bool(condition)

    def smaller(self, a: Size, b: Size) -> Size:
        return a if self.proves(a <= b) else b if self.proves(a >= b) else te.minimum(a, b)

    def larger(self, a: Size, b: Size) -> Size:
        return a if self.proves(a >= b) else b if self.proves(a <= b) else te.maximum(a, b)

    def broadcast(self, *shapes: Sequence[Size]) -> Sequence[Size]:
        return functools.reduce(self.core.broadcast, shapes)

    def branch(
        self, condition: Size, if_true: Callable[[], list[Term]], if_false: Callable[[], list[Term]]
    ) -> list[Term]:
        return self.terms(
            self.core.branch(condition, lambda: handles(if_true()), lambda: handles(if_false()))
        )

    def loop(
        self, count: Size, initial: Sequence[Term], body: Callable[[Size, list[Term]], Iteration]
    ) -> list[Term]:
        """Runs `body` at most `count` times. Gives the last carried terms, then the stacked."""

        def iterate(index: Size, carried: list[_core.Term]) -> tuple[object, ...]:
            result = body(index, self.terms(carried))
            return handles(result.carried), handles(result.stacked), result.proceed

        return self.terms(self.core.loop(count, handles(initial), iterate))


class Iteration(NamedTuple):
    carried: Sequence[Term]
    stacked: Sequence[Term] = ()
    proceed: Size = True


def handles(terms: Iterable[Term]) -> list[_core.Term]:
    return [term.handle for term in terms]


def is_half(dtype: torch.dtype) -> bool:
    return dtype in (torch.float16, torch.bfloat16)


def _operator(op: str, reflected: bool = False) -> Callable[[Term, Operand], Term]:
    if reflected:
        return lambda self, other: self.like(other).map(op, self)
    return lambda self, other: self.map(op, other)


class Term:
    """A tensor of the graph. Arithmetic broadcasts, and a number takes the term's type."""

    __slots__ = ("composer", "dtype", "handle", "rank", "shape")

    def __init__(self, composer: Composer, handle: _core.Term) -> None:
        self.composer = composer
        self.handle = handle
        self.dtype = _DTYPES[handle.dtype]
        self.shape = handle.shape
        self.rank = len(self.shape)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __xor__, __mod__ = _operator("bitwise_xor"), _operator("modulo")
    equal, not_equal = _operator("equal"), _operator("not_equal")
    minimum, maximum = _operator("minimum"), _operator("maximum")

    def __neg__(self) -> Term:
        return self.map("negative")

    def __invert__(self) -> Term:
        return self.map("bitwise_not")

    def __abs__(self) -> Term:
        return self.map("abs")

    def __matmul__(self, other: Term) -> Term:
        return self.onnx("MatMul", other)

    def like(self, operand: Operand) -> Term:
        return operand if isinstance(operand, Term) else self.composer.term(operand, self.dtype)

    def map(self, op: str, *others: Operand, **attrs: Any) -> Term:
        """An elementwise operator."""
        operands = handles([self, *map(self.like, others)])
        return Term(self.composer, _core.Term.elementwise(op, operands, attrs))

    def apply(self, op: str, *others: Term, **attrs: Any) -> Term:
        return self.composer.apply(op, [self, *others], **attrs)[0]

    def onnx(self, op: str, *others: Any, **attrs: Any) -> Term:
        return self.composer.onnx(op, [self, *others], 1, **attrs)[0]

    def cast(self, dtype: torch.dtype) -> Term:
        """The cast of a promotion. A half keeps its precision until it is stored."""
        if dtype == self.dtype:
            return self
        return Term(self.composer, self.handle.cast(dtype_name(dtype)))

    def round_to(self, dtype: torch.dtype) -> Term:
        """The cast that a model asks for."""
        if dtype == self.dtype:
            return self
        x = self if dtype.is_floating_point else self.as_stored()
        if self.dtype.is_floating_point and dtype in (torch.uint8, torch.int8, torch.int16):
            return x.cast(torch.int64).cast(dtype)  # It wraps.
        return x.map("cast", dtype=_numpy_type(dtype))

    def as_stored(self) -> Term:
        """A half without its extra precision and range, which would change a decision."""
        return self.cast(torch.float32).round_to(self.dtype) if is_half(self.dtype) else self

    def bitcast(self, dtype: torch.dtype) -> Term:
        return self if dtype == self.dtype else self.map("bitcast", dtype=_numpy_type(dtype))

    def numeric(self) -> Term:
        """Booleans as bytes, which can be added and compared."""
        return self.cast(torch.uint8) if self.dtype == torch.bool else self

    def axis(self, axis: int) -> int:
        """Counted from the start."""
        if not -self.rank <= axis < self.rank:
            raise InvalidModel(f"there is no axis {axis} in a tensor of rank {self.rank}")
        return axis % self.rank

    def reshape(self, shape: Sequence[Size]) -> Term:
        return Term(self.composer, self.handle.reshape(shape))

    def flatten(self) -> Term:
        return self.reshape([product(self.shape)])

    def with_axis(self) -> Term:
        """PyTorch lets a scalar have the axis 0."""
        return self if self.rank else self.reshape([1])

    def unsqueeze(self, axis: int) -> Term:
        axis %= self.rank + 1
        return self.reshape([*self.shape[:axis], 1, *self.shape[axis:]])

    def squeeze(self, *axes: int) -> Term:
        dropped = {self.axis(axis) for axis in axes}
        return self.reshape([size for i, size in enumerate(self.shape) if i not in dropped])

    def along(self, axis: int, rank: int) -> Term:
        """A vector as a tensor of `rank` that varies only along `axis`."""
        return self.reshape(replaced([1] * rank, axis, self.shape[0]))

    def expand(self, shape: Sequence[Size]) -> Term:
        """As an assignment broadcasts: it may also drop leading axes of size 1."""
        source = self.squeeze(*range(self.rank - len(shape))) if self.rank > len(shape) else self
        return Term(self.composer, source.handle.expand(shape))

    def permute(self, order: Iterable[int]) -> Term:
        return Term(self.composer, self.handle.transpose([self.axis(axis) for axis in order]))

    def unpermute(self, order: Sequence[int]) -> Term:
        return self.permute(order.index(axis) for axis in range(self.rank))

    def move(self, source: int, destination: int) -> Term:
        order = list(range(self.rank))
        order.insert(self.axis(destination), order.pop(self.axis(source)))
        return self.permute(order)

    def slice(self, axis: int, start: Size, count: Size, step: int = 1) -> Term:
        return Term(self.composer, self.handle.slice(axis, start, count, step))

    def take(self, axis: int, index: Size) -> Term:
        """One position along an axis, which goes away."""
        return self.slice(axis, index, 1).squeeze(axis)

    def gather(self, indices: Term, axis: int) -> Term:
        return self.apply("gather", indices, axis=self.axis(axis))

    def reduce(self, kind: str, axes: Iterable[int]) -> Term:
        """The reduced axes stay, with size 1."""
        return Term(self.composer, self.handle.reduce(kind, list(axes)))

    def read(self) -> Number:
        """The only element, as a formula that sizes may depend on."""
        core, x = self.composer.core, self.reshape([])
        if not self.dtype.is_floating_point:
            (number,) = core.read(x.handle)
            if self.dtype == torch.bool:
                return number != 0
            if self.dtype.itemsize == 8:
                self.composer.require(
                    (number > -MAX_SIZE) & (number < MAX_SIZE),
                    "a Python integer of the model is beyond 2^47",
                )
            return number
        bits = x.cast(torch.float64).bitcast(torch.int64)
        high, low = core.read(stack([bits.map("shift_right", 32), bits & 0xFFFFFFFF], 0).handle)
        whole = te.cast(high, "int64") << 32 | low
        real: Number = _core.Composer.simplify([te.bitcast(whole, "float64")])[0]
        return real


def where(condition: Term, if_true: Operand, if_false: Operand) -> Term:
    """At least one of the choices is a term."""
    model = if_true if isinstance(if_true, Term) else if_false
    assert isinstance(model, Term)
    return condition.map("where", model.like(if_true), model.like(if_false))


def concat(parts: Sequence[Term], axis: int) -> Term:
    filled = [part for part in parts if not is_constant(part.shape[axis], 0)] or [parts[0]]
    return filled[0].onnx("Concat", *filled[1:], axis=axis)


def stack(parts: Sequence[Term], axis: int) -> Term:
    return concat([part.unsqueeze(axis) for part in parts], axis)


class Complex(NamedTuple):
    """A complex tensor. It exists only while importing."""

    real: Term
    imaginary: Term

    @staticmethod
    def of_pairs(pairs: Term) -> Complex:
        return Complex(pairs.take(-1, 0), pairs.take(-1, 1))
