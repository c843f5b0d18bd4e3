"""ONNX's Attention where masks leave a query no key, and over a static cache."""

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from onnx_models import (
    assert_agree,
    floats,
    make_model,
    parse,
    reference_session,
    with_symbolic_sizes,
)

INPUTS = ["q", "k", "v", "mask", "past_k", "past_v", "lengths"]
BUILDS = {
    "pinned": ("host", "speed", False),
    "open": ("host", "speed", True),
    "plain": ("host", "none", False),
    "opencl": ("opencl", "speed", False),
}


def attention(feeds, outputs=("y",), **attributes):
    names = [name if name in feeds else "" for name in INPUTS]
    while not names[-1]:
        names.pop()
    node = make_node("Attention", names, outputs, **attributes)
    return make_model([node], feeds, [name for name in outputs if name], opset=24)


def by_definition(q, k, v, mask=True, past_k=None, past_v=None, lengths=None, is_causal=0):
    """The result, the scores, the masked scores and the weights, in float64."""
    first = 0
    if past_k is not None:
        first, k, v = (
            past_k.shape[2],
            np.concatenate([past_k, k], 2),
            np.concatenate([past_v, v], 2),
        )
    k, v = (np.repeat(x.astype(float), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.astype(float) @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    bias = np.where(mask, 0, -np.inf) if np.asarray(mask).dtype == bool else mask
    keys = np.arange(k.shape[2])
    if lengths is not None:
        first = lengths.reshape(-1, 1, 1, 1) - q.shape[2]
        bias = np.where(keys < first + q.shape[2], bias, -np.inf)
    if is_causal:
        bias = np.where(keys <= np.arange(q.shape[2])[:, None] + first, bias, -np.inf)
    masked = np.where(bias == -np.inf, -np.inf, scores + bias)
    weights = np.zeros_like(masked)
    for row in np.ndindex(masked.shape[:3]):
        if masked[row].max() > -np.inf:
            powers = np.exp(masked[row] - masked[row].max())
            weights[row] = powers / powers.sum()
    return [x.astype(q.dtype) for x in (weights @ v, scores, masked, weights)]


def heads(queries=6, keys=6, **others):
    """Two query heads share each head of keys."""
    shapes = {"q": (2, 4, queries, 8), "k": (2, 2, keys, 8), "v": (2, 2, keys, 12)}
    return {name: floats(*shape) for name, shape in shapes.items()} | others


def mask_with_empty_rows(queries=6, keys=6):
    mask = np.random.random((2, 1, queries, keys)) < 0.6
    mask[0, 0, 1] = mask[1, 0, -1] = False
    return mask


def float_mask(dtype=np.float32):
    return np.where(mask_with_empty_rows(), floats(2, 1, 6, 6), -np.inf).astype(dtype)


def left_padding(queries, keys, padding):
    allowed = np.arange(keys) >= np.reshape(padding, (2, 1, 1, 1))
    return np.repeat(allowed, queries, 2)


def with_past():
    past = {"past_k": floats(2, 2, 3, 8), "past_v": floats(2, 2, 3, 12)}
    return heads(4, 4, mask=left_padding(4, 7, [0, 5]), **past)


def in_float16():
    return {name: x.astype(np.float16) for name, x in heads(mask=float_mask()).items()}


MASKINGS = {
    "boolean": (lambda: heads(mask=mask_with_empty_rows()), 0),
    "minus infinity": (lambda: heads(mask=float_mask()), 0),
    "left padding": (lambda: heads(19, 19, mask=left_padding(19, 19, [0, 7])), 1),
    "empty cache": (lambda: heads(2, 9, lengths=np.int64([4, 0])), 0),
    "more queries than keys": (lambda: heads(3, 9, lengths=np.int64([7, 2])), 1),
    "past": (with_past, 1),
    "float16": (in_float16, 0),
}


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("masking", MASKINGS)
def test_a_query_with_no_key_gives_zeros(masking, build):
    make_feeds, is_causal = MASKINGS[masking]
    target, optimize, is_open = BUILDS[build]
    feeds = make_feeds()
    outputs = ["y", "present_k", "present_v"] if "past_k" in feeds else ["y"]
    model = attention(feeds, outputs, is_causal=is_causal)
    compiled = tw.compile(
        with_symbolic_sizes(model) if is_open else model, target=target, optimize=optimize
    )
    y, expected = compiled.run(feeds)[0], by_definition(**feeds, is_causal=is_causal)[0]
    assert_agree([y], [expected], 1e-3 if y.dtype == np.float16 else 1e-5)
    is_empty = ~expected.any(-1)
    assert is_empty.any()
    assert not y[is_empty].any()
    if optimize == "speed":
        assert "attention" in [kernel.implementation for kernel in compiled.kernels]


@pytest.mark.parametrize(("mode", "shown"), [(0, 1), (1, 1), (2, 2), (3, 3)])
def test_each_stage_can_be_an_output_beside_the_zeros(mode, shown):
    feeds = heads(mask=mask_with_empty_rows())
    model = attention(feeds, ["y", "", "", "stage"], qk_matmul_output_mode=mode)
    expected = by_definition(**feeds)
    assert_agree(tw.compile(model).run(feeds), [expected[0], expected[shown]])


@pytest.mark.parametrize("precision", [1, 11])
def test_the_mask_and_not_the_scores_decides_that_a_row_is_empty(precision):
    feeds = heads(mask=float_mask())
    expected = by_definition(**feeds)[0]
    feeds["q"][0, :, 1], feeds["q"][1, :, -1] = np.nan, np.inf
    assert_agree(tw.compile(attention(feeds, softmax_precision=precision)).run(feeds), [expected])


def test_a_mask_of_the_least_finite_number_leaves_every_key():
    feeds = heads(mask=np.full((6, 6), np.finfo(np.float32).min))
    expected = np.repeat(feeds["v"].mean(2, keepdims=True), 2, 1).repeat(6, 2)
    assert_agree(tw.compile(attention(feeds)).run(feeds), [expected])


@pytest.mark.parametrize("queries", [1, 3])
def test_causal_queries_are_the_last_keys_of_a_static_cache(queries):
    feeds = heads(queries, 16, lengths=np.int64([5, 16]))
    model = attention(feeds, is_causal=1)
    outputs = tw.compile(model).run(feeds)
    assert_agree(outputs, by_definition(**feeds, is_causal=1)[:1])
    assert_agree(outputs, reference_session(model).run(None, feeds))


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_a_plain_softmax_of_minus_infinity_is_not_a_number(target):
    model = parse(
        """g (float[2, 6, 8] q, float[2, 8, 6] k, float[2, 6, 8] v, float[6, 6] mask)
        => (float[2, 6, 8] y, float[6, 6] alone) {
            s = MatMul(q, k)
            m = Add(s, mask)
            p = Softmax(m)
            y = MatMul(p, v)
            alone = Softmax(mask)
        }"""
    )
    compiled = tw.compile(model, target=target)
    feeds = {x.name: floats(*x.shape) for x in compiled.inputs}
    feeds["mask"][2] = -np.inf
    for output in compiled.run(feeds):
        assert (np.isnan(output) == (np.arange(6) == 2)[:, None]).all()
