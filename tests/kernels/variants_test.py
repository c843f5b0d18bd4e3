"""`specialize` and `tensorize` on a CPU."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from kernels import matmul, run, targets, whole_numbers
from tilewright import _implementations, ops, te

VNNI = "llvm -mtriple=x86_64-linux-gnu -mcpu=cascadelake"
DOTPROD = "llvm -mtriple=aarch64-linux-gnu -mattr=+dotprod"


def cancelling_sum():
    """Its result tells the order of the sum: 1 in order, and 2 if even and odd terms are apart."""
    n = te.var("n")
    X, k = te.placeholder((n, 4), name="X"), te.reduce_axis(4)
    Y = te.compute(n, lambda i: te.sum(X[i, k], k), name="Y")
    return n, tw.Schedule([X], [Y])


def by_halves(s):
    s.rfactor(s.split(s.get_loops("Y")[1], factor=2)[1])


def order_at(model, rows):
    return set(run(model, np.tile(np.float32([1e9, 1, -1e9, 1]), (rows, 1))).tolist())


def test_a_variant_runs_where_its_condition_holds(tmp_path):
    n, s = cancelling_sum()
    by_halves(s.specialize((n > 2) & (n % 2 == 0)))
    tw.build(s).save(tmp_path / "sum.so")
    replayed = cancelling_sum()[1].replay(s.trace.to_json())
    for model in (tw.load(tmp_path / "sum.so"), tw.build(replayed)):
        assert [order_at(model, rows) for rows in (2, 3, 4, 6)] == [{1}, {1}, {2}, {2}]


def test_the_first_condition_that_holds_wins_and_variants_nest():
    n, s = cancelling_sum()
    few = s.specialize(n < 4)
    by_halves(s.specialize(n < 7))
    by_halves(few.specialize(n == 2))
    model = tw.build(s)
    assert [order_at(model, rows) for rows in (1, 2, 3, 5, 7)] == [{1}, {2}, {1}, {2}, {1}]


def test_a_condition_may_depend_on_the_threads():
    _, s = cancelling_sum()
    by_halves(s.specialize(s.threads > 1))
    assert [order_at(tw.build(s, threads=count), 3) for count in (1, 2)] == [{1}, {2}]


def test_a_variant_starts_with_the_steps_so_far_and_then_goes_its_own_way():
    A, B, C = matmul(te.var("n"), 5, 32)
    s = tw.Schedule([A, B], [C])
    i, j, k = s.get_loops(C)
    s.reorder(k, j)
    one = s.specialize(A.shape[0] == 1)
    snapshot = copy.copy(s)
    _, lane = one.split(j, factor=8)
    one.vectorize(lane)
    s.split(i, factor=2)
    assert (len(one.trace), len(s.trace)) == (3, 3)
    assert "vectorize" in s.trace.to_json()
    assert "vectorize" not in snapshot.trace.to_json()
    with pytest.raises(tw.ScheduleError, match="another schedule"):
        s.unroll(lane)
    model = tw.build(s)
    for rows in (1, 5):
        a, b = whole_numbers((rows, 5)), whole_numbers(B.shape)
        assert_array_equal(run(model, a, b), a @ b)


def test_a_variant_knows_its_condition():
    n, s = cancelling_sum()
    three = s.specialize(n == 3)
    three.unroll(three.get_loops("Y")[0])
    assert "Y[2] = " in tw.build(s).source("loops")


def test_a_variant_checks_its_indices():
    n = te.var("n")
    table, index = te.placeholder(4, name="table"), te.placeholder(n, "int64", name="index")
    s = tw.Schedule([table, index], [te.compute(n, lambda i: table[index[i]])])
    s.specialize(n < 3)
    with pytest.raises(tw.InvalidInput, match="out of bounds"):
        run(s, np.ones(4, np.float32), np.int64([0, 4]))


def test_an_implementation_may_have_variants(monkeypatch):
    monkeypatch.setattr(_implementations, "registered", {})

    def relu(X):
        Y = te.compute(X.shape, lambda i: te.maximum(X[i], 0), name="Y")
        s = tw.Schedule([X], [Y])
        long = s.specialize(X.shape[0] > 4)
        long.vectorize(long.split(long.get_loops(Y)[0], factor=5)[1])
        return s

    tw.register_implementation("relu", relu)
    graph = tw.Graph()
    graph.output("y", ops.relu(graph.input("x", ["n"])) + 1)
    model = tw.compile(graph)
    assert "in range(5)" in model.source("loops")
    for size in (3, 12):
        assert_array_equal(run(model, whole_numbers(size)), np.maximum(whole_numbers(size), 0) + 1)


def test_a_bad_variant_is_refused():
    n, s = cancelling_sum()
    for arguments, message in [
        ((n + 1,), "not boolean"),
        ((te.var("other") > 1,), "this schedule's sizes"),
        ((s.stage("X")[0, 0] > 1,), "this schedule's sizes"),
        ((n > 1, cancelling_sum()[1]), "other inputs or outputs"),
    ]:
        with pytest.raises(tw.ScheduleError, match=message):
            s.specialize(*arguments)
    assert len(s.trace) == 0
    for _ in range(8):
        s = s.specialize(n > 1)
    with pytest.raises(tw.ScheduleError, match="nested more than 8 deep"):
        s.specialize(n > 1)


def tensorized(multiplier, types, rows=5, depth=22, columns=19):
    data, weights, sums = types
    A = te.placeholder((rows, depth), data, name="A")
    B = te.placeholder((depth, columns), weights, name="B")
    k = te.reduce_axis(depth)
    C = te.compute(
        (rows, columns), lambda i, j: te.sum(A[i, k].astype(sums) * B[k, j].astype(sums), k)
    )
    s = tw.Schedule([A, B], [C])
    _, _, row, _ = s.tile(*s.get_loops(C)[:2], 2, 16)
    s.tensorize(row, multiplier)
    return tw.Schedule([A, B], [C]).replay(s.trace.to_json())


@pytest.mark.parametrize("target", targets())
def test_each_multiplier_of_a_target_keeps_the_result(target):
    offered = tw.multipliers(target) | {"sdot": ("int8", "int8", "int32")}
    assert len(offered) > 1
    for name, types in offered.items():
        if "bfloat16" in types:
            continue
        a, b = whole_numbers((5, 22), types[0], 127), whole_numbers((22, 19), types[1], 127)
        found = run(tensorized(name, types), a, b, target=target)
        assert_array_equal(found, a.astype(int) @ b.astype(int), name)


@pytest.mark.parametrize(("target", "name"), [(VNNI, "vpdpbusd"), (DOTPROD, "sdot")])
def test_the_instruction_is_in_the_code(target, name):
    model = tw.build(tensorized(name, tw.multipliers(target)[name]), target)
    assert f"\t{name}\t" in model.source("asm")
    assert f"uses {name}" in model.source("report")


def test_the_report_says_that_a_target_lacks_the_instruction():
    assert "vpdpbusd" not in tw.multipliers(DOTPROD)
    model = tw.build(tensorized("vpdpbusd", ("uint8", "int8", "int32")), DOTPROD)
    assert "in place of vpdpbusd, which the target lacks" in model.source("report")


def test_a_variant_may_settle_a_factor_of_a_tensorized_product():
    n = te.var("n")
    A, B, _ = matmul(n, 4, 8)
    k = te.reduce_axis(4)
    C = te.compute((n, 8), lambda i, j: te.sum(te.select(n < 3, 1.0, A[i, k]) * B[k, j], k))
    s = tw.Schedule([A, B], [C])
    s.tensorize(s.get_loops(C)[1], "fma")
    s.specialize(n < 3)
    a, b = whole_numbers((2, 4)), whole_numbers((4, 8))
    assert_array_equal(run(s, a, b), np.ones((2, 4)) @ b)


def test_partial_results_cannot_depend_on_the_threads():
    _, s = cancelling_sum()
    part, _ = s.split(s.get_loops("Y")[1], nparts=s.threads)
    with pytest.raises(tw.ScheduleError, match="depend on the number of threads"):
        s.rfactor(part)
