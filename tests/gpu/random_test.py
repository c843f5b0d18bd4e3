"""Random schedules and graphs on a GPU. TILEWRIGHT_SEEDS=FIRST:END tries other ones."""

import contextlib
import os
import random

import numpy as np
import pytest

import tilewright as tw
from gpus import grind
from onnx_models import assert_agree, with_symbolic_sizes
from random_graphs import RandomGraph
from tilewright import onnx_backend, te

SEEDS = range(*map(int, os.environ.get("TILEWRIGHT_SEEDS", "0:12").split(":")))


def pipeline(choose):
    """A stencil, a product and a reduction over rows, in integers, with numpy's result."""
    rows, depth, columns = (choose.choice([1, 3, 8, 13]) for _ in range(3))
    numbers = np.random.default_rng(0)
    x, w = (numbers.integers(-9, 9, s, np.int32) for s in ((rows, depth + 2), (depth, columns)))
    height = choose.choice([rows, te.var("n")])
    a = te.placeholder((height, depth + 2), "int32", name="x")
    b = te.placeholder(w.shape, "int32", name="w")
    k, r = te.reduce_axis(depth), te.reduce_axis(columns)
    edges = te.compute((height, depth), lambda i, j: a[i, j + 2] - a[i, j], "edges")
    sums = te.compute((height, columns), lambda i, j: te.sum(edges[i, k] * b[k, j], k), "sums")
    peaks = te.compute((height,), lambda i: te.max(sums[i, r], r), "peaks")
    result = te.compute(sums.shape, lambda i, j: sums[i, j] - peaks[i], "result")
    exact = (x[:, 2:] - x[:, :-2]) @ w
    stages = [result, peaks, sums, edges]
    return [a, b], stages, {"x": x, "w": w}, exact - exact.max(1, keepdims=True)


def arrange(s, stage, readers, choose):
    """Takes random steps, of which the illegal ones are refused."""
    around = 0
    places = [loop for reader in readers for loop in s.get_loops(reader)]
    for place in choose.sample(places, min(len(places), choose.choice([0, 3, 3, 3]))):
        with contextlib.suppress(tw.ScheduleError):
            own = len(s.get_loops(stage)) - around
            s.compute_at(stage, place)
            around = len(s.get_loops(stage)) - own
    for _ in range(choose.randrange(4)):
        loops = s.get_loops(stage)[around:]
        at = choose.randrange(len(loops))
        with contextlib.suppress(tw.ScheduleError):
            match choose.choice(["split", "split", "fuse", "reorder"]):
                case "split":
                    s.split(loops[at], [None, choose.choice([2, 3, 4])])
                case "fuse":
                    s.fuse(*loops[at : at + 2])
                case "reorder":
                    s.reorder(*choose.sample(loops, len(loops)))
    for depth, loop in enumerate(s.get_loops(stage)[around:]):
        kinds = ["threadIdx.x", "threadIdx.y", "threadIdx.z", "unroll", "vectorize", None]
        kind = choose.choice(["blockIdx.x", "blockIdx.y"] if around + depth == 0 else kinds)
        with contextlib.suppress(tw.ScheduleError):
            if kind in ("unroll", "vectorize"):
                getattr(s, kind)(loop)
            elif kind:
                s.bind(loop, kind)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_legal_schedule_keeps_the_result_and_has_no_race(seed, workdir):
    choose = random.Random(seed)
    model = None
    while model is None:
        inputs, stages, feeds, expected = pipeline(choose)
        s = tw.Schedule(inputs, stages[:1])
        for count, stage in enumerate(stages):
            arrange(s, stage, stages[:count], choose)
        try:
            model = tw.build(s, target="opencl")
        except tw.Unsupported as error:
            if "at most 1024" not in str(error):
                raise
    # An optimiser may hoist a guarded load, which then looks like a race.
    outputs, complaints = grind(model, feeds, "--build-options", "-cl-opt-disable")
    assert complaints == "", str(s)
    np.testing.assert_array_equal(outputs, [expected], str(s))


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_agrees_with_onnx_runtime(seed):
    graph = RandomGraph(seed, steps=1 + seed % 8)
    model, feeds = graph.variant([name for name in graph.operands if graph.chance(0.7)])
    if seed % 3 == 0:
        model = with_symbolic_sizes(model)
    assert_agree(onnx_backend.run_model(model, feeds, target="opencl"), graph.expected())
