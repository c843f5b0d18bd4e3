"""A run reads its index checks once, and still names the first node that failed."""

import numpy as np
import pytest

import tilewright as tw
from onnx_models import parse


def test_the_first_of_several_faults_is_reported_and_none_lingers():
    model = parse("""m (float[4] x, int64[3] i, int64[2] j) => (float y, float z)
                       <int64 axis = {0}> {
        [first] a = Gather(x, i)
        y = CumSum(a, axis)
        [second] z = Gather(y, j)
    }""")
    compiled = tw.compile(model, target="opencl")
    good = {"x": np.float32([1, 2, 4, 8]), "i": np.array([3, 0, 1]), "j": np.array([2, 0])}
    bad_i, bad_j = {"i": np.array([0, 9, 0])}, {"j": np.array([7, 0])}
    for bad, message in [
        (bad_j, '"second".* it is 7'),
        (bad_i | bad_j, '"first".* it is 9'),
        (bad_i, '"first".* it is 9'),
    ]:
        with pytest.raises(tw.InvalidInput, match=message):
            compiled.run(good | bad)
        assert compiled.run(good)[1].tolist() == [11, 8]


def test_a_loop_that_only_a_fault_keeps_going_ends():
    """A bad index reads as the first element, and so would never stop it."""
    model = parse("""m (bool[2] goes, int64 at, int64 most, bool go, float x) => (float y) {
        y = Loop(most, go, x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
            [pick] d = Gather(goes, at)
            w = Neg(v)
        }>
    }""")
    feeds = {
        "goes": np.array([True, False]),
        "at": 2,
        "most": 2**60,
        "go": True,
        "x": np.float32(1),
    }
    with pytest.raises(tw.InvalidInput, match=r'"pick".* it is 2'):
        tw.compile(model, target="opencl").run({name: np.asarray(x) for name, x in feeds.items()})
