"""Integer weights stay bytes, whatever their zero points."""

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from encoded_weights import weight_bytes
from quantized_models import assemble, convolve, random_bytes, random_product
from targets import RUNNABLE_TARGETS

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 120))]
)
def test_random_products_are_exact_and_take_a_byte_for_each_weight(seed):
    source, feeds, expected = random_product(seed, off_centre=True)
    target = RUNNABLE_TARGETS[seed % len(RUNNABLE_TARGETS)]
    for optimize in ("speed", "size"):
        model = tw.compile(source, target=target, optimize=optimize)
        np.testing.assert_array_equal(model.run(feeds)[0], expected, strict=True)
    if "w" not in feeds:
        (w,) = (each for each in source.graph.initializer if each.name == "w")
        assert weight_bytes(model) < 1.2 * len(w.raw_data)


def test_each_row_may_have_a_zero_point_too():
    rng = np.random.default_rng(0)
    feeds = {"x": random_bytes(rng, np.uint8, (3, 5, 90)), "rows": random_bytes(rng, np.uint8, 5)}
    w, columns = random_bytes(rng, np.uint8, (90, 100)), random_bytes(rng, np.uint8, 100)
    node = make_node("MatMulInteger", ["x", "w", "rows", "columns"], ["y"])
    (y,) = tw.compile(assemble([node], feeds, ["y"], {"w": w, "columns": columns})).run(feeds)
    centered = feeds["x"].astype(int) - feeds["rows"][:, None]
    np.testing.assert_array_equal(y, centered @ (w.astype(int) - columns))


@pytest.mark.parametrize(
    ("strides", "pads"), [([1, 1], [1, 0, 0, 0]), ([2, 2], [2, 2, 1, 1]), ([2, 1], [0] * 4)]
)
def test_a_window_of_one_pixel_may_still_move(strides, pads):
    """The second case gives as many pixels as it takes."""
    rng = np.random.default_rng(0)
    feeds = {"x": random_bytes(rng, np.uint8, (1, 96, 3, 3))}
    w = random_bytes(rng, np.uint8, (96, 96, 1, 1))
    geometry = {"strides": strides, "dilations": [1, 1], "pads": pads, "group": 1}
    node = make_node("ConvInteger", ["x", "w", "zero", "zero"], ["y"], **geometry)
    (y,) = tw.compile(assemble([node], feeds, ["y"], {"w": w, "zero": np.uint8(9)})).run(feeds)
    expected = convolve(feeds["x"].astype(int) - 9, w.astype(int) - 9, **geometry)
    np.testing.assert_array_equal(y, expected)


def test_the_product_takes_off_the_excess_as_it_stores():
    source, _, _ = random_product(0, off_centre=True)
    sums, product = tw.compile(source).kernels
    assert "reduce" in sums.ops
    assert product.ops[-1] == "subtract"
