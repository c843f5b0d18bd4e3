"""Stages that are written as statements."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from kernels import run, whole_numbers
from tilewright import te


def sorted_rows(X):
    rows, length = X.shape
    b = te.Builder(rows)
    (i,) = b.axes
    out = b.output(X.shape, X.dtype, name="sorted")
    place = b.local((), "int64")
    with b.loop(length) as j:
        item = b.let(X[i, j])
        place.value = j
        with b.loop_while(te.select(place.value > 0, out[i, place.value - 1] > item, False)):
            out[i, place.value] = out[i, place.value - 1]
            place.value -= 1
        out[i, place.value] = item
    return b.finish()[0]


def test_a_schedule_arranges_the_independent_axes():
    X = te.placeholder((te.var("rows"), te.var("length")))
    Y = sorted_rows(X)
    s = tw.Schedule([X], [te.compute(Y.shape, lambda i, j: Y[i, j] * 2)])
    (rows,) = s.get_loops("sorted")
    outer, inner = s.split(rows, [None, 3])
    s.parallel(outer)
    with pytest.raises(tw.ScheduleError, match="has statements"):
        s.vectorize(inner)
    x = whole_numbers((10, 17))
    assert_array_equal(run(s, x), 2 * np.sort(x))


def test_a_stage_may_have_several_results():
    X = te.placeholder(9, "int32")
    b = te.Builder()
    totals, negatives = b.output(9, "int32"), b.output((), "int64")
    negatives.value = 0
    with b.loop(9) as j:
        with b.when(j == 0):
            totals[j] = X[j]
        with b.otherwise():
            totals[j] = totals[j - 1] + X[j]
        negatives.value += (X[j] < 0).astype("int64")
    x = whole_numbers(9, "int32")
    found, count = run(tw.auto_schedule([X], b.finish()), x)
    assert_array_equal(found, x.cumsum())
    assert count == (x < 0).sum()


def test_a_store_out_of_bounds_fails_the_run():
    X = te.placeholder(4, "int32")
    b = te.Builder()
    counts = b.output(3, "int32", name="counts")
    with b.loop(3) as j:
        counts[j] = 0
    with b.loop(4) as j:
        counts[X[j]] += 1
    model = tw.build(tw.Schedule([X], b.finish()))
    assert_array_equal(run(model, np.array([2, 0, 2, 2], np.int32)), [1, 0, 3])
    with pytest.raises(tw.InvalidInput, match='"counts" at an index that is out of bounds'):
        run(model, np.array([2, 0, 2**30, 2], np.int32))


def test_a_search_that_runs_off_the_end_stops():
    X = te.placeholder(4, "int32")
    b = te.Builder()
    place = b.output((), "int64")
    place.value = 0
    with b.loop_while(X[place.value] != 5):
        place.value += 1
    model = tw.build(tw.Schedule([X], b.finish()))
    assert run(model, np.array([1, 2, 5, 5], np.int32)) == 2
    with pytest.raises(tw.InvalidInput, match="out of bounds"):
        run(model, np.ones(4, np.int32))


def test_mistakes_are_refused_as_they_are_written():
    b = te.Builder()
    out = b.output(4)
    with b.loop(4) as j:
        out[j] = 0
    with pytest.raises(tw.InvalidModel, match="after the end of its block"):
        out[j] = 1
    with pytest.raises(tw.InvalidModel, match="cannot combine"):
        out[0] = te.cast(1, "int8")
    with pytest.raises(tw.InvalidModel, match="directly follow"), b.otherwise():
        pass
    b.finish()
    with pytest.raises(tw.InvalidModel, match="has finished"):
        out[0] = 1


@pytest.mark.parametrize(
    ("written", "read"),
    [(lambda i: 0, lambda i: 0), (lambda i: i + 1, lambda i: i), (lambda i: i, lambda i: i + 1)],
    ids=["total", "scan", "shift"],
)
def test_an_axis_that_is_certainly_not_independent_is_refused(written, read):
    b = te.Builder(independent=8)
    (i,) = b.axes
    out = b.output(9)
    out[written(i)] = out[read(i)] + 1
    with pytest.raises(tw.InvalidModel, match=r"axis 0 .* is not independent"):
        tw.build(tw.Schedule([], b.finish()))


def test_one_run_alone_may_write_a_shared_element():
    b = te.Builder(independent=4)
    (i,) = b.axes
    out = b.output(9, "int64")
    out[2 * i] = i
    out[2 * i + 1] = out[2 * i] + 10
    with b.when(i == 3):
        out[8] = -1
    assert run(tw.auto_schedule([], b.finish())).tolist() == [0, 10, 1, 11, 2, 12, 3, 13, -1]
