"""Reductions over several values at once."""

import contextlib
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from gpus import require
from kernels import run, whole_numbers
from standin import Standin
from tilewright import _operators, ops, te


def greater_or_earlier(a, b):
    first = (a[1] > b[1]) | ((a[1] == b[1]) & (a[0] < b[0]))
    return te.select(first, a[0], b[0]), te.select(first, a[1], b[1])


def join_moments(a, b):
    count = a[0] + b[0]
    step, share = b[1] - a[1], b[0] / te.maximum(count, 1)
    return count, a[1] + step * share, a[2] + b[2] + step * step * a[0] * share


argmax = te.comm_reducer(greater_or_earlier, (2**62, -100))
moments = te.comm_reducer(join_moments, lambda *types: [te.cast(0, t) for t in types])


def best_of(X):
    k = te.reduce_axis(X.shape[1])
    return te.compute(X.shape[0], lambda i: argmax((k, X[i, k]), axis=k), name="best")


def mean_and_variance(X):
    def both(i):
        count, mean, squares = moments((1.0, X[i, k], 0.0), axis=k)
        return mean, squares / count

    k = te.reduce_axis(X.shape[1])
    return te.compute(X.shape[0], both)


def assert_best(results, x):
    assert_array_equal(results[0], x.argmax(1))
    assert_array_equal(results[1], x.max(1))


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("host", "float32"), ("host", "int8"), ("host", "float16"), ("opencl", "float32")],
)
def test_an_argmax_gives_its_value_too(target, dtype):
    X = te.placeholder((te.var("rows"), te.var("length")), dtype)
    model = tw.build(tw.auto_schedule([X], best_of(X), target))
    assert [output.name for output in model.outputs] == ["best_0", "best_1"]
    for shape in [(3, 1), (5, 301)]:
        x = whole_numbers(shape, dtype, 50)
        assert_best(run(model, x), x)


@pytest.mark.parametrize(
    ("target", "shape"), [("host", (9, 5)), ("host", (1, 40_000)), ("opencl", (1, 40_000))]
)
def test_one_pass_gives_a_mean_and_a_variance(target, shape):
    X = te.placeholder(shape)
    s = tw.auto_schedule([X], mean_and_variance(X), target)
    x = np.random.normal(1000, 1, shape).astype(np.float32)
    mean, variance = run(s, x, target=target)
    assert_allclose(mean, x.mean(1, np.float64), 1e-5)
    assert_allclose(variance, x.var(1, np.float64), 2e-3)


@pytest.mark.parametrize("seed", range(12))
def test_no_steps_change_the_result(seed):
    dice = random.Random(seed)
    X = te.placeholder((7, dice.choice([45, te.var("length")])))
    position, value = best_of(X)
    s = tw.Schedule([X], [te.compute(7, lambda i: position[i] * 100 + value[i].astype("int64"))])
    stages = ["best_reduce"]
    steps = [
        lambda stage, loops: s.split(dice.choice(loops), dice.choice([2, 4, 8])),
        lambda stage, loops: s.split(loops[-1], dice.choice([3, 16])),
        lambda stage, loops: stages.append(s.rfactor(dice.choice(loops))),
        lambda stage, loops: stages.append(s.cache_write(stage)),
        lambda stage, loops: stages.append(s.cache_read(stage, panel=4)),
        lambda stage, loops: s.reorder(*dice.sample(loops, len(loops))),
        lambda stage, loops: s.compute_at(stage, dice.choice(s.get_loops(dice.choice(stages)))),
        lambda stage, loops: s.vectorize(loops[-1]),
        lambda stage, loops: s.unroll(loops[-1]),
        lambda stage, loops: s.parallel(loops[0]),
    ]
    for _ in range(14):
        stage = dice.choice(stages)
        with contextlib.suppress(tw.ScheduleError):
            dice.choice(steps)(stage, s.get_loops(stage))
    assert len(s.trace) > 3
    x = whole_numbers((7, 45), seed=seed)
    assert_array_equal(run(s, x), x.argmax(1) * 100 + x.max(1))


def test_where_skips_points_and_guards_their_indices():
    X, at = te.placeholder(5), te.placeholder(4, "int64")
    k = te.reduce_axis(4)
    both = te.compute((), lambda: argmax((k, X[at[k]]), k, where=at[k] < 5))
    assert run(tw.Schedule([X, at], both), np.float32([9, 1, 7, 3, 5]), [1, 8, 2, 4]) == [2, 7]


def test_an_operator_reduces_tuples_and_folds_them():
    tw.register_op("Best", best_of)
    tw.register_op("Position", lambda X: best_of(X)[0])
    x, graph = whole_numbers((4, 33)), tw.Graph()
    given = graph.input("x", ("rows", 33))
    results = [*ops.Best(ops.negative(given)), *ops.Best(graph.constant(x)), ops.Position(given)]
    del _operators.registered["Best"], _operators.registered["Position"]
    assert [node.op for node in graph.nodes].count("Best") == 1
    for i, result in enumerate(results):
        graph.output(str(i), result)
    found = run(tw.compile(graph), x)
    assert_best(found[:2], -x)
    assert_best(found[2:4], x)
    assert_array_equal(found[4], x.argmax(1))


def test_the_threads_of_a_warp_exchange_tuples(workdir):
    require("nvrtc")
    X = te.placeholder((3, 700), "int8", name="X")
    model = tw.build(tw.auto_schedule([X], best_of(X), "cuda -arch=sm_80"))
    assert "shfl_xor" in model.source("device")
    x = whole_numbers(X.shape, "int8", 90)
    assert_best(Standin(model).run({"X": x}), x)


def mean(a, b):
    return a[0] + b[0], (a[0] * a[1] + b[0] * b[1]) / (a[0] + b[0])


@pytest.mark.parametrize(
    ("combine", "identity", "message"),
    [
        (mean, (0, 0), "must give `identity` when that meets itself"),
        (lambda a, b: (a[0] + b[0], a[1] - b[1]), (0, 0), "must leave a value as it is"),
        (lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (1, 0), "must be commutative"),
        (lambda a, b: a[0] + b[0], (0, 0), "has 2 values, but its `combine` gives 1"),
        (lambda a, b: (a[0] + b[0], a[1] < b[1]), (0, 0), "value 1 .* float32, but .* bool"),
        (mean, 0, "has 2 values, but its `identity` gives 1"),
    ],
)
def test_a_combine_that_schedules_would_break_is_refused(combine, identity, message):
    X, k = te.placeholder(4), te.reduce_axis(4)
    with pytest.raises(tw.InvalidModel, match=message):
        te.reduce((1.0, X[k]), k, combine, identity)


def test_an_unmarked_reduction_of_tuples_keeps_its_order():
    def first_greatest(a, b):
        return te.select(a[1] >= b[1], a[0], b[0]), te.maximum(a[1], b[1])

    X, k = te.placeholder((4, 1000)), te.reduce_axis(1000)
    Y = te.compute(4, lambda i: te.reduce((k, X[i, k]), k, first_greatest, (-1, -9))[0], name="Y")
    s = tw.Schedule([X], [Y])
    s.parallel(s.get_loops("Y_reduce")[0])
    x = np.zeros(X.shape, np.float32)
    x[:, [5, 32]] = 1
    assert_array_equal(run(s, x), x.argmax(1))
