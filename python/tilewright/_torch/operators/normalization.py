"""Batch, instance, group, layer and RMS norms."""

from collections.abc import Sequence
from typing import Any

import torch

from tilewright._core import Unsupported
from tilewright._torch.call import Call, Table
from tilewright._torch.operators.reductions import moments
from tilewright._torch.terms import Number, Size, Term, fixed, is_half, product

table = Table()

_UPDATES = "it updates its running statistics in place; call the module's `eval()`"


def _epsilon(value: Number) -> float:
    return float(fixed(value, "`eps`"))


def _affine(x: Term, weight: Term | None, bias: Term | None) -> list[Term]:
    """A scale and a shift for each channel."""
    return [
        x.composer.full([x.shape[1]], neutral, x.dtype) if given is None else given
        for given, neutral in ((weight, 1), (bias, 0))
    ]


def _statistics(x: Term, axes: Sequence[int], eps: Number) -> list[Term]:
    """The mean and the reciprocal of the deviation, which only gradients usually read."""
    mean, variance = moments(x.cast(torch.float32) if is_half(x.dtype) else x, axes)
    return [mean, 1 / (variance + eps).map("sqrt")]


@table("_native_batch_norm_legit_no_training _batch_norm_no_update")
def batch_norm(
    _: Call,
    x: Term,
    weight: Term | None,
    bias: Term | None,
    mean: Term | None,
    variance: Term | None,
    _momentum: Number,
    eps: Number,
) -> list[Term]:
    affine = _affine(x, weight, bias)
    return [x.onnx("BatchNormalization", *affine, mean, variance, epsilon=_epsilon(eps))]


@table("_native_batch_norm_legit.no_stats")
def norm_by_batch(
    _: Call, x: Term, weight: Term | None, bias: Term | None, _training: bool, *how: Number
) -> list[Term]:
    axes = [0, *range(2, x.rank)]
    scale, shift = (y.cast(x.dtype).along(1, x.rank) for y in _affine(x, weight, bias))
    y = x.apply("normalize", axes=axes, epsilon=_epsilon(how[-1])) * scale + shift
    return [y, *(each.flatten() for each in _statistics(x, axes, how[-1]))]


@table("_native_batch_norm_legit_functional")
def batch_norm_with_updates(
    call: Call,
    x: Term,
    weight: Term | None,
    bias: Term | None,
    mean: Term,
    variance: Term,
    training: bool,
    momentum: Number,
    eps: Number,
) -> list[Term | None]:
    if not training:
        (y,) = batch_norm(call, x, weight, bias, mean, variance, momentum, eps)
        return [y, None, None, mean, variance]
    axes = [0, *range(2, x.rank)]
    own_mean, own_variance = (y.flatten() for y in moments(x.cast(mean.dtype), axes))
    count = call.composer.term(product(x.shape[axis] for axis in axes), torch.float64)
    unbiased = own_variance * (count / (count - 1)).cast(mean.dtype)
    return [
        *norm_by_batch(call, x, weight, bias, True, eps),
        mean + (own_mean - mean) * momentum,
        variance + (unbiased - variance) * momentum,
    ]


@table("_native_batch_norm_legit native_batch_norm")
def any_batch_norm(call: Call, x: Term, weight: Any, bias: Any, *rest: Any) -> list[Term]:
    mean, variance, training, momentum, eps = rest
    if not training:
        return batch_norm(call, x, weight, bias, mean, variance, momentum, eps)
    if mean is not None:
        raise Unsupported(_UPDATES)
    return norm_by_batch(call, x, weight, bias, True, eps)


@table("instance_norm")
def instance_norm(call: Call, x: Term, weight: Any, bias: Any, *rest: Any) -> Term:
    mean, variance, by_input, momentum, eps, _cudnn = rest
    if not by_input:
        return batch_norm(call, x, weight, bias, mean, variance, momentum, eps)[0]
    if mean is not None:
        raise Unsupported(_UPDATES)
    return x.onnx("InstanceNormalization", *_affine(x, weight, bias), epsilon=_epsilon(eps))


@table("group_norm")
def group_norm(
    _: Call,
    x: Term,
    groups: int,
    weight: Term | None,
    bias: Term | None,
    eps: Number,
    *_cudnn: bool,
) -> Term:
    affine = _affine(x, weight, bias)
    return x.onnx("GroupNormalization", *affine, num_groups=groups, epsilon=_epsilon(eps))


@table("native_group_norm")
def group_norm_with_statistics(
    call: Call, x: Term, weight: Any, bias: Any, *rest: Any
) -> list[Term]:
    batch, channels, pixels, groups, eps = rest
    grouped = x.reshape([batch, groups, channels // groups * pixels])
    statistics = [y.squeeze(2) for y in _statistics(grouped, [2], eps)]
    return [group_norm(call, x, groups, weight, bias, eps), *statistics]


@table("layer_norm")
def layer_norm(
    _: Call,
    x: Term,
    shape: Sequence[Size],
    weight: Term | None,
    bias: Term | None,
    eps: Number,
    *_cudnn: bool,
) -> Term:
    scale = x.like(1) if weight is None else weight
    return x.onnx("LayerNormalization", scale, bias, axis=-len(shape), epsilon=_epsilon(eps))


@table("native_layer_norm")
def layer_norm_with_statistics(
    call: Call, x: Term, shape: Sequence[Size], *rest: Any
) -> list[Term]:
    return [layer_norm(call, x, shape, *rest), *_statistics(x, range(-len(shape), 0), rest[-1])]


@table("rms_norm")
def rms_norm(
    _: Call, x: Term, shape: Sequence[Size], weight: Term | None, eps: Number | None
) -> Term:
    if eps is None:
        eps = torch.finfo(torch.float32 if is_half(x.dtype) else x.dtype).eps
    scale = x.like(1) if weight is None else weight
    return x.onnx("RMSNormalization", scale, axis=-len(shape), epsilon=_epsilon(eps))
