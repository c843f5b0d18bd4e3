"""Arithmetic in types that ONNX's node tests leave out."""

import numpy as np

import tilewright as tw
from onnx_models import parse


def test_an_integer_gemm_truncates_only_its_sum():
    text = "g (int32[4, 4] a, int32[4] c) => (y) { y = Gemm<alpha = 0.25, beta = 0.5>(a, a, c) }"
    a, c = np.arange(-7, 9, dtype=np.int32).reshape(4, 4), np.int32([1, 3, -5, 7])
    (y,) = tw.compile(parse(text)).run({"a": a, "c": c})
    np.testing.assert_array_equal(y, (a @ a / 4 + c / 2).astype(np.int32), strict=True)


def test_the_mean_of_unsigned_integers_does_not_wrap():
    text = "g (uint32[2, 3] x) => (y) { y = ReduceMean<keepdims = 0>(x) }"
    x = np.full((2, 3), 4_000_000_000, np.uint32)
    (y,) = tw.compile(parse(text)).run({"x": x})
    assert y == 4_000_000_000
