"""Histograms, and other sums at indices that data chooses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from kernels import run, whole_numbers
from tilewright import _operators, ops, te

BOTH = pytest.mark.parametrize("target", ["host", pytest.param("opencl", marks=pytest.mark.slow)])


def counts(x, bins):
    return np.bincount(x[(x >= 0) & (x < bins)].ravel(), minlength=bins)


@pytest.mark.parametrize(
    ("target", "dtype", "bins"),
    [
        ("host", "uint8", 256),
        ("host", "int32", 10),
        ("host", "int16", 3000),
        ("opencl", "int32", 10),
    ],
)
def test_a_histogram_counts_the_values_in_its_range(target, dtype, bins):
    X = te.placeholder((te.var("height"), te.var("width")), dtype)
    model = tw.build(tw.auto_schedule([X], [te.histogram(X, bins)], target))
    for shape in [(0, 5), (1, 1), (3, 7), (301, 703)]:
        x = whole_numbers(shape, dtype, 256 if dtype == "uint8" else bins + 5)
        assert_array_equal(run(model, x), counts(x, bins))


def test_float_sums_do_not_depend_on_the_threads():
    X, k = te.placeholder(300_001), te.reduce_axis(300_001)
    H = te.scatter_add(16, (X[k] * 16).astype("int32"), X[k], k, name="H")
    s = tw.auto_schedule([X], [H])
    assert "parallel" in str(s)
    x = np.random.default_rng(0).random(300_001, np.float32)
    first, *others = (run(s, x, threads=threads) for threads in (1, 2, 5))
    assert_allclose(first, np.bincount((x * 16).astype(int), x), 1e-5)
    assert_array_equal(others, [first, first])
    with pytest.raises(tw.InvalidInput, match="it is 16, and the size of the axis is 16"):
        run(s, np.ones_like(x))


@BOTH
@pytest.mark.parametrize("rows", [40, te.var("rows")])
def test_whole_rows_are_added_where_data_says(target, rows):
    G, ids = te.placeholder((rows, 21)), te.placeholder(rows, "int64")
    n, c = te.reduce_axis(rows), te.reduce_axis(21)
    table = te.scatter_add((9, 21), (ids[n], c), G[n, c], (n, c), where=ids[n] != -1)
    model = tw.build(tw.auto_schedule([G, ids], [table], target))
    g = whole_numbers((40 if isinstance(rows, int) else 5000, 21))
    at = np.random.randint(-1, 9, len(g))
    expected = np.zeros((10, 21))
    np.add.at(expected, at, g)
    assert_array_equal(run(model, g, at), expected[:9])
    for wrong in (9, -2, 2**63 - 1, -(2**63)):
        with pytest.raises(tw.InvalidInput, match="out of bounds"):
            run(model, g, np.full(len(g), wrong))


@BOTH
def test_each_channel_has_its_own_histogram(target):
    X = te.placeholder((200, 190, 3), "uint8")
    y, x, c = (te.reduce_axis(size) for size in X.shape)
    H = te.scatter_add((3, 256), (c, X[y, x, c]), te.cast(1, "int32"), (y, x, c))
    image = whole_numbers(X.shape, "uint8", 256)
    found = run(tw.auto_schedule([X], [H], target), image, target=target)
    assert_array_equal(found, [counts(image[..., c], 256) for c in range(3)])


def test_an_operator_counts_and_is_folded():
    tw.register_op("Count", lambda X, bins: te.histogram(X, bins))
    x, graph = whole_numbers(100, "int32"), tw.Graph()
    graph.output("y", ops.Count(ops.negative(graph.input("x", ("n",), "int32")), bins=6))
    graph.output("folded", ops.Count(graph.constant(x), bins=6))
    del _operators.registered["Count"]
    assert [node.op for node in graph.nodes].count("Count") == 1
    assert_array_equal(run(tw.compile(graph), x), [counts(-x, 6), counts(x, 6)])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda X, k: te.histogram(X, 4), "counts integers"),
        (lambda X, k: te.scatter_add(4, X[k], 1, k), "no integer"),
        (lambda X, k: te.scatter_add((4, 4), k, 1, k), "1 indices for 2 axes"),
        (lambda X, k: te.scatter_add(4, k, X[k] > 0, k), "adds bool"),
        (lambda X, k: te.scatter_add(4, k, 1, (k, k)), "distinct axes"),
        (lambda X, k: te.scatter_add(4, k, 1, (k, te.reduce_axis(k))), "extent varies"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(tw.InvalidModel, match=message):
        mistake(te.placeholder(4), te.reduce_axis(4))


def test_an_axis_that_ends_before_it_starts_has_no_points():
    height, width = te.var("height"), te.var("width")
    X = te.placeholder((height, width), "int32")
    y, x = te.reduce_axis((2, height)), te.reduce_axis((2, width))
    H = te.scatter_add(4, X[y, te.clamp(x, 0, width - 1)], 1, (y, x))
    model = tw.build(tw.auto_schedule([X], [H]))
    for shape in [(5, 6), (5, 1), (1, 5), (1, 1)]:
        image = np.ones(shape, np.int32)
        assert_array_equal(run(model, image), counts(image[2:, 2:], 4))
