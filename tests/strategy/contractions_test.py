"""Seeded random problems for each way to compute a contraction, against ONNX Runtime."""

import random

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from onnx_models import assert_agree, make_model, reference_session, with_symbolic_sizes
from targets import RUNNABLE_TARGETS


class Problem:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.target = RUNNABLE_TARGETS[seed % len(RUNNABLE_TARGETS)]
        self.nodes, self.feeds, self.constants = [], {}, {}
        self.compiled = None

    def pick(self, *choices):
        return self.random.choice(choices)

    def tensor(self, shape, constant=False, scale=1.0):
        name = f"t{len(self.feeds) + len(self.constants)}"
        values = (self.numbers.standard_normal(shape) * scale).astype(np.float32)
        (self.constants if constant else self.feeds)[name] = values
        return name

    def node(self, op, *inputs, **attributes):
        self.nodes.append(make_node(op, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def model(self):
        return make_model(self.nodes, self.feeds, self.nodes[-1].output, self.constants)

    def expected(self):
        return reference_session(self.model()).run(None, self.feeds)

    def convolve(self, x, channels, filters, window, groups=1, constant=True, **attributes):
        scale = (channels * np.prod(window)) ** -0.5
        weights = self.tensor([filters * groups, channels, *window], constant, scale)
        bias = self.tensor([filters * groups], constant)
        return self.node("Conv", x, weights, bias, group=groups, **attributes)

    def epilogue(self, y):
        if self.pick(True, False):
            y = self.node("Add", y, self.tensor(self.expected()[0].shape))
        return self.node(self.pick("Relu", "HardSwish", "Tanh", "Identity"), y)

    def check(self, open_axes=()):
        """Gives the implementations that were used. `open_axes` are symbolic in the first input."""
        model = self.model()
        for axis in open_axes:
            model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"size{axis}"
        self.compiled = tw.compile(model, target=self.target, threads=2)
        assert_agree(self.compiled.run(self.feeds), self.expected())
        return [kernel.implementation for kernel in self.compiled.kernels]


@pytest.mark.parametrize("seed", range(24))
def test_convolutions_of_any_geometry(seed):
    p = Problem(seed)
    rank = p.pick(1, 2, 2, 2, 3)
    groups, channels, filters = p.pick(
        (1, 3, 20), (1, 17, 1), (1, 32, 70), (3, 5, 6), (8, 4, 4), (6, 8, 8), (19, 1, 1), (8, 1, 3)
    )
    window = [p.pick(1, 2, 3, 5) for _ in range(rank)]
    dilations = [p.pick(1, 1, 2) for _ in range(rank)]
    sizes = [
        k * d + p.pick(0, 1, 6, 11 if rank < 3 else 2)
        for k, d in zip(window, dilations, strict=True)
    ]
    y = p.convolve(
        p.tensor([p.pick(1, 2), groups * channels, *sizes]),
        channels,
        filters,
        window,
        groups,
        constant=p.pick(True, True, False),
        dilations=dilations,
        strides=[p.pick(1, 1, 2, 3) for _ in range(rank)],
        pads=[p.pick(0, 1, 2) for _ in range(2 * rank)],
    )
    p.epilogue(y)
    p.check(open_axes=p.pick((), (), (0,), range(2, 2 + rank)))


@pytest.mark.parametrize("seed", range(6))
def test_winograd_with_partial_tiles(seed):
    p = Problem(seed)
    channels = p.pick(32, 40, 67)
    x = p.tensor([p.pick(1, 2), channels, p.pick(9, 14, 29), p.pick(10, 16, 31)])
    pads = [p.pick(0, 1, 1, 2) for _ in range(4)]
    p.epilogue(p.convolve(x, channels, p.pick(32, 50, 96), [3, 3], pads=pads))
    assert any(name.startswith("winograd") for name in p.check(p.pick((), (0,), (2, 3))))


@pytest.mark.parametrize("side", [9, 14, 16, 17])
@pytest.mark.parametrize("seed", range(3))
def test_depthwise_rows_of_about_one_tile(seed, side):
    p = Problem(seed)
    p.epilogue(p.convolve(p.tensor([1, 40, 5, side]), 1, 1, [3, 3], 40, pads=[1] * 4))
    assert "depthwise" in p.check()


@pytest.mark.parametrize(
    ("seed", "window", "stride"), [(0, [31], 1), (1, [45], 2), (2, [7, 7], 1), (3, [2, 13], 2)]
)
def test_depthwise_windows_that_are_wider_than_the_registers(seed, window, stride):
    p, rank = Problem(seed), len(window)
    x = p.tensor([2, 20, *[p.pick(23, 38)] * rank])
    pads = [size // 2 for size in window] * 2
    p.epilogue(p.convolve(x, 1, 1, window, 20, pads=pads, strides=[stride] * rank))
    assert "depthwise" in p.check(range(2, 2 + rank) if seed % 2 == 0 else ())


@pytest.mark.parametrize("seed", range(8))
def test_convolutions_to_one_or_two_channels(seed):
    p = Problem(seed)
    window, groups = p.pick([7], [3, 3], [1, 1], [2, 3, 3], [40]), p.pick(1, 1, 3)
    channels, rank = p.pick(12, 16, 48), len(window)
    x = p.tensor([p.pick(1, 2), groups * channels, *[5, 9, p.pick(41, 150)][-rank:]])
    if p.pick(True, False):
        x = p.node("LeakyRelu", x)
    attributes = {"pads": [p.pick(0, 3)] * 2 * rank, "strides": [p.pick(1, 1, 2)] * rank}
    p.epilogue(p.convolve(x, channels, p.pick(1, 2), window, groups, seed > 1, **attributes))
    assert "few filters" in p.check(p.pick((), (0, 1 + rank)))


@pytest.mark.parametrize(
    ("seed", "sizes", "channels", "dilation", "open_axes"),
    [
        (0, [9, 11], 16, 12, ()),
        (1, [21, 19], 40, 12, (2, 3)),
        (2, [50], 24, 36, ()),
        (3, [7, 9], 384, 5, ()),
    ],
)
def test_windows_that_lie_mostly_in_the_padding(seed, sizes, channels, dilation, open_axes):
    p, rank = Problem(seed), len(sizes)
    x = p.node("Relu", p.tensor([2, channels, *sizes]))
    attributes = {"pads": [dilation] * 2 * rank, "dilations": [dilation] * rank}
    p.epilogue(p.convolve(x, channels, 28, [3] * rank, **attributes))
    assert "direct" in p.check(open_axes)


@pytest.mark.parametrize(("seed", "filters"), [(0, 16), (1, 48), (2, 32)])
def test_a_transposed_convolution_stores_its_phases_in_place(seed, filters):
    p = Problem(seed)
    weights, bias = p.tensor([24, filters, 2, 2], True), p.tensor([filters], True)
    y = p.node("ConvTranspose", p.tensor([2, 24, 5, 7]), weights, bias, strides=[2, 2])
    p.node("Relu", y)
    p.check((2, 3) if seed > 0 else ())
    assert "relu" in p.compiled.kernels[0].ops


@pytest.mark.parametrize(("seed", "window"), [(0, 3), (1, 5), (2, 5)])
def test_depthwise_rows_of_open_length(seed, window):
    p = Problem(seed)
    attributes = {"pads": [window // 2] * 4, "strides": [1 + seed % 2] * 2}
    p.epilogue(p.convolve(p.tensor([2, 44, 6, 15]), 1, 1, [window] * 2, 44, **attributes))
    assert "depthwise" in p.check((2, 3))


@pytest.mark.parametrize("seed", range(9))
def test_inverted_residual_blocks(seed):
    p = Problem(seed)
    channels, wide, window = p.pick(8, 24), p.pick(48, 100, 144), p.pick(3, 5)
    x = p.tensor([p.pick(1, 2), channels, p.pick(7, 57, 80), p.pick(13, 56, 75)])
    y = p.node("Relu", p.convolve(x, channels, wide, [1, 1]))
    strides, pads = [p.pick(1, 2)] * 2, [window // 2] * 4
    y = p.node("HardSwish", p.convolve(y, 1, 1, [window] * 2, wide, strides=strides, pads=pads))
    p.epilogue(p.convolve(y, wide, channels, [1, 1]))
    p.check(p.pick((), (0,), (2, 3)))


@pytest.mark.parametrize("seed", range(18))
def test_matrix_products(seed):
    p = Problem(seed)
    rows, depth, columns = (p.pick(1, 2, 7, 16, 49, 130) for _ in range(3))
    left, right = p.pick(([], []), ([3], []), ([2, 3], [2, 3]), ([2, 1], [3]), ([], [2]))
    x = p.tensor([*left, rows, depth])
    if p.pick(True, False):
        x = p.node("Sigmoid", x)
    weights = p.tensor([*right, depth, columns], p.pick(True, False), depth**-0.5)
    p.epilogue(p.node("MatMul", x, weights))
    p.check(p.pick((), (len(left),)))


@pytest.mark.parametrize("seed", range(12))
def test_deep_products_are_summed_by_slabs(seed):
    p = Problem(seed)
    rows, depth, columns = p.pick(9, 30, 101), p.pick(11025, 12000, 12288), p.pick(48, 70, 130)
    left, right = p.pick(([], []), ([2], []), ([2], [2]))
    x = p.tensor([*left, rows, depth])
    if p.pick(True, False):
        x = p.node("Sigmoid", x)
    weights = p.tensor([*right, depth, columns], p.pick(True, True, False), depth**-0.5)
    p.epilogue(p.node("MatMul", x, weights))
    p.check(p.pick((), (len(left),)))
    assert "sums_partial" in p.compiled.source("loops")


def test_a_depth_that_no_slab_divides_is_summed_whole():
    p = Problem(0)
    p.node("MatMul", p.tensor([20, 12007]), p.tensor([12007, 50], True, 0.01))
    p.check()
    assert "sums_partial" not in p.compiled.source("loops")


@pytest.mark.parametrize("seed", range(12))
def test_deep_convolutions_are_summed_by_slabs(seed):
    p = Problem(seed)
    channels, window = p.pick((12000, [1, 1]), (1280, [3, 3]), (250, [7, 7]), (6, [40, 48]))
    groups = p.pick(1, 1, 2)
    x = p.tensor([p.pick(1, 2), groups * channels, window[0] + 6, window[1] + 7])
    pads = [p.pick(0, 1) for _ in range(4)]
    p.epilogue(p.convolve(x, channels, 50, window, groups, strides=[2, 2], pads=pads))
    p.check(p.pick((), (0,), (2, 3)))
    assert "sums_partial" in p.compiled.source("loops")


@pytest.mark.parametrize(("side", "is_shared"), [(64, False), (256, True)])
def test_threads_share_one_row_if_its_weights_are_many(side, is_shared):
    p = Problem(0)
    p.node("MatMul", p.tensor([1, side]), p.tensor([side, side], True))
    p.check()
    assert ("parallel for" in p.compiled.source("loops")) == is_shared


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("open_axes", [(), (0,), (1, 3), range(5)])
@pytest.mark.parametrize("right", [[4], [3, 1], [2, 1, 4]])
def test_weights_may_repeat_along_any_axes(right, open_axes, constant):
    p = Problem(0)
    p.node("MatMul", p.tensor([2, 3, 4, 7, 16]), p.tensor([*right, 16, 19], constant))
    assert "matmul" in p.check(open_axes)


@pytest.mark.parametrize("seed", range(12))
def test_attention_is_one_kernel(seed):
    p = Problem(seed)
    heads = (1, 3, 4, 6)[seed % 4]
    queries, keys, depth = p.pick(1, 5, 50), p.pick(2, 17, 70), p.pick(8, 40)
    q, k, v = (p.tensor([2, heads, length, depth]) for length in (queries, keys, keys))
    mask = p.tensor([2, 1, p.pick(1, queries), keys])
    p.feeds[mask][..., 1::3] = -np.inf
    scores = p.node("MatMul", q, p.node("Transpose", k, perm=[0, 1, 3, 2]))
    p.node("MatMul", p.node("Softmax", p.node("Add", scores, mask)), v)
    assert p.check() == ["attention"]
    symbolic = tw.compile(with_symbolic_sizes(p.model()), target=p.target)
    assert_agree(symbolic.run(p.feeds), p.expected())


@pytest.mark.parametrize("keys", [0, 1, 37])
@pytest.mark.parametrize("queries", [1, 30])
def test_a_few_queries_attend_to_any_number_of_keys(queries, keys):
    p = Problem(keys)
    q, k, v = (p.tensor(s) for s in ([8, queries, 16], [8, 16, keys], [8, keys, 16]))
    p.node("MatMul", p.node("Softmax", p.node("MatMul", q, k)), v)
    model = p.model()
    for value, axis in zip(model.graph.input[1:], (2, 1), strict=True):
        value.type.tensor_type.shape.dim[axis].dim_param = "keys"
    expected = p.expected() if keys else [np.zeros((8, queries, 16), np.float32)]
    assert_agree(tw.compile(model, target=p.target, threads=2).run(p.feeds), expected)


def test_a_score_that_is_not_a_number_spoils_only_its_own_query():
    p = Problem(0)
    q, k, v = (p.tensor(shape) for shape in ([5, 8], [8, 40], [40, 8]))
    mask = p.tensor([5, 40])
    p.node("MatMul", p.node("Softmax", p.node("Add", p.node("MatMul", q, k), mask)), v)
    (expected,) = p.expected()
    p.feeds[mask][3, 21] = expected[3] = np.nan
    assert_agree(tw.compile(p.model()).run(p.feeds), [expected])


def test_optimizing_for_size_keeps_the_weights_small(tmp_path):
    p = Problem(0)
    p.convolve(p.tensor([1, 128, 28, 28]), 128, 128, [3, 3], pads=[1] * 4)
    weights = 4 * 128 * 128 * 9
    sizes = {}
    for level in ("size", "speed"):
        model = tw.compile(p.model(), optimize=level)
        assert_agree(model.run(p.feeds), p.expected())
        model.save(tmp_path / level)
        sizes[level] = (tmp_path / level).stat().st_size
    assert sizes["size"] < 1.2 * weights < 1.7 * weights < sizes["speed"]


def test_results_do_not_depend_on_the_threads():
    p = Problem(0)
    y = p.convolve(p.tensor([2, 32, 30, 30]), 32, 64, [3, 3])
    p.node("GlobalAveragePool", p.node("Softmax", p.convolve(y, 64, 100, [1, 1])))
    first, *others = (tw.compile(p.model(), threads=n).run(p.feeds)[0] for n in (1, 2, 5))
    for other in others:
        np.testing.assert_array_equal(other, first)
