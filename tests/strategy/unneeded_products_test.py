"""An epilogue may turn out not to need the product that it was fused to."""

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from onnx_models import assert_agree, floats, make_model, reference_session, with_symbolic_sizes

PAD = {"pads": [1] * 4}
DROP = make_node("Where", ["no", "a", "x"], "y")
SCORES = [make_node("Transpose", "x", "k", perm=[0, 2, 1]), make_node("MatMul", "xk", "s")]
ATTEND = [make_node("Softmax", "m", "p"), make_node("MatMul", "px", "y")]
CASES = {
    "matmul": ([8, 16], [16, 16], [make_node("MatMul", "xw", "a"), DROP]),
    "3x3": ([1, 32, 16, 16], [32, 32, 3, 3], [make_node("Conv", "xw", "a", **PAD), DROP]),
    "depthwise": (
        [1, 16, 8, 8],
        [16, 1, 3, 3],
        [make_node("Conv", "xw", "a", group=16, **PAD), DROP],
    ),
    "triangle": (
        [2, 1, 16],
        [],
        [*SCORES, make_node("Trilu", ["s", "below"], "m", upper=0), *ATTEND],
    ),
    "scores": (
        [2, 16, 16],
        [16, 16],
        [*SCORES, make_node("Where", ["no", "s", "w"], "m"), *ATTEND],
    ),
    "weights": (
        [2, 16, 16],
        [16, 16],
        [
            *SCORES,
            make_node("Softmax", "s", "m"),
            make_node("Where", ["no", "m", "w"], "p"),
            ATTEND[1],
        ],
    ),
}


@pytest.mark.parametrize(
    ("target", "is_open"), [("host", False), ("host", True), ("opencl", False)]
)
@pytest.mark.parametrize("case", CASES)
def test_the_result_is_that_of_the_epilogue(case, target, is_open):
    shape, weights, nodes = CASES[case]
    feeds = {"x": floats(*shape)}
    constants = {"w": floats(*weights), "no": np.array(False), "below": np.array(-1)}
    model = make_model(nodes, feeds, "y", constants)
    compiled = tw.compile(with_symbolic_sizes(model) if is_open else model, target=target)
    assert_agree(compiled.run(feeds), reference_session(model).run(None, feeds))
