"""Small models with state, and what a stream of runs must give."""

import copy

import numpy as np
import pytest

import tilewright as tw
from onnx_models import parse

# The state is neither the last input nor the last output. An index out of range fails a run only
# after the next state has been written.
_RUNNING_SUM = """m (float[batch, 2] h_in, float[batch, 2] x, int64 index)
              => (float h_out, float y) {
    h_out = Add(h_in, x)
    y = Gather<axis = 1>(h_out, index) }"""

_HISTORY = """m (float[past, 2] h_in, float[n, 2] x, int64 index)
              => (float h_out, float y) {
    h_out = Concat<axis = 0>(h_in, x)
    y = Gather<axis = 1>(h_out, index) }"""

STATE = {"h_in": "h_out"}


def running_sum():
    return parse(_RUNNING_SUM)


def history():
    return parse(_HISTORY)


def frame(*values, index=1):
    return {"x": np.float32([[-value, value] for value in values]), "index": np.int64(index)}


def step(stream, *values):
    return stream.run(frame(*values))[0].tolist()


def check_streams(model, combine):
    """`combine` gives the output of `running_sum` or `history` after runs on the listed values."""
    first, second = model.session(), model.session()
    for count in range(1, 6):
        assert step(first, count) == combine(list(range(1, count + 1)))
    assert step(second, 10) == combine([10])
    assert step(model, 20) == combine([20])

    branch = copy.copy(second)
    with pytest.raises(tw.InvalidInput, match="out of range"):
        second.run(frame(99, index=2))
    assert step(second, 1) == combine([10, 1])
    assert step(branch, 2) == combine([10, 2])

    first.reset()
    assert step(copy.copy(first), 3) == step(first, 3) == combine([3])
    assert step(model, 4) == combine([20, 4])
    model.reset()
    assert step(model, 5) == combine([5])


CASES = {"sum": (running_sum, lambda values: [sum(values)]), "history": (history, list)}
