"""An output of Winograd's algorithm depends on its own window alone, as a direct one does."""

import functools
from typing import NamedTuple

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx.helper import make_node

import tilewright as tw
from onnx_models import make_model
from targets import RUNNABLE_TARGETS


class Layer(NamedTuple):
    implementation: str
    shape: tuple[int, ...]
    filters: int
    pads: tuple[int, ...]
    open_axes: tuple[int, ...] = ()
    target: int = 0
    window: tuple[int, ...] = (3, 3)
    dilation: int = 1
    stride: int = 1


LAYERS = {
    "large tiles": Layer("winograd F(4,3)", (2, 35, 26, 23), 44, (1, 1, 1, 1)),
    "small tiles": Layer("winograd F(2,3)", (1, 128, 7, 7), 128, (1, 1, 1, 1)),
    "open sizes": Layer("winograd F(4,3)", (2, 32, 17, 22), 32, (0, 3, 2, 1), (0, 2, 3), 1),
    "dilated": Layer("winograd F(4,3)", (1, 48, 31, 24), 48, (2, 2, 2, 2), dilation=2),
    "volume": Layer("winograd F(4,3)", (1, 32, 3, 15, 16), 48, (1,) * 6, window=(3, 3, 3)),
    "5x5": Layer("winograd F(4,5)", (1, 32, 13, 24), 96, (2, 2, 2, 2), window=(5, 5)),
    "signal": Layer("winograd F(6,3)", (2, 67, 301), 100, (1, 1), (0, 2), window=(3,)),
    "long window": Layer("winograd F(5,4)", (2, 43, 400), 96, (15, 15), (2,), 1, (11,), 3),
    "long signal": Layer("winograd F(4,5)", (2, 48, 707), 96, (4, 4), window=(5,), dilation=2),
    "strided": Layer("winograd F(7,2)", (1, 64, 1403), 192, (1, 2), window=(4,), stride=2),
}
for_each_layer = pytest.mark.parametrize("layer", LAYERS)


def convolve(x, w, layer):
    """In float64, where a product of zero and infinity is NaN as well."""
    pads, rank = np.reshape(layer.pads, (2, -1)).T, len(layer.window)
    reach = (np.array(layer.window) - 1) * layer.dilation + 1
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), *pads])
    windows = sliding_window_view(padded, reach, range(2, 2 + rank))
    steps = [layer.stride] * rank + [layer.dilation] * rank
    with np.errstate(invalid="ignore"):
        windows = windows[(..., *(slice(None, None, step) for step in steps))]
        sums = np.tensordot(windows, w, ([1, *range(-rank, 0)], range(1, w.ndim)))
    return np.moveaxis(sums, -1, 1)


def build(name, w, threads=2):
    layer = LAYERS[name]
    rank = len(layer.window)
    steps = {"dilations": [layer.dilation] * rank, "strides": [layer.stride] * rank}
    nodes = [make_node("Conv", ["x", "w"], ["y"], pads=layer.pads, **steps)]
    model = make_model(nodes, {"x": np.zeros(layer.shape, w.dtype)}, ["y"], {"w": w})
    for axis in layer.open_axes:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"size{axis}"
    target = RUNNABLE_TARGETS[layer.target % len(RUNNABLE_TARGETS)]
    return tw.compile(model, target=target, threads=threads)


def weights(layer, kind):
    _, shape, filters, *_ = LAYERS[layer]
    window = LAYERS[layer].window
    taps = np.prod(window)
    w = np.random.default_rng(0).standard_normal((filters, shape[1], *window), np.float32) / 128
    if kind == "positive":
        w = np.abs(w)
    elif kind == "uneven":  # Channel 0 is ignored, and channel 1 is in other units.
        w[:, 0], w[:, 1] = 0, w[:, 1] * 1e-6
    elif kind == "sparse":  # Some filters shift channel 0, one sums it, and one leaves it out.
        w[: taps + 1], w[taps + 1, 0] = 0, 0
        w[:taps, 0], w[taps, 0] = np.eye(taps).reshape(taps, *window), 1
    return w


@functools.cache
def compiled(layer, kind):
    model = build(layer, weights(layer, kind))
    assert LAYERS[layer].implementation in [kernel.implementation for kernel in model.kernels]
    return model


def data(layer):
    return np.random.default_rng(1).standard_normal(LAYERS[layer].shape, np.float32)


