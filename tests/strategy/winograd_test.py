"""An output of Winograd's algorithm depends on its own window alone, as a direct one does."""

import functools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx.helper import make_node

import tilewright as tw
from onnx_models import make_model
from targets import RUNNABLE_TARGETS

# The implementation, the data's shape, the filters, the padding, the open axes and the target.
LAYERS = {
    "large tiles": ("winograd F(4,3)", (2, 35, 26, 23), 44, (1, 1, 1, 1), (), 0),
    "small tiles": ("winograd F(2,3)", (1, 128, 7, 7), 128, (1, 1, 1, 1), (), 0),
    "open sizes": ("winograd F(4,3)", (2, 32, 17, 22), 32, (0, 3, 2, 1), (0, 2, 3), 1),
}
for_each_layer = pytest.mark.parametrize("layer", LAYERS)


def convolve(x, w, pads):
    """In float64, where a product of zero and infinity is NaN as well."""
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), pads[::2], pads[1::2]])
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwyx,fcyx->nfhw", sliding_window_view(padded, (3, 3), (2, 3)), w)


def build(layer, w, threads=2):
    _, shape, _, pads, open_axes, target = LAYERS[layer]
    nodes = [make_node("Conv", ["x", "w"], ["y"], pads=pads)]
    model = make_model(nodes, {"x": np.zeros(shape, w.dtype)}, ["y"], {"w": w})
    for axis in open_axes:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"size{axis}"
    target = RUNNABLE_TARGETS[target % len(RUNNABLE_TARGETS)]
    return tw.compile(model, target=target, threads=threads)


def weights(layer, kind):
    _, shape, filters, *_ = LAYERS[layer]
    w = np.random.default_rng(0).standard_normal((filters, shape[1], 3, 3), np.float32) / 128
    if kind == "positive":
        w = np.abs(w)
    elif kind == "uneven":  # Channel 0 is ignored, and channel 1 is in other units.
        w[:, 0], w[:, 1] = 0, w[:, 1] * 1e-6
    elif kind == "sparse":  # Nine filters shift channel 0, one sums it, and one leaves it out.
        w[:10], w[10, 0] = 0, 0
        w[:9, 0], w[9, 0] = np.eye(9).reshape(9, 3, 3), 1
    return w


@functools.cache
def compiled(layer, kind):
    model = build(layer, weights(layer, kind))
    assert LAYERS[layer][0] in [kernel.implementation for kernel in model.kernels]
    return model


def data(layer):
    return np.random.default_rng(1).standard_normal(LAYERS[layer][1], np.float32)


def assert_direct(actual, x, w, pads):
    """Each error is a small share of the products in that one sum, so none where all are zero."""
    expected = convolve(x, w, pads)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    sizes = np.abs(w) + 0.1 * (w != 0) * np.median(np.abs(w), (2, 3), keepdims=True)
    allowed = 1e-5 * convolve(np.abs(x), sizes, pads)[finite]
    assert np.all(np.abs(actual[finite] - expected[finite]) <= allowed)


def check(layer, kind, x):
    (y,) = compiled(layer, kind).run({"x": x})
    assert_direct(y, x, weights(layer, kind), LAYERS[layer][3])


@for_each_layer
@pytest.mark.parametrize("value", [np.nan, np.inf, -9999, 1e20, -3.4e38])
@pytest.mark.parametrize("channels", [slice(None), -1], ids=["all channels", "one channel"])
def test_a_pixel_reaches_only_the_windows_that_hold_it(layer, value, channels):
    x = data(layer)
    # Steps of five visit every place in a tile.
    x[-1, channels, ::5, 1::5] = value
    check(layer, "signed", x)


@for_each_layer
@pytest.mark.parametrize("rest", [0, 1e-6])
@pytest.mark.parametrize("scale", [1e-25, 1])
def test_faint_regions_get_no_noise_from_their_neighbours(layer, rest, scale):
    x = np.abs(data(layer)) * np.float32(scale)
    x[:, :, 2:5, 3:6] *= rest
    x[:, :, 9:, 6:19] *= rest
    x[:, :, -2:, :2] *= rest
    check(layer, "positive", x)


@for_each_layer
def test_huge_values_do_not_overflow_in_the_transform(layer):
    check(layer, "signed", np.sign(data(layer)) * np.float32(3e37))


@pytest.mark.parametrize("ignored", [1e9, 3e38, np.nan])
def test_a_channel_counts_by_its_weights(ignored):
    x = data("large tiles")
    x[:, 1] *= 1e6
    x[0, 2, ::5, ::5] = -99999
    x[:, 0, :12] = ignored
    check("large tiles", "uneven", x)


@for_each_layer
def test_a_filter_that_sees_only_zeros_gives_zero(layer):
    x = data(layer)
    x[:, 0] = np.random.default_rng(2).random(x[:, 0].shape) < 0.3
    check(layer, "sparse", x)
    x[:, 0], x[:, 1:, 2:6, 1:6] = 1, 0
    check(layer, "sparse", x)


@pytest.mark.parametrize("value", [np.inf, 3e38])
def test_huge_weights_act_as_in_a_direct_sum(value):
    x, w = data("large tiles") / 64, weights("large tiles", "signed")
    w[3, 5, 0, 0] = value
    assert_direct(build("large tiles", w).run({"x": x})[0], x, w, (1, 1, 1, 1))


def test_half_floats_keep_an_infinity_to_its_windows():
    x, w = data("large tiles").astype(np.float16), weights("large tiles", "signed")
    x[0, 3, 7, 9], w = np.inf, w.astype(np.float16)
    (y,) = build("large tiles", w).run({"x": x})
    np.testing.assert_allclose(y, convolve(x, w, (1, 1, 1, 1)), rtol=2e-3, atol=2e-3)


def test_results_do_not_depend_on_the_threads():
    x = data("large tiles")
    x[0, :, 5:14, 3:9], x[1, 2, 8, 8] = 0, np.nan
    alone = build("large tiles", weights("large tiles", "signed"), threads=1)
    np.testing.assert_array_equal(
        alone.run({"x": x})[0], compiled("large tiles", "signed").run({"x": x})[0]
    )
