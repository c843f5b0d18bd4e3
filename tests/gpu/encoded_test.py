"""Encoded weights on the first OpenCL device."""

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from encoded_weights import model_of, stored, weight_bytes
from onnx_models import assert_agree, floats, make_model, reference_session


@pytest.mark.parametrize(("kind", "rows"), [("float16", 33), ("uint8", 1), ("int4", 33)])
def test_a_tied_table_is_decoded_on_the_device(kind, rows, workdir):
    table = stored(kind, "table", (1200, 64), channels=0, depth=1)
    nodes = [
        make_node("Gather", ["table", "ids"], ["e"]),
        make_node("Tanh", ["e"], ["h"]),
        make_node("Gemm", ["h", "table"], ["y"], transB=1),
    ]
    feeds = {"ids": np.random.randint(0, 1200, rows)}
    model = tw.compile(model_of([table], nodes, feeds), target="opencl")
    assert_agree(model.run(feeds), [np.tanh(table.floats[feeds["ids"]]) @ table.floats.T])
    assert weight_bytes(model) < table.floats.nbytes * 0.6


@pytest.mark.parametrize(("kind", "rows"), [("float32", 1), ("uint4", 12)])
def test_products_of_different_heights_share_their_weights(kind, rows, workdir):
    w = stored(kind, "w", (1000, 1416))
    nodes = [make_node("MatMul", [x, "w"], [f"{x}w"]) for x in "xv"]
    nodes.append(make_node("Concat", ["xw", "vw"], ["y"], axis=0))
    feeds = {"x": floats(200, 1000), "v": floats(rows, 1000)}
    model = tw.compile(model_of([w], nodes, feeds), target="opencl")
    assert_agree(model.run(feeds), [np.concatenate([*feeds.values()]) @ w.floats])
    assert weight_bytes(model) < 1.3 * w.bytes


def test_a_convolution_of_one_pixel_shares_its_filters(workdir):
    w, feeds = floats(250, 200, 3, 3), {"x": floats(1, 200, 9, 9), "v": floats(1, 200, 1, 1)}
    nodes = [make_node("Conv", [x, "w"], [f"{x}w"], pads=[1] * 4) for x in feeds]
    source = make_model(nodes, feeds, ["xw", "vw"], {"w": w})
    model = tw.compile(source, target="opencl")
    assert_agree(model.run(feeds), reference_session(source).run(None, feeds))
    assert weight_bytes(model) < 1.3 * w.nbytes


def test_a_convolution_is_decoded_on_the_device(workdir):
    w = stored("int8", "w", (256, 96, 1, 1), channels=0)
    feeds = {"x": floats(1, 96, 6, 7)}
    model = tw.compile(
        model_of([w], [make_node("Conv", ["x", "w"], ["y"])], feeds), target="opencl"
    )
    assert_agree(model.run(feeds), [np.einsum("nchw,oc->nohw", feeds["x"], w.floats[:, :, 0, 0])])
    assert weight_bytes(model) < w.floats.nbytes * 0.6
