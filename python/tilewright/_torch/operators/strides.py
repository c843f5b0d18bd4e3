"""Views that read memory in steps. `as_strided` goes by the strides that PyTorch has traced."""

from collections.abc import Sequence
from typing import Any

import torch

from tilewright._core import Unsupported
from tilewright._torch import private
from tilewright._torch.call import Call, Table
from tilewright._torch.terms import Size, Term, is_constant, product

table = Table()


def _steps(example: torch.Tensor) -> list[tuple[Any, Any]]:
    """The size and the stride of each axis that is longer than 1, as sympy has them."""
    axes = zip(example.shape, example.stride(), strict=True)
    pairs = [(private.expression(size), private.expression(stride)) for size, stride in axes]
    return [pair for pair in pairs if pair[0] != 1]


def _memory_order(call: Call, example: torch.Tensor) -> list[int] | None:
    """The axes from the outermost in, if the tensor has neither gaps nor repeats."""
    sizes = [call.symbols.value(size) for size in example.shape]
    strides = [call.symbols.value(stride) for stride in example.stride()]
    order = [axis for axis, size in enumerate(sizes) if is_constant(size, 1)]
    while len(order) < len(sizes):
        step = product(sizes[axis] for axis in order)
        rest = [axis for axis in range(len(sizes)) if axis not in order]
        found = [axis for axis in rest if call.composer.proves(strides[axis] == step)]
        if not found:
            return None
        order.append(found[0])
    return order[::-1]


def _locate(
    call: Call, node: Any, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> tuple[list[int], Term] | None:
    """The memory order of a node's tensor, and the view's positions in it if it holds them all."""
    composer, example = call.composer, node.meta["val"]
    if (order := _memory_order(call, example)) is None:
        return None
    if offset is None:
        offset = call.symbols.value(call.node.args[0].meta["val"].storage_offset())
    first = last = offset - call.symbols.value(example.storage_offset())
    positions = composer.term(first, torch.int64)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        positions = positions + (composer.iota(size) * stride).along(axis, len(shape))
        last = last + (size - 1) * stride
    if not composer.proves(first >= 0) or composer.proves(last >= product(call.values[node].shape)):
        return None
    return order, positions


@table("as_strided")
def as_strided(
    call: Call, x: Term, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> Term:
    node = call.node.args[0]
    source = node.meta["val"]
    is_in_place = offset is None or call.composer.proves(
        offset == call.symbols.value(source.storage_offset())
    )
    if is_in_place and _steps(source) == _steps(call.example):
        return x.reshape(shape)
    # A view may reach beyond its operand, into the tensor that this is a view of.
    while isinstance(call.values.get(node), Term):
        if found := _locate(call, node, shape, strides, offset):
            return call.values[node].permute(found[0]).flatten().gather(found[1], 0)  # type: ignore[no-any-return]
        if not (private.is_overload(node.target) and node.target.is_view):
            break
        node = node.args[0]
    raise Unsupported("it reads memory that is no part of a dense tensor")


@table("as_strided_scatter")
def replace_strided(
    call: Call,
    x: Term,
    part: Term,
    shape: Sequence[Size],
    strides: Sequence[Size],
    offset: Size | None,
) -> Term:
    if not (found := _locate(call, call.node.args[0], shape, strides, offset)):
        raise Unsupported("it writes memory that is no part of a dense tensor")
    order, positions = found
    memory = x.permute(order)
    changed = memory.flatten().onnx("ScatterElements", positions.flatten(), part.flatten())
    return changed.reshape(memory.shape).unpermute(order)


@table("unfold")
def unfold(call: Call, x: Term, axis: int, size: Size, step: Size) -> Term:
    if not x.rank:
        return x.reshape([1])
    axis = x.axis(axis)
    starts = call.composer.iota((x.shape[axis] - size) // step + 1) * step
    return x.gather(starts.unsqueeze(1) + call.composer.iota(size), axis).move(axis + 1, -1)


def _diagonal(call: Call, x: Term, offset: int, *axes: int) -> tuple[list[int], Term, Term]:
    """An order that puts two axes last, `x` with those as one, and the diagonal's positions."""
    last = [x.axis(axis) for axis in axes]
    order = [axis for axis in range(x.rank) if axis not in last] + last
    *others, rows, columns = (x.shape[axis] for axis in order)
    top, left = max(-offset, 0), max(offset, 0)
    count = call.composer.larger(call.composer.smaller(rows - top, columns - left), 0)
    positions = call.composer.iota(count) * (columns + 1) + (top * columns + left)
    return order, x.permute(order).reshape([*others, rows * columns]), positions


@table("diagonal")
def diagonal(call: Call, x: Term, offset: int, first: int, second: int) -> Term:
    _, flat, positions = _diagonal(call, x, offset, first, second)
    return flat.gather(positions, -1)


@table("diagonal_scatter")
def replace_diagonal(call: Call, x: Term, part: Term, offset: int, first: int, second: int) -> Term:
    order, flat, positions = _diagonal(call, x, offset, first, second)
    changed = flat.onnx(
        "ScatterElements", positions.expand(part.shape), part.round_to(x.dtype), axis=-1
    )
    return changed.reshape([x.shape[axis] for axis in order]).unpermute(order)
