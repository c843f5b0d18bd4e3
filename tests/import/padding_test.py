"""Padding that is wider than its axis, which ONNX's node tests leave out."""

import numpy as np
import pytest

import tilewright as tw
from onnx_models import parse


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize(("declared", "size"), [(1, 1), (2, 2), ("n", 1), ("n", 3)])
def test_a_short_axis_is_padded_from_its_own_elements(mode, declared, size):
    text = f"""g (float[3, {declared}] x) => (y) {{
        pads = Constant<value_ints = [0, 4, 0, 5]>()
        y = Pad<mode = "{mode}">(x, pads)
    }}"""
    x = np.arange(1, 3 * size + 1, dtype=np.float32).reshape(3, size)
    (y,) = tw.compile(parse(text)).run({"x": x})
    np.testing.assert_array_equal(y, np.pad(x, [(0, 0), (4, 5)], mode), strict=True)
