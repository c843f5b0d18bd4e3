"""Oclgrind interprets each kernel, and reports races, bad accesses and skipped barriers."""

import numpy as np
import pytest

import detectors
import tilewright as tw
from gpus import CASES, grind
from onnx_models import assert_agree
from tilewright import te


@pytest.mark.parametrize("name", CASES)
def test_each_schedule_is_clean(name, workdir):
    case = CASES[name]
    outputs, complaints = grind(case.compile("opencl"), case.feeds)
    assert complaints == ""
    case.check(outputs)


def test_an_ssd_network_is_clean(workdir):
    graph, feeds, expected = detectors.ssd(side=16)
    # With its optimiser, Oclgrind 21.10 gets the boxes wrong. Without it, and on PoCL, they agree.
    as_written = ("--build-options", "-cl-opt-disable")
    outputs, complaints = grind(tw.compile(graph, target="opencl"), feeds, *as_written)
    assert complaints == ""
    assert_agree(outputs, [expected])


def test_a_race_would_be_reported(workdir):
    x = te.placeholder((8,), name="x")
    builder = te.Builder()
    y = builder.output((1,))
    with builder.loop(8, independent=True) as i:
        y[0] = x[i]
    model = tw.build(tw.Schedule([x], builder.finish()), target="opencl")
    assert "data race" in grind(model, {"x": np.arange(8, dtype=np.float32)})[1]
