"""The one operator that `nn.TransformerEncoderLayer` becomes when it needs no gradients."""

import math
from typing import Any

import torch

from tilewright._torch.call import Call, Table
from tilewright._torch.operators.matrices import linear
from tilewright._torch.operators.normalization import layer_norm
from tilewright._torch.terms import Term, where

table = Table()

_PADDING_MASK = 1  # It is [batch, keys]. The other kinds broadcast to the scores.


@table("_transformer_encoder_layer_fwd")
def encoder_layer(call: Call, x: Term, width: int, heads: int, *rest: Any) -> Term:
    projection, merge, (gelu, norm_first, eps) = rest[0:2], rest[2:4], rest[4:7]
    norms, widen, narrow = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15]
    mask, mask_kind = rest[15:]
    batch, length, depth = *x.shape[:2], width // heads

    def attend(y: Term) -> Term:
        parts = linear(call, y, *projection).reshape([batch, length, 3, heads, depth])
        query, key, value = (parts.take(2, i).move(2, 1) for i in range(3))
        scores = (query @ key.move(3, 2)) * depth**-0.5
        if mask is not None:
            # Even a mask of floats only says which keys are hidden.
            hidden = mask.cast(torch.bool)
            if mask_kind == _PADDING_MASK:
                hidden = hidden.reshape([batch, 1, 1, length])
            scores = where(hidden, -math.inf, scores)
        mixed = scores.onnx("Softmax", axis=3) @ value
        return linear(call, mixed.move(1, 2).reshape(y.shape), *merge)

    def feed_forward(y: Term) -> Term:
        y = linear(call, y, *widen)
        return linear(call, y.onnx("Gelu") if gelu else y.map("relu"), *narrow)

    for block, (scale, shift) in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(layer_norm(call, x, [width], scale, shift, eps))
        else:
            x = layer_norm(call, x + block(x), [width], scale, shift, eps)
    return x
