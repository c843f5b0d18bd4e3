"""Where the scales and zero points of a quantized product apply, against numpy."""

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from onnx_models import with_symbolic_sizes
from quantized_models import assemble


def run(op, feeds, is_open):
    model = assemble([make_node(op, list(feeds), ["y"])], feeds, ["y"], {})
    return tw.compile(with_symbolic_sizes(model) if is_open else model).run(feeds)[0]


def linear_operands(left, right, a_scale=(1,), b_scale=(1,), b_zero=(0,)):
    rng = np.random.default_rng(0)
    one, zero = np.ones((), np.float32), np.zeros((), np.uint8)
    return {
        "a": rng.integers(0, 4, left, np.uint8),
        "a_scale": np.array(a_scale, np.float32),
        "a_zero": zero,
        "b": rng.integers(0, 4, right, np.uint8),
        "b_scale": np.array(b_scale, np.float32),
        "b_zero": np.array(b_zero, np.uint8),
        "y_scale": one,
        "y_zero": zero,
    }


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    ("left", "right", "a_scale", "b_scale"),
    [
        ((3,), (3,), [2], [3]),
        ((3,), (3, 2), [2], [1, 3]),
        ((3,), (4, 3, 2), [2], [1, 3]),
        ((2, 3), (3,), [2], [3]),
        ((2, 3), (3,), [1, 2], [3]),
        ((2, 2, 3), (3,), [1, 2], [3]),
        ((2, 3), (3, 2), [1, 2], [3, 1]),
    ],
)
def test_scales_find_the_rows_and_columns_beside_a_vector(left, right, a_scale, b_scale, is_open):
    feeds = linear_operands(left, right, a_scale, b_scale)
    a = feeds["a"] * (np.array(a_scale)[:, None] if len(left) > 1 else a_scale)
    expected = np.asarray(a @ (feeds["b"] * b_scale), np.uint8)
    np.testing.assert_array_equal(run("QLinearMatMul", feeds, is_open), expected, strict=True)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("right", [(3,), (3, 1)])
@pytest.mark.parametrize("name", ["a_scale", "b_scale", "b_zero"])
def test_more_values_than_rows_or_columns_are_refused(name, right, is_open):
    with pytest.raises(tw.Error, match="size 3 cannot be broadcast to 1"):
        run("QLinearMatMul", linear_operands((1, 3), right, **{name: [1, 1, 1]}), is_open)
