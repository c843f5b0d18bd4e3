"""CUDA on a real device. These skip without one."""

import pytest

import detectors
import tilewright as tw
from gpus import CASES, require
from onnx_models import assert_agree


@pytest.fixture(autouse=True)
def _device():
    require("cuda")
    require("nvrtc")


@pytest.mark.parametrize("name", CASES)
def test_each_schedule_gives_the_right_result(name):
    case = CASES[name]
    case.check(case.compile("cuda").run(case.feeds))


def test_an_ssd_network_agrees():
    graph, feeds, expected = detectors.ssd()
    assert_agree(tw.compile(graph, target="cuda").run(feeds), [expected])
