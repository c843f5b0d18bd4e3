"""Random numbers. They have PyTorch's distributions, but not its generator's values."""

from collections.abc import Sequence
from typing import Any

import torch

from tilewright._core import Unsupported
from tilewright._torch.call import Call, Table
from tilewright._torch.terms import Number, Operand, Size, Term, where

table = Table()


def _draw(kind: str, call: Call, shape: Sequence[Size], dtype: torch.dtype) -> Term:
    if call.node.kwargs.get("generator") is not None:
        raise Unsupported("a compiled model cannot use a `torch.Generator`")
    return call.composer.full(shape, 0, dtype).onnx(f"Random{kind}Like")


def _fractions(call: Call, shape: Sequence[Size]) -> Term:
    return _draw("Uniform", call, shape, torch.float64)


table("rand")(lambda call, shape, *_: _draw("Uniform", call, shape, call.dtype))
table("randn")(lambda call, shape, *_: _draw("Normal", call, shape, call.dtype))
table("rand_like")(lambda call, x, *_: _draw("Uniform", call, x.shape, call.dtype))
table("randn_like")(lambda call, x, *_: _draw("Normal", call, x.shape, call.dtype))
table("randperm")(lambda call, count, *_: _fractions(call, [count]).apply("argsort", axis=0))


@table("uniform")
def uniform(call: Call, x: Term, low: Number, high: Number, _generator: Any) -> Term:
    return _draw("Uniform", call, x.shape, x.dtype) * (high - low) + low


@table("normal_functional")
def normal(call: Call, x: Term, mean: Number, deviation: Number, _generator: Any) -> Term:
    return _draw("Normal", call, x.shape, x.dtype) * deviation + mean


@table("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor")
def normal_around(call: Call, mean: Operand, deviation: Operand, _generator: Any) -> Term:
    center, spread = call.promoted(mean, deviation)
    shape = call.composer.broadcast(center.shape, spread.shape)
    return _draw("Normal", call, shape, call.dtype) * spread + center


@table("exponential")
def exponential(call: Call, x: Term, rate: Number, _generator: Any = None) -> Term:
    return -(-_fractions(call, x.shape)).map("log1p") / rate


@table("multinomial")
def multinomial(call: Call, weights: Term, count: Size, replaces: bool, _generator: Any) -> Term:
    """Each class waits for a random time, at the rate of its weight, and the first ones win."""
    rates = weights.cast(torch.float64)
    if replaces:
        rates = rates.unsqueeze(-2).expand([*weights.shape[:-1], count, weights.shape[-1]])
    times = exponential(call, rates, 1) / rates
    if replaces:
        return times.apply("arg_reduce", kind="min", axis=times.rank - 1).squeeze(-1)
    return call.composer.onnx("TopK", [times, count], 2, largest=0)[1]


@table("randint.low")
def integers(call: Call, low: Size, high: Size, shape: Sequence[Size], *_: Any) -> Term:
    return (_fractions(call, shape) * (high - low)).cast(torch.int64) + low


table("randint")(lambda call, *arguments: integers(call, 0, *arguments))
table("randint_like")(lambda call, x, high, *_: integers(call, 0, high, x.shape))
table("randint_like.low_dtype")(lambda call, x, low, high, *_: integers(call, low, high, x.shape))


@table("bernoulli.p bernoulli.Tensor")
def bernoulli(call: Call, x: Term, chance: Operand, _generator: Any = None) -> Term:
    return _fractions(call, x.shape) < call.composer.term(chance, torch.float64)


@table("native_dropout")
def dropout(call: Call, x: Term, chance: Any, training: bool | None) -> list[Term]:
    if training is False:
        return [x, call.composer.full(x.shape, True, torch.bool)]
    is_kept = bernoulli(call, x, 1 - chance)
    return [where(is_kept, x / (1 - chance), 0), is_kept]
