"""Reductions and running totals."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from tilewright._torch.call import Call, Table
from tilewright._torch.terms import Iteration, Number, Size, Term, product, where

table = Table()

Axes = Sequence[int] | int | None


def axes_of(x: Term, axes: Axes) -> list[int]:
    """No axes mean all of them."""
    listed = [axes] if isinstance(axes, int) else axes
    return [x.axis(axis) for axis in listed] if listed and x.rank else list(range(x.rank))


def reduced(kind: str, x: Term, axes: Axes, keep: bool) -> Term:
    listed = axes_of(x, axes)
    result = x.reduce(kind, listed)
    return result if keep else result.squeeze(*listed)


def _reduce(kind: str, call: Call, x: Term, axes: Axes = None, keep: bool = False, *_: Any) -> Term:
    return reduced(kind, x.round_to(call.dtype).numeric(), axes, keep)


def _reduce_all(kind: str, call: Call, x: Term, *_dtype: Any) -> Term:
    return _reduce(kind, call, x)


def _total(call: Call, x: Term, axes: Axes = None, keep: bool = False, *_dtype: Any) -> Term:
    # A sum of booleans that is itself a boolean must not wrap.
    return _reduce("max" if call.dtype == torch.bool else "sum", call, x, axes, keep)


def _test(kind: str, _: Call, x: Term, axes: Axes = None, keep: bool = False) -> Term:
    truth = x.cast(torch.bool)
    return truth if isinstance(axes, Sequence) and not axes else reduced(kind, truth, axes, keep)


def _position(kind: str, _: Call, x: Term, axis: int | None, keep: bool) -> Term:
    if axis is None or not x.rank:
        found = x.numeric().flatten().apply("arg_reduce", kind=kind, axis=0)
        return found.reshape([1] * x.rank if keep else [])
    found = x.numeric().apply("arg_reduce", kind=kind, axis=x.axis(axis))
    return found if keep else found.squeeze(axis)


def _extreme(kind: str, call: Call, x: Term, axis: int, keep: bool) -> list[Term]:
    return [reduced(kind, x, axis, keep), _position(kind, call, x, axis, keep)]


def _running_extreme(kind: str, call: Call, x: Term, axis: int) -> list[Term]:
    """A later element wins a tie, and a NaN beats any number."""
    rows = x.with_axis().numeric().move(axis, 0)

    def step(index: Size, carried: list[Term]) -> Iteration:
        row, (best, position) = rows.take(0, index), carried
        wins = row.not_equal(row) | (row >= best if kind == "max" else row <= best)
        chosen = [where(wins, row, best), where(wins, index, position)]
        return Iteration(chosen, chosen)

    first = [rows.take(0, 0), call.composer.full(rows.shape[1:], 0, torch.int64)]
    return [y.move(0, axis) for y in call.composer.loop(rows.shape[0], first, step)[2:]]


table("sum.dim_IntList")(_total)
table("sum")(lambda call, x, _dtype: _total(call, x))
table("mean.dim")(functools.partial(_reduce, "mean"))
table("prod.dim_int")(functools.partial(_reduce, "prod"))
table("any any.dim any.dims")(functools.partial(_test, "max"))
table("all all.dim all.dims")(functools.partial(_test, "min"))
for _kind in ("mean", "prod", "max", "min"):
    table(_kind)(functools.partial(_reduce_all, _kind))
for _kind in ("max", "min"):
    table(f"a{_kind}")(functools.partial(_reduce, _kind))
    table(f"arg{_kind}")(functools.partial(_position, _kind))
    table(f"{_kind}.dim")(functools.partial(_extreme, _kind))
    table(f"cum{_kind}")(functools.partial(_running_extreme, _kind))


def moments(x: Term, axes: Sequence[int]) -> tuple[Term, Term]:
    """The mean, and the mean of the squared distances from it. The axes stay."""
    mean = x.reduce("mean", axes)
    centered = x - mean
    return mean, (centered * centered).reduce("mean", axes)


@table("var_mean.correction")
def variance_and_mean(
    _: Call, x: Term, axes: Axes, correction: Number | None, keep: bool
) -> list[Term]:
    listed = axes_of(x, axes)
    mean, variance = moments(x, listed)
    count = x.composer.term(product(x.shape[axis] for axis in listed), torch.float64)
    freedom = (count - (1 if correction is None else correction)).maximum(0)
    variance = variance * (count / freedom).cast(x.dtype)
    return [y if keep else y.squeeze(*listed) for y in (variance, mean)]


table("var.correction")(lambda *arguments: variance_and_mean(*arguments)[0])
table("var.dim")(
    lambda call, x, axes, unbiased, keep: variance_and_mean(call, x, axes, int(unbiased), keep)[0]
)


def norm(x: Term, order: float, axes: Axes, keep: bool) -> Term:
    if order == 0:
        return reduced("sum", x.not_equal(0).cast(x.dtype), axes, keep)
    if order in (1, math.inf, -math.inf):
        return reduced("sum" if order == 1 else "max" if order > 0 else "min", abs(x), axes, keep)
    if order == 2:
        return reduced("sum", x * x, axes, keep).map("sqrt")
    return reduced("sum", abs(x).map("power", order), axes, keep).map("power", 1 / order)


@table("dist")
def distance(call: Call, a: Term, b: Term, order: float) -> Term:
    return norm(a.cast(call.dtype) - b.cast(call.dtype), order, None, False)


@table("_cdist_forward")
def distances(_: Call, a: Term, b: Term, order: float, _how: int | None) -> Term:
    return norm(a.unsqueeze(-2) - b.unsqueeze(-3), order, -1, False)


@table("_pdist_forward")
def pairwise_distances(call: Call, x: Term, order: float) -> Term:
    count = x.shape[0]
    rows = call.composer.iota(count)
    pairs = (rows.unsqueeze(1) < rows).flatten().apply("true_positions")
    pairs = pairs.slice(0, 0, count * (count - 1) // 2)
    return norm(x.gather(pairs / count, 0) - x.gather(pairs % count, 0), order, -1, False)


def _running_total(op: str, call: Call, x: Term, axis: int, _dtype: Any) -> Term:
    return x.round_to(call.dtype).with_axis().onnx(op, axis)


@table("logcumsumexp")
def running_log_sum(call: Call, x: Term, axis: int) -> Term:
    rows = x.with_axis().move(axis, 0)

    def step(index: Size, carried: list[Term]) -> Iteration:
        row = rows.take(0, index)
        high, low = carried[0].maximum(row), carried[0].minimum(row)
        total = where(abs(high).equal(math.inf), high, high + (low - high).map("exp").map("log1p"))
        return Iteration([total], [total])

    first = call.composer.full(rows.shape[1:], -math.inf, x.dtype)
    return call.composer.loop(rows.shape[0], [first], step)[1].move(0, axis)


table("cumsum")(functools.partial(_running_total, "CumSum"))
table("cumprod")(functools.partial(_running_total, "CumProd"))
