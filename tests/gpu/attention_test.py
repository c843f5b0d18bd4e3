"""Attention in one pass, against its definition in numpy."""

import re

import numpy as np
import pytest

import tilewright as tw
from attention_cases import CASES, Case
from gpus import assert_no_spills, grind, require
from standin import Standin
from tilewright import ops

CUDA = "cuda -arch=sm_80"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("name", ["static cache", slow("cache"), slow("window"), slow("masks")])
def test_one_library_serves_every_number_of_queries_and_keys(name):
    model = CASES[name].compile(target="opencl")
    assert [kernel.implementation for kernel in model.kernels] == ["attention"]
    for queries, keys in [(1, 0), (1, 1), (1, 4500), (8, 513), (9, 3), (70, 70), (29, 300), (0, 4)]:
        CASES[name].check(model, queries, keys)


@pytest.mark.slow
@pytest.mark.parametrize("depth", [(1, 1), (80, 80), (128, 128), (256, 256), (192, 300)], ids=str)
def test_heads_of_any_size_fit_in_shared_memory(depth):
    case = Case((2, 1), depth, causal=1)
    model = case.compile(target="opencl")
    # Apart from the operands and the result, only the pieces are in global memory.
    written = re.findall(r"__global \w+\* (?:restrict)? (\w+)_0,", model.source("device"))
    assert set(written) == {"output", "pieces"}
    for queries, keys in [(2, 150), (40, 150)]:
        case.check(model, queries, keys)


@pytest.mark.slow
def test_every_size_may_be_open():
    graph = tw.Graph()
    shapes = {"q": "bhmd", "k": "bhnd", "v": "bhnf"}
    operands = [graph.input(name, list(sizes), "float32") for name, sizes in shapes.items()]
    graph.output("y", ops.dot_product_attention(*operands, causal=1, scale=0.25))
    model = tw.compile(graph, target="opencl")
    for depth, queries in [((7, 150), 3), ((70, 5), 40)]:
        Case((3, 3), depth, causal=1, scale=0.25).check(model, queries, 90)


@pytest.mark.slow
def test_there_may_be_more_heads_than_blocks_along_one_axis():
    case = Case((17000, 17000), (1, 1))
    case.check(case.compile(9, 2, target="opencl"), 9, 2)


@pytest.mark.parametrize("zeros", [slow("never"), slow("masked"), "undefined"])
def test_extreme_scores_give_what_the_plain_definition_does(zeros):
    fill = float(np.finfo(np.float32).min) if zeros == "never" else -np.inf
    case = Case((1, 1), (4, 4), extras=("mask", "bias"), zeros=zeros, fill=fill)
    ours, plain = case.compile(target="opencl"), case.compile(optimize="none")
    for queries in (5, 12):
        feeds = case.feeds(queries, 200)
        feeds["bias"] += np.linspace(-300, 300, 200, dtype=np.float32) * (-1) ** queries
        feeds["mask"][:, :, 0] = False
        feeds["mask"][:, :, 1, :170] = feeds["mask"][:, :, 2, 30:] = False
        feeds["q"][0, 0, 3, 0], feeds["q"][1, 0, 4, 0] = np.nan, np.inf
        np.testing.assert_allclose(ours.run(feeds)[0], plain.run(feeds)[0], atol=1e-4)


def test_steps_that_no_row_sees_are_not_read():
    """Values there would spoil the result even with a weight of zero."""
    case = Case((1, 1), (8, 8), causal=1, window=20)
    model = case.compile(target="opencl")
    for queries, spoilt, rows in [
        (1, np.s_[:256], np.s_[:]),
        (300, np.s_[64:128], np.r_[:64, 192:300]),
    ]:
        feeds = case.feeds(queries, 300)
        expected = case.expected(feeds)
        feeds["v"][:, :, spoilt] = np.nan
        np.testing.assert_allclose(model.run(feeds)[0][:, :, rows], expected[:, :, rows], atol=2e-5)


@pytest.mark.parametrize(("name", "queries"), [("window", 1), slow("masks", 11), slow("cache", 9)])
def test_oclgrind_finds_no_race_or_bad_access(name, queries, workdir):
    case = CASES[name]
    feeds = case.feeds(queries, 75)
    outputs, complaints = grind(case.compile(target="opencl"), feeds)
    assert complaints == ""
    np.testing.assert_allclose(outputs[0], case.expected(feeds), atol=2e-5)


def test_cuda_needs_no_more_memory_for_more_keys(workdir):
    require("nvrtc")
    case = Case((2, 1), (8, 8), "positions", "float16", causal=1)
    device = Standin(case.compile(target=CUDA))

    def memory_beyond_the_operands(queries, keys):
        feeds = case.feeds(queries, keys)
        (result,) = device.run(feeds)
        np.testing.assert_allclose(result, case.expected(feeds), atol=2e-5)
        total = sum(device.calls("allocate")) - sum(x.nbytes for x in feeds.values())
        (workdir / "log").unlink()
        return total

    for queries in (1, 20):
        assert memory_beyond_the_operands(queries, 2100) == memory_beyond_the_operands(
            queries, 5000
        )


@pytest.mark.slow
@pytest.mark.parametrize("depth", [64, 128, 256])
@pytest.mark.parametrize("arch", [80, 90])
@pytest.mark.parametrize(("dtype", "extras"), [("float16", ()), ("float32", ("mask", "length"))])
def test_no_register_is_spilled(depth, arch, dtype, extras, workdir):
    require("nvrtc")
    case = Case((32, 8), (depth, depth), "positions", dtype, extras, causal=1)
    assert_no_spills(case.compile(target=f"cuda -arch=sm_{arch}"))
