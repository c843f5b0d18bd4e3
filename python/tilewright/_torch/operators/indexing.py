"""Gathers, scatters and masks."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from tilewright._torch.call import Call, Table
from tilewright._torch.operators.arithmetic import floor_quotient
from tilewright._torch.operators.sorting import count_below
from tilewright._torch.terms import Operand, Size, Term, is_constant, product, stack, where

table = Table()

_REDUCTIONS = {
    "sum": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


def _not_from_the_end(indices: Term, size: Size) -> Term:
    """Only `[]` lets a negative index count from the end. Elsewhere it is out of range."""
    wide = indices.cast(torch.int64)
    return where(wide < 0, wide - size, wide)


@table("embedding")
def embedding(_: Call, weights: Term, indices: Term, *_training: Any) -> Term:
    return weights.gather(_not_from_the_end(indices, weights.shape[0]), 0)


@table("index_select")
def index_select(_: Call, x: Term, axis: int, indices: Term) -> Term:
    x = x.with_axis()
    return x.gather(_not_from_the_end(indices.with_axis(), x.shape[axis]), axis)


@table("gather")
def gather(_: Call, x: Term, axis: int, indices: Term, _sparse: bool) -> Term:
    x = x.with_axis()
    return x.onnx(
        "GatherElements", _not_from_the_end(indices.with_axis(), x.shape[axis]), axis=axis
    )


@table("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(
    call: Call, x: Term, axis: int, indices: Term, source: Operand, reduction: str = "none"
) -> Term:
    if is_constant(product(indices.shape), 0):
        return x
    x = x.with_axis()
    indices = _not_from_the_end(indices.with_axis(), x.shape[axis])
    updates = call.composer.rounded(source, x.dtype)
    for i in range(updates.rank):
        updates = updates.slice(i, 0, indices.shape[i])
    reduction = _REDUCTIONS.get(reduction, reduction)
    updates = updates.expand(indices.shape)
    return x.onnx("ScatterElements", indices, updates, axis=axis, reduction=reduction)


table("scatter_add")(functools.partial(scatter, reduction="sum"))


def _extreme(dtype: torch.dtype, sign: int) -> float:
    if dtype.is_floating_point:
        return sign * math.inf
    if dtype == torch.bool:
        return sign > 0
    return int(torch.iinfo(dtype).max if sign > 0 else torch.iinfo(dtype).min)


@table("scatter_reduce.two")
def scatter_reduce(
    call: Call, x: Term, axis: int, indices: Term, source: Term, reduction: str, include_self: bool
) -> Term:
    if not include_self:
        neutral = {"prod": 1, "amax": _extreme(x.dtype, -1), "amin": _extreme(x.dtype, 1)}
        x = scatter(call, x, axis, indices, neutral.get(reduction, 0))
    result = scatter(call, x, axis, indices, source, reduction)
    if reduction != "mean":
        return result
    counts = call.composer.full(x.shape, int(include_self), torch.int64)
    counts = scatter(call, counts, axis, indices, 1, "sum").maximum(1).cast(x.dtype)
    return result / counts if x.dtype.is_floating_point else floor_quotient(result, counts)


@table("index_reduce")
def index_reduce(call: Call, x: Term, axis: int, indices: Term, source: Term, *how: Any) -> Term:
    source = source.with_axis()
    places = indices.with_axis().along(axis, source.rank).expand(source.shape)
    return scatter_reduce(call, x, axis, places, source, *how)


@table("nonzero")
def nonzero(_: Call, x: Term) -> Term:
    return x.onnx("NonZero").permute([1, 0])


@table("nonzero_static")
def first_nonzeros(call: Call, x: Term, count: Size, filler: int) -> Term:
    found = nonzero(call, x)
    padded = found.onnx("Pad", [0, 0, count - found.shape[0], 0], found.like(filler))
    return padded.reshape([count, x.rank])


def _is_mask(index: Term) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _index_tensors(call: Call, x: Term, indices: Sequence[Term | None]) -> dict[int, Term]:
    """By the axis that each indexes. A mask gives one for each of its axes."""
    found = {}
    axis = 0
    for index in indices:
        if index is not None and _is_mask(index):
            coordinates = index.onnx("NonZero")
            for i, size in enumerate(index.shape):
                message = "a mask of size {} indexes an axis of size {}"
                call.composer.require(size == x.shape[axis + i], message, size, x.shape[axis + i])
                found[axis + i] = coordinates.take(0, i)
        elif index is not None:
            found[axis] = index.cast(torch.int64)
        axis += index.rank if index is not None and _is_mask(index) else 1
    return found


def _as_coordinates(
    call: Call, x: Term, by_axis: dict[int, Term]
) -> tuple[list[int], Term, list[int]]:
    """An order with the indexed axes first, their coordinates, and the order of the result."""
    shape = call.composer.broadcast(*(index.shape for index in by_axis.values()))
    coordinates = stack([index.expand(shape) for index in by_axis.values()], -1)
    rest = [axis for axis in range(x.rank) if axis not in by_axis]
    # Indices that are neighbours stay in their place, and others go to the front.
    place = min(by_axis) if max(by_axis) - min(by_axis) < len(by_axis) else 0
    others = list(range(len(shape), len(shape) + len(rest)))
    return [*by_axis, *rest], coordinates, [*others[:place], *range(len(shape)), *others[place:]]


@table("index.Tensor _unsafe_index.Tensor")
def index(call: Call, x: Term, indices: Sequence[Term | None]) -> Term:
    by_axis = _index_tensors(call, x, indices)
    if len(by_axis) == 1:
        ((axis, only),) = by_axis.items()
        return x.gather(only, axis)
    order, coordinates, result_order = _as_coordinates(call, x, by_axis)
    return x.permute(order).onnx("GatherND", coordinates).permute(result_order)


@table("index_put _unsafe_index_put")
def index_put(
    call: Call, x: Term, indices: Sequence[Term | None], values: Term, accumulate: bool
) -> Term:
    values = values.round_to(x.dtype)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    axis, first = given[0]
    if (
        len(given) == 1
        and _is_mask(first)
        and is_constant(product(values.shape), 1)
        and not accumulate
    ):
        mask = first.cast(torch.bool).reshape(x.shape[axis : axis + first.rank])
        mask = mask.reshape([*mask.shape, *[1] * (x.rank - axis - mask.rank)])
        return where(mask, values.reshape([]), x)
    by_axis = _index_tensors(call, x, indices)
    order, coordinates, result_order = _as_coordinates(call, x, by_axis)
    source = x.permute(order)
    shape = [*coordinates.shape[:-1], *source.shape[len(by_axis) :]]
    updates = values.expand([shape[i] for i in result_order]).unpermute(result_order)
    reduction = "add" if accumulate else "none"
    return source.onnx("ScatterND", coordinates, updates, reduction=reduction).unpermute(order)


@table("put")
def put(call: Call, x: Term, positions: Term, values: Term, accumulate: bool) -> Term:
    changed = index_put(call, x.flatten(), [positions.flatten()], values.flatten(), accumulate)
    return changed.reshape(x.shape)


@table("bincount")
def count_values(call: Call, x: Term, weights: Term | None, least: Size) -> Term:
    x = x.cast(torch.int64)
    length = (x.reduce("max", [0]).maximum(-1) + 1).maximum(least)
    totals = call.composer.full(call.composer.core.read_count(length.handle), 0, call.dtype)
    return scatter(call, totals, 0, x, 1 if weights is None else weights, "sum")


@table("masked_select")
def masked_select(call: Call, x: Term, mask: Term) -> Term:
    shape = call.composer.broadcast(x.shape, mask.shape)
    return x.expand(shape).onnx("Compress", mask.cast(torch.bool).expand(shape))


@table("masked_scatter")
def masked_scatter(call: Call, x: Term, mask: Term, source: Term) -> Term:
    shape = call.composer.broadcast(x.shape, mask.shape)
    mask = mask.cast(torch.bool).expand(shape).flatten()
    # One more element comes first, for the places that the mask leaves alone.
    places = mask.cast(torch.int64).onnx("CumSum", 0)
    taken = source.flatten().onnx("Pad", [1, 0]).gather(places, 0)
    return where(mask, taken, x.expand(shape).flatten()).reshape(shape)


@table("repeat_interleave.Tensor")
def repeat_indices(call: Call, counts: Term, _total: Size | None) -> Term:
    counts = counts.cast(torch.int64)
    if not is_constant(counts.shape[0], 0):
        least: Any = counts.reduce("min", [0]).read()
        call.composer.require(least >= 0, "a count of repeats is {}", least)
    (total,) = call.composer.core.read_count(counts.reduce("sum", [0]).handle)
    return count_below(counts.onnx("CumSum", 0), call.composer.iota(call.size(0, total)), True)


@table("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    call: Call,
    weights: Term,
    indices: Term,
    offsets: Term,
    _by_frequency: bool,
    mode: int,
    _sparse: bool,
    factors: Term | None,
    has_end: bool,
    padding: int,
) -> list[Term]:
    composer = call.composer
    bags = offsets.shape[0] - int(has_end)
    rows = embedding(call, weights, indices)
    rows = rows if factors is None else rows * factors.unsqueeze(1)
    starts = offsets.cast(torch.int64)
    owners = count_below(starts, composer.iota(indices.shape[0]), True) - 1
    # One more bag takes the padding.
    owners = where(indices.equal(padding), bags, owners).unsqueeze(1)

    def collect(items: Term, start: float, reduction: str) -> Term:
        totals = composer.full([bags + 1, items.shape[1]], start, items.dtype)
        return totals.onnx("ScatterND", owners, items, reduction=reduction).slice(0, 0, bags)

    if mode == 0:
        return [collect(rows, 0, "add")]
    counts = collect(composer.full(owners.shape, 1, torch.int64), 0, "add")
    if mode == 1:
        return [collect(rows, 0, "add") / counts.maximum(1).cast(rows.dtype)]
    return [where(counts > 0, collect(rows, -math.inf, "max"), 0)]
