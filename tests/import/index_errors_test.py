"""An index out of range names its node, its value and its limit."""

import numpy as np
import pytest

import tilewright as tw
from onnx_models import floats, parse, with_constants

# With the shape of their indices, whose odd places point into the axis of size 5.
OPERATORS = [
    ("Gather<axis = 1>(x, at)", (37,)),
    ("GatherElements<axis = 1>(x, at)", (3, 37)),
    ("GatherND(x, at)", (37, 2)),
    ("ScatterElements<axis = 1>(x, at, new)", (3, 37)),
    ("ScatterND(x, at, new)", (37, 2)),
]


def message(value):
    return f'^node "pick": an index is out of range: it is {value}, and the size of the axis is 5$'


@pytest.mark.parametrize("target", ["host", "opencl"])
@pytest.mark.parametrize(("operator", "shape"), OPERATORS)
def test_the_message_has_the_node_the_value_and_the_limit(operator, shape, target):
    new = shape[:1] if "ND" in operator else shape
    model = parse(f"""
        g (float[n, m] x, int64{list(shape)} at, float{list(new)} new) => (float[] y) {{
          [pick] picked = {operator}
          [other] y = Neg(picked)
        }}""")
    compiled = tw.compile(model, target=target)
    feeds = {"x": floats(3, 5), "at": np.zeros(shape, np.int64), "new": floats(*new)}
    for value, place in [(5, 1), (-6, 21), (2**40, -1)]:
        at = feeds["at"].copy()
        at.flat[place] = value
        with pytest.raises(tw.InvalidInput, match=message(value)):
            compiled.run(feeds | {"at": at})
    assert np.isfinite(compiled.run(feeds)[0]).all()


def test_threads_that_all_meet_one_report_one_of_them():
    model = parse("g (float[5] x, int32[n] at) => (float[n] y) { [pick] y = Gather(x, at) }")
    at = np.random.choice([70, 90], 1 << 18).astype(np.int32)
    with pytest.raises(tw.InvalidInput, match=message("[79]0")):
        tw.compile(model, threads=4).run({"x": floats(5), "at": at})


def test_an_index_that_is_known_when_compiling():
    model = parse("g (float[5] x, int64[2] at) => (float[2] y) { [pick] y = Gather(x, at) }")
    with pytest.raises(tw.Error, match=r'"pick".*it is 8, and the size of the axis is 5'):
        tw.compile(with_constants(model, {"x": floats(5), "at": np.array([1, 8])})).run({})


def test_a_kernel_of_the_user_names_the_axis_that_is_wrong():
    table = tw.te.placeholder((3, 5), name="table")
    at = tw.te.placeholder((4, 2), "int32", name="at")
    picked = tw.te.compute((4,), lambda i: table[at[i, 0], at[i, 1]], name="picked")
    model = tw.build(tw.auto_schedule([table, at], [picked]))
    for pair, text in [((3, 0), "it is 3, .* is 3"), ((2, -1), "it is -1, .* is 5")]:
        with pytest.raises(tw.InvalidInput, match=text):
            model.run({"table": floats(3, 5), "at": [(0, 0), (2, 4), pair, (1, 1)]})
