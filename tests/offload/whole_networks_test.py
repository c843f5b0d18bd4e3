"""The benchmark networks under outside libraries, run from a saved library in a new process."""

import os
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from benchmarks.settings import Settings, read_feeds
from onnx_models import assert_agree, reference_session
from programs import tilewright_run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "option", "library"),
    [
        ("mobilenet_v2", "offload", "dnnl"),
        ("resnet50", "offload", "dnnl"),
        ("minilm", "libs", "dnnl"),
        ("minilm", "libs", "cblas"),
    ],
)
def test_a_saved_network_agrees_with_onnx_runtime(name, option, library, workdir):
    cache = Path(os.environ.get("TILEWRIGHT_CACHE", Path.home() / ".cache/tilewright"))
    (path,) = Settings(None, [], [], 0, cache / "models").model_files(name)
    model = tw.compile(path, **{option: library})
    products = [k for k in model.kernels if {"matmul", "conv2d"} & set(k.ops)]
    assert {kernel.device for kernel in products} == {library}
    assert option == "libs" or len(model.kernels) <= 5
    model.save("model.so")
    tilewright_run("run", "model.so", "--inputs", path.with_suffix(".npz"), "--output", "out.npz")
    with np.load("out.npz") as found:
        assert_agree(list(found.values()), reference_session(path).run(None, read_feeds(path)))
