"""Moves that the default schedule turns into whole vectors, at sizes that leave remainders."""

import numpy as np
import pytest

import tilewright as tw
from onnx_models import floats, parse
from targets import RUNNABLE_TARGETS

pytestmark = pytest.mark.parametrize("target", RUNNABLE_TARGETS)


@pytest.mark.parametrize("dtype", ["bool", "float32", "int64"])
def test_transposes_move_whole_and_partial_tiles(target, dtype):
    perms = [(0, 2, 3, 1), (0, 3, 1, 2), (3, 1, 2, 0)]
    graph = tw.Graph()
    operand = graph.input("x", ("n", "c", "h", "w"), dtype)
    for number, perm in enumerate(perms):
        graph.output(f"y{number}", tw.ops.transpose(operand, perm=perm))
    model = tw.compile(graph, target=target)
    for shape in [(17, 35, 3, 41), (1, 70, 33, 35), (2, 3, 1, 2)]:
        x = np.random.randint(0, 2 if dtype == "bool" else 250, shape).astype(dtype)
        for found, perm in zip(model.run({"x": x}), perms, strict=True):
            np.testing.assert_array_equal(found, x.transpose(perm))


def test_a_formula_reads_several_operands_across_their_rows(target):
    text = """g (float[37, 50] a, float[37, 50] b, float[50, 37] c) => (y) {
        p = Mul(a, b) t = Transpose(p) y = Sub(t, c) }"""
    a, b, c = (np.random.randint(0, 99, s).astype(np.float32) for s in [(37, 50)] * 2 + [(50, 37)])
    (y,) = tw.compile(parse(text), target=target).run({"a": a, "b": b, "c": c})
    np.testing.assert_array_equal(y, (a * b).T - c)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_rows_are_padded_by_less_and_by_more_than_their_length(target, mode):
    text = f"""g (float[h, w] x) => (y) <int64[4] p = {{1, 11, 2, 3}}> {{
        y = Pad<mode="{mode}">(x, p) }}"""
    model = tw.compile(parse(text), target=target)
    for width in [1, 2, 11, 12, 13, 64, 101]:
        x = floats(5, width)
        np.testing.assert_array_equal(model.run({"x": x})[0], np.pad(x, [(1, 2), (11, 3)], mode))
