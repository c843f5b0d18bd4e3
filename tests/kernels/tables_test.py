"""Constant tables and scalar parameters."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from kernels import run, whole_numbers
from targets import IS_X86
from tilewright import _implementations, _operators, ops, te

BOTH = pytest.mark.parametrize("target", ["host", "opencl"])
SQUARES = np.arange(256, dtype=np.int32) ** 2
MATRIX = whole_numbers((48, 40))


@pytest.fixture(autouse=True)
def forget_registered_operators():
    yield
    _operators.registered.clear()
    _implementations.registered.clear()


def look_up(X, array=SQUARES):
    table = te.constant(array)
    return te.compute(X.shape, lambda *i: table[X[i]], name="Y")


def times_matrix(X):
    W, k = te.constant(MATRIX), te.reduce_axis(48)
    return te.compute((X.shape[0], 40), lambda i, j: te.sum(X[i, k] * W[k, j], k), name="Y")


@BOTH
def test_a_table_is_copied_and_saved_with_the_library(target, workdir):
    array = SQUARES.copy()
    X = te.placeholder(te.var("n"), "uint8", name="X")
    Y = look_up(X, array[::-1])
    array[:] = 0
    tw.build(tw.auto_schedule([X], [Y], target)).save("table.so")
    model, x = tw.load("table.so"), whole_numbers(1000, "uint8", 256)
    assert [given.name for given in model.inputs] == ["X"]
    assert_array_equal(run(model, x), SQUARES[::-1][x])


@pytest.mark.skipif(not IS_X86, reason="the list is of x86's levels")
def test_a_library_for_several_cpus_stores_a_table_once(workdir):
    X, x = te.placeholder(100, "uint8"), whole_numbers(100, "uint8", 256)
    model = tw.build(tw.auto_schedule([X], [look_up(X)], "x86-64"))
    model.save("table.so")
    assert Path("table.so").read_bytes().count(SQUARES.tobytes()) == 1
    assert_array_equal(run(model, x), SQUARES[x])


def test_a_tables_type_follows_its_numbers():
    given = [([1, 2.5], None), ([[1], [2]], None), (True, None), ([1], "uint8"), (np.ones(2), None)]
    types = [te.constant(*arguments).dtype.name for arguments in given]
    assert types == ["float32", "int64", "bool", "uint8", "float64"]
    for wrong in (["a"], [[1], [2, 3]], None):
        with pytest.raises(tw.InvalidInput, match="the table"):
            te.constant(wrong)
    with pytest.raises(tw.InvalidInput, match="uint8 cannot"):
        te.constant([256], "uint8")


def test_indices_into_a_table_are_checked():
    X = te.placeholder(2, "int32")
    with pytest.raises(tw.InvalidInput, match='reads "constant" at an index that is out of bounds'):
        run(tw.Schedule([X], [look_up(X)]), np.int32([0, 256]))


def test_steps_treat_a_table_as_an_input_and_replay():
    X = te.placeholder((7, 48))
    Y = times_matrix(X)
    s, again = tw.Schedule([X], [Y]), tw.Schedule([X], [Y])
    s.cache_read("constant")
    s.vectorize(s.get_loops(Y)[1])
    again.replay(s.trace.to_json())
    x = whole_numbers((7, 48))
    assert_array_equal(run(again, x), x @ MATRIX)


@BOTH
def test_operators_with_other_tables_share_code_but_not_results(target):
    tw.register_op("Squares", lambda X, plus: look_up(X, SQUARES + plus))
    graph = tw.Graph()
    for name, plus in {"a": 0, "b": 1, "c": 0}.items():
        graph.output(name, ops.Squares(graph.input(f"x{name}", ("n",), "uint8"), plus=plus))
    graph.output("folded", ops.Squares(graph.constant(np.uint8([3, 4])), plus=2))
    x = whole_numbers(50, "uint8", 256)
    *results, folded = run(tw.compile(graph, target=target), x, x, x)
    assert_array_equal(results, [SQUARES[x], SQUARES[x] + 1, SQUARES[x]])
    assert folded.tolist() == [11, 18]


def test_a_table_stays_where_it_is_when_nodes_are_fused():
    def shift(X):
        table = te.constant(MATRIX)
        return te.compute(X.shape, lambda i, j: X[i, j] + table[i, j])

    tw.register_op("Shift", shift)
    weights, x = whole_numbers((9, 40)), whole_numbers((48, 9))
    graph = tw.Graph()
    shifted = ops.Shift(ops.matmul(graph.input("x", x.shape), weights))
    graph.output("y", ops.transpose(shifted, perm=[1, 0]))
    assert_array_equal(run(tw.compile(graph), x), (x @ weights + MATRIX).T)


def test_an_implementation_schedules_its_table():
    def define(X):
        s = tw.Schedule([X], [times_matrix(X)])
        s.cache_read("constant")
        return s

    tw.register_op("Times", times_matrix)
    tw.register_implementation("Times", define)
    graph = tw.Graph()
    graph.output("y", ops.relu(ops.Times(ops.relu(graph.input("x", (7, 48))))))
    model, x = tw.compile(graph), whole_numbers((7, 48))
    assert "define" in [kernel.implementation for kernel in model.kernels]
    assert_array_equal(run(model, x), (x.clip(0) @ MATRIX).clip(0))


def test_kernels_and_operators_with_tables_are_tuned(workdir):
    X, x = te.placeholder((64, 48)), whole_numbers((64, 48))
    tw.register_op("Times", times_matrix)
    graph = tw.Graph()
    graph.output("y", ops.Times(graph.input("x", x.shape)))
    for source, build in [(tw.Schedule([X], [times_matrix(X)]), tw.build), (graph, tw.compile)]:
        report = tw.tune(source, records="records.jsonl", trials=2)
        assert (report.trials, report.failures) == (2, 0)
        assert_array_equal(run(build(source, records="records.jsonl"), x), x @ MATRIX)


@BOTH
def test_scalars_are_given_as_numbers(target):
    X = te.placeholder(te.var("n"), name="X")
    gain, shift = te.scalar("gain"), te.scalar("shift", "int32")
    Y = te.compute(X.shape, lambda i: gain * X[(i + shift.astype("int64")) % X.shape[0]])
    model, x = tw.build(tw.auto_schedule([X, gain, shift], [Y], target)), whole_numbers(37)
    for g, s in [(0.5, 3), (2, -40)]:
        assert_array_equal(model.run({"X": x, "gain": g, "shift": s})[0], g * np.roll(x, -s))
    with pytest.raises(tw.InvalidInput, match=r'"shift".*int32 cannot'):
        model.run({"X": x, "gain": 1, "shift": 0.5})


def test_a_scalar_must_be_listed_and_is_no_size():
    count = te.scalar("count", "int64")
    with pytest.raises(tw.InvalidModel, match='reads "count", which is not among the inputs'):
        tw.Schedule([], [te.compute(3, lambda i: i + count)])
    with pytest.raises(tw.InvalidModel, match="depends on data"):
        tw.build(tw.Schedule([count], [te.compute(count, lambda i: i)]))
