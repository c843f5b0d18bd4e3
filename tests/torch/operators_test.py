"""Operators against eager mode: OpInfo's samples, and the cases that those leave out."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

import tilewright as tw
from tilewright._torch.operators import CONVERTERS, operator_name
from torch_models import Function, assert_agrees, run


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def opinfo(*options):
    command = [sys.executable, Path(__file__).with_name("opinfo.py"), *map(str, options)]
    report = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    assert report["faults"] == []
    counts = report["counts"]
    return counts["right"] / (sum(counts.values()) - counts.get("no answer", 0))


def test_a_seeded_part_of_opinfo_has_no_wrong_answer():
    assert opinfo("--operators", 80, "--samples", 2) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--samples", 2, "--symbolic"],
        *(["--samples", 2, "--dtype", name] for name in ("float16", "bfloat16", "int32", "bool")),
    ],
    ids=str,
)
def test_opinfo_has_no_wrong_answer(options):
    assert opinfo(*options) > 0.75


def test_core_aten_is_imported_but_for_gradients_and_what_export_rewrites():
    names = [name.partition("::") for name in torch._C._dispatch_get_all_op_names()]
    paths = [[*name.split("."), "default"] for space, _, name in names if space == "aten"]
    overloads = [getattr(getattr(torch.ops.aten, path[0]), path[1]) for path in paths]
    core = {operator_name(op) for op in overloads if torch.Tag.core in op.tags}
    missing = {name for name in core - CONVERTERS.keys() if "backward" not in name}
    assert missing == {"aten.atan2.out", "aten.resize_"}

    def function(x):
        return torch.atan2(x, x - 1, out=torch.empty(6)).resize_(2, 2)

    assert_compiles(Function(function), torch.randn(6))


def assert_compiles(module, *inputs, axes=None, others=(), tolerance=1e-5):
    model = tw.compile(module.eval(), example_inputs=inputs, dynamic_shapes=axes and (axes,))
    for given in (inputs, *others):
        assert_agrees(model, module, *given, tolerance=tolerance)


def test_special_values_give_what_eager_mode_gives():
    values = torch.tensor([0.0, -0.0, 1, -1, 2.5, -3.5, 8, 1e-3, math.inf, -math.inf, math.nan])
    binary = [torch.atan2, torch.hypot, torch.copysign, torch.fmax, torch.maximum, torch.pow]
    binary += [torch.remainder, torch.fmod, torch.floor_divide, torch.logaddexp]
    unary = [torch.sign, torch.trunc, torch.round, torch.log2, torch.erfc, torch.relu, torch.rsqrt]
    unary += [functional.softplus, functional.elu, functional.hardsigmoid, torch.signbit]
    module = Function(lambda x: [f(x[:, None], x) for f in binary] + [f(x) for f in unary])
    results = run(tw.compile(module, example_inputs=values), values)
    for function, actual, expected in zip(binary + unary, results, module(values), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-37, err_msg=str(function))


def test_types_are_promoted_as_in_eager_mode():
    def function(half, whole, byte, flag, wide):
        return (
            *(half * wide, half + whole, half + half.bfloat16(), half == 0.1, half > wide),
            *(whole * 2.5, whole / whole, whole // -2, whole % -3, whole > 1.5, whole.sum()),
            *(byte - 200, byte + whole, flag + flag, flag.cumsum(0), torch.cat([flag, byte])),
        )

    half, whole = torch.tensor([0.1, -2, 300]).half(), torch.tensor([-7, 2, 5], dtype=torch.int32)
    others = torch.tensor([3, 100, 255], dtype=torch.uint8), whole > 0, torch.tensor(0.1).double()
    assert_compiles(Function(function), half, whole, *others, tolerance=1e-3)


def test_assignments_through_views_reach_their_tensor():
    def function(x, i):
        y = x.clone()
        y[:, 1::2] = 0
        y[0] = y[1] * 2
        y[y > 1] = 5
        y[i, i] = 7.0
        y.diagonal().add_(1)
        y[1:].t()[2].neg_()
        return y, y[1:, 1].as_strided((2, 2), (4, 1))

    assert_compiles(Function(function), torch.randn(4, 4), torch.tensor([0, 2]))


def test_images_of_open_size_are_pooled_resized_and_cut():
    def function(x):
        return (
            functional.adaptive_avg_pool2d(x, (3, 2)),
            *functional.adaptive_max_pool2d(x, (2, 3), return_indices=True),
            functional.interpolate(x, scale_factor=2),
            functional.interpolate(x, size=(x.shape[3] + 3, 7)),
            functional.interpolate(x, scale_factor=(1.1, 2.1)),
            functional.interpolate(x, scale_factor=(1.7, 1.1), mode="bilinear"),
            functional.pad(x, (2, -1, 1, 1), "reflect").roll(2, 3)[..., 1:-1:2, -3:],
            torch.arange(x.shape[2] * 0.5) / math.sqrt(3) * x.shape[3] ** 0.5,
        )

    others = [[torch.randn(1, 2, 13, 22)], [torch.randn(1, 2, 41, 7)]]
    axes = ({2: "height", 3: "width"},)
    assert_compiles(Function(function), torch.randn(1, 2, 8, 9), axes=axes, others=others)


def test_attention_shares_heads_hides_rows_and_aligns_at_the_top_left():
    def function(query, key, mask):
        attend = functional.scaled_dot_product_attention
        return (
            attend(query, key, key, mask, enable_gqa=True),
            attend(query, key, key, is_causal=True, scale=0.3, enable_gqa=True),
            attend(query[0], key[0, :1], key[0, :1], mask[:, :1].float()),
        )

    mask = torch.tensor([[True, False, True, True, False], [False] * 5, [True] * 5])
    assert_compiles(Function(function), torch.randn(2, 4, 3, 8), torch.randn(2, 2, 5, 8), mask)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.GRU(3, 5, 2, bidirectional=True),
        lambda: nn.RNN(3, 5, nonlinearity="relu", bias=False, batch_first=True),
        lambda: nn.LSTM(3, 5, proj_size=2, bidirectional=True),
    ],
    ids=["gru", "rnn", "projected lstm"],
)
def test_recurrent_layers_take_any_length(build):
    module, axes = Function(lambda layer, x: layer(x), build()), ({0: "a", 1: "b"},)
    others = [[torch.randn(7, 1, 3)], [torch.randn(1, 6, 3)]]
    assert_compiles(module, torch.randn(4, 2, 3), axes=axes, others=others)


@pytest.mark.slow
def test_spectrograms_and_rotations_go_through_complex_numbers():
    turns = torch.polar(torch.ones(9), torch.arange(9.0))

    def function(x):
        spectrum = torch.stft(x, 16, 4, window=torch.hann_window(16), return_complex=True)
        turned = torch.view_as_real(spectrum.transpose(1, 2) * turns)
        return spectrum.abs(), turned, torch.fft.irfft(spectrum, dim=1)

    others = [[torch.randn(2, 100)]]
    assert_compiles(Function(function), torch.randn(2, 64), axes=({1: "n"},), others=others)


@pytest.mark.slow
def test_the_operators_of_detectors():
    def function(convolution, x, boxes, scores, offsets):
        kept = boxes[torchvision.ops.nms(boxes, scores, 0.3)]
        regions = torch.cat([torch.zeros_like(kept[:, :1]), kept], 1)
        pooled = [torchvision.ops.roi_align(x, regions, 3, 0.5, aligned=a) for a in (False, True)]
        return kept, *pooled, convolution(x, offsets)

    corners = torch.rand(12, 2) * 10
    boxes = torch.cat([corners, corners + 1 + torch.rand(12, 2) * 8], 1)
    module = Function(function, torchvision.ops.DeformConv2d(2, 3, 3, padding=1))
    assert_compiles(
        module, torch.randn(1, 2, 9, 9), boxes, torch.rand(12), torch.randn(1, 18, 9, 9)
    )


def test_random_numbers_have_their_distributions():
    def function(x):
        chances = torch.tensor([1.0, 0, 3])
        return (
            *(torch.rand_like(x), torch.randn(x.shape), torch.randint(2, 6, x.shape)),
            *(functional.dropout(x, 0.25), chances.multinomial(len(x), True), torch.randperm(9)),
        )

    x = torch.ones(20_000)
    *draws, order = run(tw.compile(Function(function), example_inputs=x), x)
    moments = [(0.5, 1 / 12), (0, 1), (3.5, 1.25), (1, 1 / 3), (1.5, 0.75)]
    np.testing.assert_allclose([(y.mean(), y.var()) for y in draws], moments, atol=0.06)
    assert sorted(order) == list(range(9))
