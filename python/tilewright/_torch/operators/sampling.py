"""Resizing, and reading an image between its pixels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from tilewright import te
from tilewright._core import Unsupported
from tilewright._torch.call import Call, Table
from tilewright._torch.formulas import real, whole
from tilewright._torch.terms import Size, Term, fixed, simplified, where

table = Table()

# It takes the spatial sizes, the factor that the model gave for each or None, and `align_corners`.
Resizer = Callable[[Call, Term, Sequence[Size], Sequence[float | None], bool], Term]


def _resize(x: Term, sizes: Sequence[Size], ratios: Sequence[tuple[Any, Any]], **how: Any) -> Term:
    """Each axis grows by a ratio of two sizes, or of a float and 1."""
    scales, divisors = zip((1, 1), (1, 1), *ratios, strict=True)
    shape = [*x.shape[:2], *sizes]
    return x.apply("resize", shape=shape, scales=scales, divisors=divisors, **how)


def _ratio(size: Size, length: Size) -> tuple[Size, Size]:
    multiple = simplified(length // size)
    is_whole = isinstance(multiple, int) and _is_same(multiple * size, length)
    return (multiple, 1) if is_whole else (length, size)


def _is_same(a: Size, b: Size) -> bool:
    difference = simplified(a - b)
    return isinstance(difference, int) and difference == 0


def _rounds_exactly(size: Size, length: Size, factor: float | None, offset: float) -> bool:
    """Whether PyTorch, which finds each source in float32, gets those of the exact ratio."""
    if isinstance(size, int) and isinstance(length, int):
        step = np.float32(1 / factor) if factor else np.float32(size) / np.float32(length)
        places = np.arange(length) + offset
        found = np.minimum(np.floor(places.astype(np.float32) * step), size - 1)
        return bool((found == places * size // length).all())
    multiple, divisor = _ratio(size, length)
    if not (isinstance(multiple, int) and _is_same(divisor, 1) and factor in (None, multiple)):
        return False
    return offset > 0 or float(np.float32(1 / multiple)) >= 1 / multiple


def _nearest(
    offset: float, call: Call, x: Term, sizes: Sequence[Size], factors: Sequence[Any], _: bool
) -> Term:
    axes = list(zip(x.shape[2:], sizes, factors, strict=True))
    if all(_rounds_exactly(*axis, offset) for axis in axes):
        return _resize(
            x,
            sizes,
            [_ratio(size, length) for size, length, _ in axes],
            coordinates="half_pixel" if offset else "asymmetric",
            rounding="round_prefer_ceil" if offset else "floor",
        )
    # PyTorch's kernel for small images ignores a factor where the size stays or doubles.
    is_small = len(sizes) == 2 and offset == 0 and sizes[0] + sizes[1] <= 128
    for axis, (size, length, factor) in enumerate(axes, 2):
        places = call.composer.iota(length).cast(torch.float32) + offset
        step = places.like(size) / length
        if factor:
            is_ignored = is_small & ((length == size) | (length == 2 * size))
            step = where(call.composer.term(is_ignored, torch.bool), step, 1 / factor)
        x = x.gather((places * step).cast(torch.int64).minimum(size - 1), axis)
    return x


def _interpolate(
    mode: str,
    antialias: bool,
    _: Call,
    x: Term,
    sizes: Sequence[Size],
    factors: Sequence[Any],
    align_corners: bool,
) -> Term:
    if not x.dtype.is_floating_point:
        raise Unsupported("PyTorch interpolates bytes in fixed point; convert them to floats")
    if antialias and align_corners:
        raise Unsupported("`antialias` is not supported together with `align_corners`")
    ratios: list[tuple[Any, Any]] = []
    for size, length, factor in zip(x.shape[2:], sizes, factors, strict=True):
        # Only plain cubic interpolation heeds a factor that leaves the size as it is.
        is_copy = size == length if antialias or mode == "linear" else False
        if factor is None or align_corners:
            ratios.append(_ratio(size, length))
        else:
            may_be_copy = is_copy if 1 < factor < 2 else False
            ratios.append((te.select(may_be_copy, te.cast(1, "float32"), factor), 1))
    return _resize(
        x,
        sizes,
        ratios,
        mode=mode,
        coordinates="align_corners" if align_corners else "half_pixel",
        antialias=int(antialias),
        exclude_outside=int(antialias),
        cubic_coefficient=-0.5 if antialias else -0.75,
    )


def _to_sizes(resize: Resizer, call: Call, x: Term, sizes: Sequence[Size], *rest: Any) -> Term:
    factors = [fixed(factor, "a scale factor") or None for factor in rest[-len(sizes) :]]
    return resize(call, x, sizes, factors, len(rest) > len(sizes) and rest[0])


def _to_sizes_or_by_factors(resize: Resizer, call: Call, x: Term, sizes: Any, *rest: Any) -> Term:
    *align_corners, factors = rest
    factors = [fixed(factor, "a scale factor") for factor in factors or [None] * len(sizes)]
    if sizes is None:
        sizes = [
            size * int(factor) if factor == int(factor) else whole(real(size) * factor)
            for size, factor in zip(x.shape[2:], factors, strict=True)
        ]
    return _to_sizes(resize, call, x, sizes, *align_corners, *factors)


_RESIZERS: dict[str, Resizer] = {
    **{f"upsample_nearest{rank}d": functools.partial(_nearest, 0) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": functools.partial(_nearest, 0.5) for rank in (1, 2, 3)},
    "upsample_linear1d": functools.partial(_interpolate, "linear", False),
    "upsample_bilinear2d": functools.partial(_interpolate, "linear", False),
    "upsample_trilinear3d": functools.partial(_interpolate, "linear", False),
    "upsample_bicubic2d": functools.partial(_interpolate, "cubic", False),
    "_upsample_bilinear2d_aa": functools.partial(_interpolate, "linear", True),
    "_upsample_bicubic2d_aa": functools.partial(_interpolate, "cubic", True),
}
for _name, _resizer in _RESIZERS.items():
    table(_name)(functools.partial(_to_sizes, _resizer))
    table(f"{_name}.vec")(functools.partial(_to_sizes_or_by_factors, _resizer))


@table("grid_sampler_2d grid_sampler_3d")
def grid_sample(_: Call, x: Term, grid: Term, mode: int, padding: int, align_corners: bool) -> Term:
    return x.onnx(
        "GridSample",
        grid,
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=align_corners,
    )