def assert_direct(actual, x, w, layer):
    """Each error is a small share of the products in that one sum, so none where all are zero."""
    expected = convolve(x, w, LAYERS[layer])
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    sizes = np.abs(w) + 0.1 * (w != 0) * np.median(np.abs(w), range(2, w.ndim), keepdims=True)
    # Transforms at eight points round more than those at six.
    share = 1e-5 if LAYERS[layer].window[-2:] == (3, 3) else 5e-5
    allowed = share * convolve(np.abs(x), sizes, LAYERS[layer])[finite]
    assert np.all(np.abs(actual[finite] - expected[finite]) <= allowed)


def check(layer, kind, x):
    (y,) = compiled(layer, kind).run({"x": x})
    assert_direct(y, x, weights(layer, kind), layer)


@for_each_layer
@pytest.mark.parametrize("value", [np.nan, np.inf, -9999, 1e20, -3.4e38])
@pytest.mark.parametrize("channels", [slice(None), -1], ids=["all channels", "one channel"])
def test_a_pixel_reaches_only_the_windows_that_hold_it(layer, value, channels):
    x = data(layer)
    # These steps visit every place in a tile.
    pixels = [slice(1, None, 5)] * (x.ndim - 2) if x.ndim > 3 else [slice(1, None, 37)]
    x[(-1, channels, *pixels)] = value
    check(layer, "signed", x)


@for_each_layer
@pytest.mark.parametrize("rest", [0, 1e-6])
@pytest.mark.parametrize("scale", [1e-25, 1])
def test_faint_regions_get_no_noise_from_their_neighbours(layer, rest, scale):
    x = np.abs(data(layer)) * np.float32(scale)
    if x.ndim > 3:
        x[..., 2:5, 3:6] *= rest
        x[..., 9:, 6:19] *= rest
        x[..., -2:, :2] *= rest
    else:
        for gap in (np.s_[:2], np.s_[10:14], np.s_[50:81], np.s_[150:233], np.s_[-16:]):
            x[..., gap] *= rest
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
    x[:, 0], x[:, 1:, ..., 1:6] = 1, 0
    check(layer, "sparse", x)


@pytest.mark.parametrize("value", [np.inf, 3e38])
def test_huge_weights_act_as_in_a_direct_sum(value):
    x, w = data("large tiles") / 64, weights("large tiles", "signed")
    w[3, 5, 0, 0] = value
    assert_direct(build("large tiles", w).run({"x": x})[0], x, w, "large tiles")


def test_half_floats_keep_an_infinity_to_its_windows():
    x, w = data("large tiles").astype(np.float16), weights("large tiles", "signed")
    x[0, 3, 7, 9], w = np.inf, w.astype(np.float16)
    (y,) = build("large tiles", w).run({"x": x})
    np.testing.assert_allclose(y, convolve(x, w, LAYERS["large tiles"]), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("layer", ["large tiles", "signal"])
def test_results_do_not_depend_on_the_threads(layer):
    x = data(layer)
    x[0, ..., 3:9], x[1, 2, ..., 8] = 0, np.nan
    alone = build(layer, weights(layer, "signed"), threads=1)
    np.testing.assert_array_equal(
        alone.run({"x": x})[0], compiled(layer, "signed").run({"x": x})[0]
    )


@pytest.mark.parametrize("layer", ["signal", "long window"])
@pytest.mark.parametrize("length", [1, 2, 7, 16, 223])
def test_a_signal_may_be_shorter_than_a_tile(layer, length):
    check(layer, "signed", data(layer)[..., :length])


@pytest.mark.parametrize("target", RUNNABLE_TARGETS)
def test_a_small_image_with_large_weights(target):
    """Its products get a loop of their own. The last panel is short."""
    layer, rng = Layer("winograd", (1, 1200, 11, 13), 59, (1, 1, 1, 1)), np.random.default_rng(0)
    x = rng.standard_normal(layer.shape, np.float32)
    x[0, 5, 3, 4] = np.nan
    w = rng.standard_normal((layer.filters, layer.shape[1], 3, 3), np.float32)
    nodes = [make_node("Conv", ["x", "w"], ["y"], pads=layer.pads)]
    model = tw.compile(make_model(nodes, {"x": x}, ["y"], {"w": w}), target=target)
    assert model.kernels[0].implementation.startswith("winograd")
    np.testing.assert_allclose(model.run({"x": x})[0], convolve(x, w, layer), atol=2e-2)
