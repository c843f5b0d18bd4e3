"""Random graphs against ONNX Runtime. TILEWRIGHT_SEEDS=FIRST:END tries other ones."""

import os

import pytest

from onnx_models import assert_agree, with_symbolic_sizes
from random_graphs import RandomGraph
from tilewright import onnx_backend

SEEDS = range(*map(int, os.environ.get("TILEWRIGHT_SEEDS", "0:24").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_build_agrees_with_onnx_runtime(seed):
    graph = RandomGraph(seed, steps=1 + seed % 8)
    everything = list(graph.operands)
    some = [name for name in everything if graph.chance(0.7)]
    for constants, symbolic, optimize in [
        (everything, False, "speed"),
        ([], False, "speed"),
        (some, True, "speed"),
        (some, seed % 2 == 1, "none"),
    ]:
        model, feeds = graph.variant(constants)
        if symbolic:
            model = with_symbolic_sizes(model)
        outputs = onnx_backend.run_model(model, feeds, optimize=optimize)
        assert_agree(outputs, graph.expected(), tolerance=5e-4)
