"""Operators that reshape, cut, join and pad. A view is a value like any other."""

import functools
from collections.abc import Sequence
from typing import Any

from tilewright import te
from tilewright._core import Unsupported
from tilewright._torch.call import Call, Table
from tilewright._torch.terms import (
    MAX_SIZE,
    Composer,
    Operand,
    Size,
    Term,
    concat,
    fixed,
    is_constant,
    product,
    replaced,
    simplified,
)

table = Table()

table("alias clone detach lift_fresh lift_fresh_copy")(lambda _, x, *_format: x)
table("permute")(lambda _, x, order: x.permute(order))
table("unsqueeze")(lambda _, x, axis: x.unsqueeze(axis))
table("tril")(lambda _, x, diagonal: x.onnx("Trilu", diagonal, upper=0))
table("triu")(lambda _, x, diagonal: x.onnx("Trilu", diagonal, upper=1))


@table("view _unsafe_view _reshape_copy")
def view(call: Call, x: Term, shape: Sequence[Size]) -> Term:
    if not any(is_constant(size, -1) for size in shape):
        return x.reshape(shape)
    for size in shape:
        if isinstance(size, te.Expr):
            call.composer.require(size >= 0, "the size {} is negative", size)
    return x.onnx("Reshape", shape, allowzero=1)


@table("resize")
def resize(call: Call, x: Term, shape: Sequence[Size], _format: Any) -> Term:
    """The elements that it adds are undefined."""
    if not call.node.args[0].meta["val"].is_contiguous() or not call.example.is_contiguous():
        raise Unsupported("it needs contiguous tensors")
    return x.flatten().onnx("Pad", [0, product(shape) - product(x.shape)]).reshape(shape)


@table("expand")
def expand(_: Call, x: Term, shape: Sequence[Size], _implicit: bool) -> Term:
    return x.expand(
        [x.shape[i - len(shape)] if is_constant(size, -1) else size for i, size in enumerate(shape)]
    )


@table("squeeze squeeze.dim squeeze.dims")
def squeeze(_: Call, x: Term, axes: Sequence[int] | int | None = None) -> Term:
    listed = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return x.squeeze(*(axis for axis in listed if x.rank and is_constant(x.shape[axis], 1)))


def from_start(composer: Composer, index: Size, size: Size) -> Size:
    """A negative index counts from the end."""
    if composer.proves(index >= 0):
        return index
    return index + size if composer.proves(index < 0) else te.select(index < 0, index + size, index)


