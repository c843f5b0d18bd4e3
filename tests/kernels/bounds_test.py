"""An index that may leave its tensor is refused or guarded, and so is an impossible size."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from kernels import run
from tilewright import te

X = np.arange(8, dtype=np.float32)


@pytest.mark.parametrize(("offset", "ends"), [(1, "1 to 8"), (-1, "-1 to 6")])
def test_an_index_that_certainly_leaves_is_refused_when_building(offset, ends):
    A = te.placeholder(8, name="A")
    B = te.compute(8, lambda i: A[i + offset], name="B")
    with pytest.raises(
        tw.InvalidModel, match=f'"B" reads "A" out of bounds.* {ends}, but the size is 8'
    ):
        tw.build(tw.Schedule([A], [B]))


def test_inlining_does_not_hide_a_bad_index():
    A = te.placeholder(8)
    B = te.compute(4, lambda i: A[i])
    s = tw.Schedule([A], [te.compute(4, lambda i: B[i + 1])])
    s.compute_inline(B)
    with pytest.raises(tw.InvalidModel, match="out of bounds"):
        tw.build(s)


def test_a_select_guards_an_index_at_no_further_cost():
    A = te.placeholder(8)
    B = te.compute(10, lambda i: te.select((i >= 1) & (i < 9), A[i - 1], -1))
    model = tw.build(tw.auto_schedule([A], [B]))
    assert_array_equal(run(model, X), np.pad(X, 1, constant_values=-1))
    assert "require" not in model.source("loops")


def test_an_index_that_is_always_bad_fails_only_where_it_is_chosen():
    A = te.placeholder(te.var("n"))
    model = tw.build(
        tw.Schedule([A], [te.compute(A.shape, lambda i: te.select(i < 4, A[i], A[-1 - i]))])
    )
    assert_array_equal(run(model, X[:4]), X[:4])
    with pytest.raises(tw.InvalidInput, match="out of bounds"):
        run(model, X)


def test_symbolic_sizes_are_checked_once_before_the_loops():
    A, B = te.placeholder(te.var("n"), name="A"), te.placeholder(te.var("m"), name="B")
    model = tw.build(tw.auto_schedule([A, B], [te.compute(A.shape, lambda i: A[i] + B[i])]))
    assert "require" not in model.source("loops")
    assert_array_equal(run(model, X[:3], X), 2 * X[:3])
    assert run(model, X[:0], X[:0]).shape == (0,)
    with pytest.raises(tw.InvalidInput, match="runs from 0 to 7, but the size is 3"):
        run(model, X, X[:3])


@pytest.mark.parametrize("make", [tw.Schedule, tw.auto_schedule])
def test_an_index_from_data_is_checked_in_each_run(make):
    A, index = te.placeholder(8, name="A"), te.placeholder(3, "int64")
    model = tw.build(make([A, index], [te.compute(3, lambda i: A[index[i]])]))
    for bad in (8, -1, 2**62, -(2**63)):
        with pytest.raises(tw.InvalidInput, match='reads "A" at an index that is out of bounds'):
            run(model, X, np.array([0, bad, 1]))
    assert_array_equal(run(model, X, np.array([7, 0, 3])), [7, 0, 3])


def test_a_size_that_turns_out_negative_or_huge_fails_the_run():
    n = te.var("n")
    A = te.placeholder(n)
    short = tw.build(tw.Schedule([A], [te.compute(n - 2, lambda i: A[i], name="B")]))
    with pytest.raises(tw.InvalidInput, match='"B" has the negative size -1'):
        run(short, X[:1])
    wide = tw.build(tw.Schedule([A], [te.compute((n,) * 4, lambda *i: A[i[0]])]))
    with pytest.raises(tw.InvalidInput, match="too large"):
        run(wide, np.zeros(2**16, np.float32))


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda A: te.compute(te.var("m"), lambda i: A[0]), 'size "m" does not follow'),
        (lambda A: te.compute(8, lambda i: A[te.reduce_axis(2)]), "outside of any reduction"),
        (lambda A: te.compute(8, lambda i: te.placeholder(8)[i]), "not among the inputs"),
        (lambda A: te.compute((2**40, 2**40), lambda i, j: A[0]), "too large"),
        (lambda A: A, "is a placeholder"),
    ],
)
def test_an_incomplete_program_is_refused(output, message):
    A = te.placeholder(8)
    with pytest.raises(tw.InvalidModel, match=message):
        tw.build(tw.Schedule([A], [output(A)]))


def test_depth_has_a_limit():
    def repeat(step, value):
        for _ in range(20_000):
            value = step(value)

    A = te.placeholder(8)
    with pytest.raises(tw.Unsupported, match="1000 deep"):
        repeat(te.sqrt, A[0])
    with pytest.raises(tw.Unsupported, match="10000 operations"):
        repeat(lambda T: te.compute(8, lambda i: T[i] + 1), A)
