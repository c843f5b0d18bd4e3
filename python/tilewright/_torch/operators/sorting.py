"""Operators that rank elements. Equal ones keep their order."""

import functools
from typing import Any

import torch

from tilewright._torch.call import Call, Table
from tilewright._torch.operators.arithmetic import common_type
from tilewright._torch.terms import Iteration, Operand, Size, Term, is_constant, where

table = Table()


@table("topk")
def top(call: Call, x: Term, count: Size, axis: int, largest: bool, *_sorted: bool) -> list[Term]:
    return call.composer.onnx(
        "TopK", [x.with_axis().numeric(), count], 2, axis=axis, largest=largest
    )


@table("sort")
def sort(call: Call, x: Term, axis: int, descending: bool) -> list[Term]:
    return top(call, x, x.with_axis().shape[axis], axis, descending)


table("sort.stable")(lambda call, x, _stable, *how: sort(call, x, *how))


@table("kthvalue")
def kth_smallest(call: Call, x: Term, k: Size, axis: int, keep: bool) -> list[Term]:
    found = [y.slice(axis, k - 1, 1) for y in top(call, x, k, axis, False)]
    return found if keep else [y.squeeze(axis) for y in found]


def _median(skips_nan: bool, call: Call, x: Term, axis: int, keep: bool) -> list[Term]:
    """The lower of the two in the middle, or else the first NaN."""
    x = x.with_axis()
    numbers = x.equal(x).cast(torch.int64).reduce("sum", [axis])
    middle = (numbers - 1).maximum(0) / 2
    place = middle if skips_nan else where(numbers < x.shape[axis], numbers, middle)
    found = [y.onnx("GatherElements", place, axis=axis) for y in sort(call, x, axis, False)]
    return found if keep else [y.squeeze(axis) for y in found]


def _median_of_all(skips_nan: bool, call: Call, x: Term) -> Term:
    return _median(skips_nan, call, x.flatten(), 0, False)[0]


for _name in ("median", "nanmedian"):
    table(f"{_name}.dim")(functools.partial(_median, _name == "nanmedian"))
    table(_name)(functools.partial(_median_of_all, _name == "nanmedian"))


def count_below(rows: Term, values: Term, or_equal: bool) -> Term:
    """A binary search for each value, in one sorted vector or in the row that it goes with."""
    size = rows.shape[-1]
    count = rows.composer.full(values.shape, 0, torch.int64)
    if is_constant(size, 0):
        return count
    bits = size.bit_length() if isinstance(size, int) else 40

    def halve(bit: Size, carried: list[Term]) -> Iteration:
        trial = carried[0] + (1 << (bits - 1 - bit))
        place = trial.minimum(size) - 1
        found = (
            rows.gather(place, 0) if rows.rank == 1 else rows.onnx("GatherElements", place, axis=-1)
        )
        # Negating the opposite test puts a NaN after every number.
        is_below = ~(found > values if or_equal else found >= values)
        return Iteration([where(is_below & (trial <= size), trial, carried[0])])

    return rows.composer.loop(bits, [count], halve)[0]


@table("searchsorted.Tensor searchsorted.Scalar")
def search(
    call: Call,
    rows: Term,
    values: Operand,
    _narrow: bool,
    right: bool,
    side: str | None = None,
    order: Term | None = None,
) -> Term:
    dtype = common_type(rows, values)
    rows = rows if order is None else rows.onnx("GatherElements", order, axis=-1)
    sought = call.composer.rounded(values, dtype)
    return count_below(rows.round_to(dtype), sought, right or side == "right")


table("bucketize.Tensor bucketize.Scalar")(
    lambda call, values, rows, *how: search(call, rows, values, *how)
)


@table("_unique2 unique_dim")
def unique(call: Call, x: Term, *how: Any) -> list[Term | None]:
    *axis, _sorted, has_inverse, has_counts = how
    attrs = {"axis": axis[0]} if axis else {}
    values, _, inverse, counts = call.composer.onnx("Unique", [x.numeric()], 4, **attrs)
    inverse = inverse if axis else inverse.reshape(x.shape)
    return [values, inverse if has_inverse else None, counts if has_counts else None]
