"""Convolutions and poolings."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from tilewright._torch.call import Call, Table
from tilewright._torch.terms import Size, Term, is_constant, product, where

table = Table()


def _for_each(values: Sequence[Any] | int, rank: int) -> list[Any]:
    """One number serves every spatial axis."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * rank if len(listed) == 1 else listed


@table("convolution")
def convolution(
    call: Call,
    x: Term,
    weights: Term,
    bias: Term | None,
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Term:
    rank = x.rank - 2
    return x.cast(call.dtype).onnx(
        "ConvTranspose" if transposed else "Conv",
        weights.cast(call.dtype),
        None if bias is None else bias.cast(call.dtype),
        strides=_for_each(strides, rank),
        pads=_for_each(padding, rank) * 2,
        dilations=_for_each(dilations, rank),
        output_padding=_for_each(output_padding, rank) if transposed else None,
        group=groups,
    )


@table("col2im")
def columns_to_image(_: Call, x: Term, *geometry: Sequence[int]) -> Term:
    size, kernel, dilations, padding, strides = (_for_each(values, 2) for values in geometry)
    batched = x.unsqueeze(0) if x.rank == 2 else x
    y = batched.onnx("Col2Im", size, kernel, dilations=dilations, pads=padding * 2, strides=strides)
    return y.squeeze(0) if x.rank == 2 else y


def _geometry(
    x: Term, rank: int, kernel: Any, strides: Any, padding: Any, dilations: Any, ceil_mode: bool
) -> dict[str, Any]:
    def every_axis(values: Any, neutral: int) -> list[Any]:
        return [neutral] * (x.rank - rank) + _for_each(values, rank)

    return {
        "window": every_axis(kernel, 1),
        "strides": every_axis(strides or kernel, 1),
        "dilations": every_axis(dilations, 1),
        "pads_before": every_axis(padding, 0),
        "pads_after": every_axis(padding, 0),
        "ceil_mode": int(ceil_mode),
    }


def _max_pool(rank: int, _: Call, x: Term, *how: Any) -> Term:
    return x.apply("pool", kind="max", **_geometry(x, rank, *how))


def _max_pool_with_indices(rank: int, call: Call, x: Term, *how: Any) -> list[Term]:
    maxima = _max_pool(rank, call, x, *how)
    if not call.wants(1):
        return [maxima]
    positions = x.apply("pool_positions", maxima, **_geometry(x, rank, *how))
    return [maxima, positions % product(x.shape[-rank:])]


def _average_pool(
    rank: int,
    _: Call,
    x: Term,
    kernel: Any,
    strides: Any,
    padding: Any,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None = None,
) -> Term:
    geometry = _geometry(x, rank, kernel, strides, padding, 1, ceil_mode)
    if divisor is not None:
        return x.apply("pool", kind="sum", **geometry) / divisor
    real = x if x.dtype.is_floating_point else x.cast(torch.float64)
    return real.apply("pool", kind="average", count_padding=int(count_padding), **geometry)


def _adaptive_windows(call: Call, size: Size, count: Size) -> tuple[Term, Term]:
    """The positions [count, taps] in each window, and which of them only repeat its last one."""
    steps = call.composer.iota(count).unsqueeze(1) * size
    last = (steps + (size - 1)) / count
    positions = steps / count + call.composer.iota((size + 2 * count - 2) // count)
    return positions.minimum(last), positions > last


def _even_windows(x: Term, counts: Sequence[Size]) -> list[int] | None:
    """Their sizes, if they are fixed and divide the input."""
    pairs = list(zip(x.shape[-len(counts) :], counts, strict=True))
    window = [a // b for a, b in pairs if isinstance(a, int) and isinstance(b, int) and a % b == 0]
    return window if len(window) == len(counts) else None


def _adaptive_average(rank: int, call: Call, x: Term, given: Sequence[Size]) -> Term:
    counts = _for_each(given, rank)
    if all(is_constant(count, 1) for count in counts):
        return x.reduce("mean", range(-rank, 0))
    if window := _even_windows(x, counts):
        return _average_pool(rank, call, x, window, window, 0, False, False)
    for axis, count in enumerate(counts, x.rank - rank):
        positions, is_repeat = _adaptive_windows(call, x.shape[axis], count)
        is_repeat = is_repeat.reshape([*is_repeat.shape, *[1] * (x.rank - axis - 1)])
        total = where(is_repeat, 0, x.gather(positions, axis)).reduce("sum", [axis + 1])
        x = (total / (~is_repeat).cast(torch.int64).reduce("sum", [1]).cast(x.dtype)).squeeze(
            axis + 1
        )
    return x


def _adaptive_max(rank: int, call: Call, x: Term, given: Sequence[Size]) -> list[Term]:
    counts = _for_each(given, rank)
    if window := _even_windows(x, counts):
        return _max_pool_with_indices(rank, call, x, window, window, 0, 1, False)
    # From the last axis back, so that a tie goes to the first element in row-major order.
    image = x.shape[-rank:]
    indices = call.composer.iota(product(image)).reshape(image).expand(x.shape)
    for axis, count in reversed(list(enumerate(counts, x.rank - rank))):
        positions, _ = _adaptive_windows(call, x.shape[axis], count)
        windows = x.gather(positions, axis)
        best = windows.apply("arg_reduce", kind="max", axis=axis + 1)
        indices = indices.gather(positions, axis).onnx("GatherElements", best, axis=axis + 1)
        x, indices = windows.reduce("max", [axis + 1]).squeeze(axis + 1), indices.squeeze(axis + 1)
    return [x, indices]


for _rank in (1, 2, 3):
    for _names, _converter in {
        "max_pool{0}d": _max_pool,
        "max_pool{0}d_with_indices": _max_pool_with_indices,
        "avg_pool{0}d": _average_pool,
        "adaptive_avg_pool{0}d _adaptive_avg_pool{0}d": _adaptive_average,
        "adaptive_max_pool{0}d": _adaptive_max,
    }.items():
        table(_names.format(_rank))(functools.partial(_converter, _rank))
