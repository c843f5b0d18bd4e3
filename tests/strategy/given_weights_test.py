"""Weights that arrive with each run, in the layouts that frameworks keep them in."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilewright as tw
from targets import RUNNABLE_TARGETS
from tilewright import ops


class Net:
    """A graph whose every tensor is an input."""

    def __init__(self, seed=0):
        self.graph, self.feeds = tw.Graph(), {}
        self.numbers = np.random.default_rng(seed)
        self.target = RUNNABLE_TARGETS[seed % len(RUNNABLE_TARGETS)]

    def tensor(self, *shape, order=None, declared=None):
        """The value, and its elements in float64. It is passed with its axes in `order`."""
        order = order or list(range(len(shape)))
        array = self.numbers.standard_normal(shape, np.float32)
        name = f"t{len(self.feeds)}"
        self.feeds[name] = np.ascontiguousarray(array.transpose(order))
        value = self.graph.input(name, [(declared or shape)[axis] for axis in order], "float32")
        return ops.transpose(value, perm=np.argsort(order).tolist()), array.astype(float)

    def check(self, value, expected):
        self.graph.output("y", value)
        model = tw.compile(self.graph, target=self.target, threads=2)
        (found,) = model.run(self.feeds)
        np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max())
        return model


def convolve(x, w, stride=1):
    pad = w.shape[-1] // 2
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    if w.shape[1] == 1:
        return np.einsum("nchwij,cij->nchw", windows, w[:, 0])
    return np.moveaxis(np.tensordot(windows, w, ([1, 4, 5], [1, 2, 3])), -1, 1)


def conv2d(x, w, stride=1, groups=1):
    pad = w.shape[-1] // 2
    return ops.conv2d(x, w, strides=stride, pads_before=pad, pads_after=pad, groups=groups)


SIZES = [(1, 300, 37), (3, 64, 160), (13, 403, 50), (5, 20, 200), (50, 3072, 208), (700, 24, 100)]


@pytest.mark.parametrize("order", [[0, 1], [1, 0]], ids=["KN", "NK"])
@pytest.mark.parametrize("seed", range(len(SIZES) + 2))
def test_products_in_either_layout(seed, order):
    rows, depth, columns = SIZES[seed % len(SIZES)]
    net, is_open = Net(seed), seed >= len(SIZES)
    x, left = net.tensor(rows, depth, declared=("rows", depth) if is_open else None)
    w, right = net.tensor(depth, columns, order=order, declared=("k", "n") if seed == 7 else None)
    b, bias = net.tensor(columns)
    model = net.check(ops.relu(x @ w + b), np.maximum(left @ right + bias, 0))
    assert is_open or len(model.kernels) == 1


@pytest.mark.parametrize("rows", [1, 3, 8, 9])
def test_a_few_open_rows_take_dot_products(rows):
    net = Net(rows)
    x, left = net.tensor(rows, 301, declared=("rows", 301))
    w, right = net.tensor(301, 77, order=[1, 0])
    assert "rows < 9" in net.check(ops.relu(x @ w), np.maximum(left @ right, 0)).source("loops")


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 3, 1]], ids=["OIHW", "OHWI"])
@pytest.mark.parametrize(
    ("seed", "channels", "filters", "window", "side", "stride"),
    [(0, 320, 80, 3, 9, 2), (1, 3, 40, 7, 30, 2), (2, 157, 21, 5, 6, 1), (3, 96, 24, 1, 14, 1)],
)
def test_convolutions_in_either_layout(seed, channels, filters, window, side, stride, order):
    net = Net(seed)
    x, image = net.tensor(1, channels, side, side)
    w, weights = net.tensor(filters, channels, window, window, order=order)
    net.check(conv2d(x, w, stride), convolve(image, weights, stride))


def test_a_batch_norm_is_worked_out_once_for_each_channel():
    net = Net()
    x, image = net.tensor(1, 16, 12, 12)
    w, weights = net.tensor(32, 16, 1, 1)
    v, variance = net.tensor(32)
    scale = ops.reshape(1 / ops.sqrt(v * v + 1), shape=[1, 32, 1, 1])
    expected = convolve(image, weights) / np.sqrt(variance**2 + 1)[:, None, None]
    model = net.check(conv2d(x, w) * scale, expected)
    (product,) = (kernel for kernel in model.kernels if "conv2d" in kernel.ops)
    assert "multiply" in product.ops and "sqrt" not in product.ops


def test_an_expansion_stays_in_the_cache():
    net = Net()
    x, image = net.tensor(1, 16, 96, 96, order=[0, 2, 3, 1])
    (w, first), (d, second) = net.tensor(96, 16, 1, 1), net.tensor(96, 1, 3, 3)
    y = conv2d(ops.relu(conv2d(x, w)), d, 2, groups=96)
    model = net.check(y, convolve(np.maximum(convolve(image, first), 0), second, 2))
    assert "expanding depthwise" in [kernel.implementation for kernel in model.kernels]


@pytest.mark.parametrize(("channels", "side", "repays"), [(48, 40, True), (384, 7, False)])
def test_winograd_is_chosen_where_it_repays_transforming_the_weights(channels, side, repays):
    net = Net()
    x, image = net.tensor(1, channels, side, side)
    w, weights = net.tensor(channels, channels, 3, 3)
    model = net.check(conv2d(x, w), convolve(image, weights))
    assert any("winograd" in kernel.implementation for kernel in model.kernels) == repays


def test_winograd_guards_each_output_as_it_does_with_constant_weights():
    net = Net()
    (x, image), (w, weights) = net.tensor(1, 48, 40, 40), net.tensor(80, 48, 3, 3)
    net.graph.output("y", conv2d(x, w))
    model = tw.compile(net.graph)
    assert any("winograd" in kernel.implementation for kernel in model.kernels)
    spiked, masked, huge, sparse = image.copy(), image.copy(), weights.copy(), weights.copy()
    spiked[0, 3, 7, 9], spiked[0, 5, 21, 30] = np.nan, 1e12
    masked[0, 0] = image[0, 0] > 1
    huge[70, 5, 1, 1] = np.inf
    sparse[77], sparse[77, 0, 1, 2] = 0, 1
    for data, filters in ((spiked, weights), (image, huge), (masked, sparse)):
        (found,) = model.run({"t0": data.astype(np.float32), "t1": filters.astype(np.float32)})
        with np.errstate(invalid="ignore"):
            expected, sizes = convolve(data, filters), convolve(np.abs(data), np.abs(filters))
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(found[~finite], expected[~finite])
        assert np.all(np.abs(found[finite] - expected[finite]) <= 1e-5 * sizes[finite])


def test_sibling_products_and_tables_are_read_where_they_lie():
    net = Net()
    table, rows = net.tensor(500, 64)
    net.feeds["ids"] = ids = np.arange(20) * 7
    x = ops.gather(table, net.graph.input("ids", [20], "int64"), axis=0)
    pairs = [net.tensor(64, 48, order=[1, 0]) for _ in range(3)]
    q, k, v = (ops.reshape(x @ w, shape=[20, 3, 16]) for w, _ in pairs)
    expected = np.prod([rows[ids] @ w for _, w in pairs], 0).reshape(20, 3, 16)
    kernels = net.check(q * k * v, expected).kernels
    assert sum("transpose" in kernel.ops for kernel in kernels if "matmul" in kernel.ops) == 3
    assert not any("concat" in kernel.ops for kernel in kernels)
