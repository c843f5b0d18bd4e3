"""New tensors, and copies in another type. Devices and memory formats mean nothing here."""

from collections.abc import Sequence
from typing import Any

import torch

from tilewright._core import Unsupported
from tilewright._torch.call import Call, Table
from tilewright._torch.formulas import FUNCTIONS, dtype_of
from tilewright._torch.terms import Operand, Size, Term, is_constant

table = Table()

table("_to_copy")(lambda call, x, *_: x.round_to(call.dtype))
table("scalar_tensor")(lambda call, value, *_: call.composer.rounded(value, call.dtype))


@table("full")
def full(call: Call, shape: Sequence[Size], value: Operand, *_: Any) -> Term:
    return call.composer.full(shape, value, call.dtype)


@table("full_like fill.Scalar fill.Tensor copy")
def full_like(call: Call, x: Term, value: Operand, *_: Any) -> Term:
    return full(call, x.shape, value)


table("empty.memory_format empty_strided empty_permuted zeros _efficientzerotensor")(
    lambda call, shape, *_: full(call, shape, 0)
)
table("new_empty_strided")(lambda call, _x, shape, *_: full(call, shape, 0))
table("empty_like zeros_like")(lambda call, x, *_: full(call, x.shape, 0))


@table("arange.start_step")
def arange(call: Call, start: Any, end: Any, step: Any, *_: Any) -> Term:
    is_whole = torch.float64 not in map(dtype_of, (start, end, step))
    count = call.symbols.find(call.example.shape[0])
    if not isinstance(count, int):
        steps = FUNCTIONS["truediv"](FUNCTIONS["sub"](end, start), step)
        count = -((start - end) // step) if is_whole else FUNCTIONS["ceil"](steps)
        count = call.size(0, count)
    exact = torch.int64 if is_whole or not call.dtype.is_floating_point else torch.float64
    values = call.composer.iota(count).cast(exact)
    values = values if is_constant(step, 1) else values * step
    return (values if is_constant(start, 0) else values + start).round_to(call.dtype)


@table("view.dtype")
def reinterpret(call: Call, x: Term, dtype: torch.dtype) -> Term:
    if dtype.itemsize != x.dtype.itemsize:
        raise Unsupported("the two element types must have one size")
    return x.bitcast(dtype)
