"""Padding that ONNX's node tests leave out."""

import numpy as np
import pytest

import tilewright as tw
from onnx_models import assert_agree, floats, parse, reference_session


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


def test_padding_every_axis_by_run_time_amounts_still_compiles():
    """Each size is then a sum, and an address has hundreds of terms."""
    model = parse("""padded (float[1, 8, 9, 16, 3] x, int64[10] pads, float[10, 1, 3, 2, 2] w,
                             float[16, 33] v) => (y, z) {
        p = Pad(x, pads)
        t = Transpose<perm = [0, 1, 2, 4, 3]>(p)
        c = Conv<group = 10, dilations = [1, 1, 2], pads = [1, 1, 0, 1, 1, 1]>(t, w)
        y = MaxPool<kernel_shape = [3, 3, 3], strides = [3, 2, 3], pads = [1, 1, 1, 1, 1, 1]>(c)
        z = MatMul(t, v)
    }""")
    feeds = {
        "x": floats(1, 8, 9, 16, 3),
        "pads": np.array([1, 2, 0, 1, 0, 0, 0, 2, -1, 1]),
        "w": floats(10, 1, 3, 2, 2),
        "v": floats(16, 33),
    }
    assert_agree(tw.compile(model).run(feeds), reference_session(model).run(None, feeds))
