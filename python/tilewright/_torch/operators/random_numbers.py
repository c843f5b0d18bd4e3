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


@table("randint.low")
def integers(call: Call, low: Size, high: Size, shape: Sequence[Size], *_: Any) -> Term:
    return (_fractions(call, shape) * (high - low)).cast(torch.int64) + low


table("randint")(lambda call, *arguments: integers(call, 0, *arguments))


@table("bernoulli.p bernoulli.Tensor")
def bernoulli(call: Call, x: Term, chance: Operand, _generator: Any = None) -> Term:
    return _fractions(call, x.shape) < call.composer.term(chance, torch.float64)


@table("native_dropout")
def dropout(call: Call, x: Term, chance: Any, training: bool | None) -> list[Term]:
    if training is False:
        return [x, call.composer.full(x.shape, True, torch.bool)]
    is_kept = bernoulli(call, x, 1 - chance)
    return [where(is_kept, x / (1 - chance), 0), is_kept]