def slice_range(
    composer: Composer, size: Size, start: Size | None, end: Size | None, step: Size
) -> tuple[Size, Size]:
    """The first index and the count, as Python clamps them."""

    def bound(index: Size) -> Size:
        if isinstance(index, int) and abs(index) >= MAX_SIZE:
            return size if index > 0 else 0
        return composer.smaller(composer.larger(from_start(composer, index, size), 0), size)

    first = 0 if start is None else bound(start)
    length = composer.larger((size if end is None else bound(end)) - first, 0)
    return simplified(first), simplified((length + step - 1) // step)


@table("slice.Tensor")
def slice_axis(
    call: Call, x: Term, axis: int, start: Size | None, end: Size | None, step: Size
) -> Term:
    first, count = slice_range(call.composer, x.shape[axis], start, end, step)
    count = call.size(axis, count)
    if isinstance(step, int):
        return x.slice(axis, first, count, 1 if is_constant(count, 1) else step)
    return x.gather(call.composer.iota(count) * step + first, axis)


table("narrow_copy")(
    lambda call, x, axis, start, count: x.slice(
        axis, from_start(call.composer, start, x.shape[axis]), count
    )
)


@table("select.int")
def select(call: Call, x: Term, axis: int, index: Size) -> Term:
    return x.take(axis, from_start(call.composer, index, x.shape[axis]))


table("unbind.int unbind_copy.int")(
    lambda _, x, axis: [x.take(axis, i) for i in range(fixed(x.shape[axis], "the unbound size"))]
)


@table("split_with_sizes")
def split(call: Call, x: Term, sizes: Sequence[Size], axis: int) -> list[Term]:
    parts = []
    start: Size = 0
    for size in sizes:
        parts.append(x.slice(axis, start, size))
        start = simplified(start + size)
    total = x.shape[axis]
    call.composer.require(start == total, "the parts add up to {}, not {}", start, total)
    return parts


@table("slice_scatter")
def replace_slice(
    call: Call, x: Term, part: Term, axis: int, start: Size | None, end: Size | None, step: Size
) -> Term:
    size = x.shape[axis]
    first, count = slice_range(call.composer, size, start, end, step)
    given = part.shape[axis]
    call.composer.require(count == given, "a slice of {} elements is given {}", count, given)
    part = part.round_to(x.dtype)
    if is_constant(step, 1):
        after = first + given
        joined = concat([x.slice(axis, 0, first), part, x.slice(axis, after, size - after)], axis)
        return joined.reshape(x.shape)
    places = (call.composer.iota(given) * step + first).along(axis, x.rank)
    return x.onnx("ScatterElements", places.expand(part.shape), part, axis=axis)


@table("select_scatter")
def replace_one(call: Call, x: Term, part: Term, axis: int, index: Size) -> Term:
    first = from_start(call.composer, index, x.shape[axis])
    call.composer.require(first >= 0, "the index {} is out of range", index)
    row = part.unsqueeze(axis).expand(replaced(x.shape, axis, 1))
    return replace_slice(call, x, row, axis, first, first + 1, 1)


@table("cat")
def concatenate(call: Call, parts: Sequence[Term], axis: int) -> Term:
    # An empty vector may be joined to anything.
    return concat([x.cast(call.dtype) for x in parts if x.rank == call.example.dim()], axis)


@table("repeat")
def repeat(_: Call, x: Term, counts: Sequence[Size]) -> Term:
    return x.reshape([*[1] * (len(counts) - x.rank), *x.shape]).onnx("Tile", counts)


@table("flip")
def flip(_: Call, x: Term, axes: Sequence[int]) -> Term:
    for axis in axes if x.rank else ():
        x = x.slice(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@table("roll")
def roll(call: Call, x: Term, shifts: Sequence[Size], axes: Sequence[int]) -> Term:
    if not axes or not x.rank:
        return roll(call, x.flatten(), shifts, [0]).reshape(x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        size = x.shape[axis]
        moved = simplified(shift % size)
        parts = [x.slice(axis, size - moved, moved), x.slice(axis, 0, size - moved)]
        x = concat(parts, axis).reshape(x.shape)
    return x


def _by_axis(x: Term, amounts: Sequence[Size]) -> list[Size]:
    """PyTorch lists pairs from the last axis on, and ONNX all the starts and then all the ends."""
    pairs = [*amounts, *[0] * (2 * x.rank - len(amounts))]
    return [*pairs[-2::-2], *pairs[::-2]]


@table("constant_pad_nd")
def pad(call: Call, x: Term, amounts: Sequence[Size], value: Operand) -> Term:
    return x.onnx("Pad", _by_axis(x, amounts), call.composer.rounded(value, x.dtype))


def _pad_with_elements(mode: str, call: Call, x: Term, amounts: Sequence[Size]) -> Term:
    """PyTorch also repeats the elements that a negative amount removes."""
    added = [call.composer.larger(amount, 0) for amount in amounts]
    removed = [simplified(a - b) for a, b in zip(amounts, added, strict=True)]
    return pad(call, x.onnx("Pad", _by_axis(x, added), mode=mode), removed, 0)


for _name, _mode in {"reflection": "reflect", "replication": "edge"}.items():
    table(f"{_name}_pad1d {_name}_pad2d {_name}_pad3d")(
        functools.partial(_pad_with_elements, _mode)
    )


@table("_pad_circular")
def pad_around(_: Any, x: Term, amounts: Sequence[Size]) -> Term:
    return x.onnx("Pad", _by_axis(x, amounts), mode="wrap")
