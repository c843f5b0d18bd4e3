"""Whole networks and ONNX's node tests on the GPU targets."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import detectors
import tilewright as tw
from benchmarks.settings import Settings, read_feeds
from gpus import assert_no_spills, require
from onnx_models import assert_agree, check_stored_test, floats, reference_session

pytestmark = pytest.mark.slow

NETWORKS = ["resnet18", "mobilenet_v2", "minilm", "ultraface", "ssd"]
IMPORT_TESTS = Path(__file__).parent.parent / "import"
NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"


@pytest.fixture(params=NETWORKS)
def network(request):
    """A model, its feeds and its outputs."""
    if request.param == "ssd":
        graph, feeds, expected = detectors.ssd(side=96)
        return graph, feeds, [expected]
    if request.param == "ultraface":
        path = request.getfixturevalue("models") / "ultraface_rfb_320.onnx"
        feeds = {"input": np.tanh(floats(1, 3, 240, 320))}
    else:
        cache = Path(os.environ.get("TILEWRIGHT_CACHE", Path.home() / ".cache/tilewright"))
        (path,) = Settings(None, [], [], 0, cache / "models").model_files(request.param)
        feeds = read_feeds(path)
    return path, feeds, reference_session(path).run(None, feeds)


@pytest.mark.parametrize("target", ["opencl", "cuda"])
def test_a_network_agrees_with_no_kernel_on_the_cpu(network, target):
    if target == "cuda":
        require("cuda")
    source, feeds, expected = network
    model = tw.compile(source, target=target)
    assert {kernel.device for kernel in model.kernels} == {target}
    assert_agree(model.run(feeds), expected)


@pytest.mark.parametrize("arch", [80, 90])
def test_a_network_compiles_for_cuda_without_spills(network, arch, workdir):
    require("nvrtc")
    assert_no_spills(tw.compile(network[0], target=f"cuda -arch=sm_{arch}"))


@pytest.mark.parametrize("name", (IMPORT_TESTS / "passing_node_tests.txt").read_text().split())
def test_node_test_passes(name):
    # The inverse DFT's test stores the rounding of one float32 FFT.
    check_stored_test(NODE_TESTS / name, atol=1e-6 if "dft" in name else 1e-7, target="opencl")
