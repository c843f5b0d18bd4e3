"""The report on a kernel tells what its code does. Most of these targets are never run."""

import re

import numpy as np
import pytest

import tilewright as tw
from kernels import blur, matmul
from tilewright import ops, te

AVX2 = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
ARM = "llvm -mtriple=aarch64-linux-gnu"
both_targets = pytest.mark.parametrize("target", [AVX2, ARM])


def remarks(s, kind, target=AVX2):
    return re.findall(rf"^  {kind} +(.*)", tw.build(s, target).source("report"), re.M)


def vectorized(inputs, element, lanes=8, size=256):
    Y = te.compute(size, element, name="Y")
    s = tw.Schedule(inputs, [Y])
    s.vectorize(s.split(s.get_loops(Y)[0], factor=lanes)[1])
    return s


def test_plain_loops_are_scalar_and_serial():
    A, B, C = matmul(64, 64, 64)
    s = tw.Schedule([A, B], [C])
    assert remarks(s, "scalar") == [
        '"C.k": no step vectorizes it, and a vector of "B" would not be contiguous: '
        "its lanes are 64 elements apart"
    ]
    assert remarks(s, "serial") == [
        '"C" runs on one thread: no step makes it parallel, and `parallel` would take "C.i"'
    ]
    i, j, k = s.get_loops(C)
    outer, lane = s.split(j, factor=4)
    s.reorder(outer, k, lane)
    s.vectorize(lane)
    s.parallel(i)
    assert remarks(s, "(?:scalar|serial|gather|scatter|spill)") == []
    assert remarks(s, "parallel") == ['"C.i" has 64 tasks']
    assert remarks(s, "vector") == [
        '"C": 4 lanes of float32, or 16 bytes, where a register holds 32'
    ]


def test_a_serial_loop_around_a_parallel_one():
    A, _, C = blur(64, 64)
    s = tw.Schedule([A], [C])
    s.parallel(s.get_loops(C)[1])
    assert any('"C.y" is outside the parallel loop "C.x"' in line for line in remarks(s, "serial"))


def test_a_whole_reduction_and_a_builder_say_why_they_are_serial():
    X, k = te.placeholder(100, name="X"), te.reduce_axis(100)
    total = te.compute((), lambda: te.sum(X[k], k))
    assert "takes `rfactor`" in remarks(tw.Schedule([X], [total]), "serial")[0]
    b = te.Builder()
    sums, running = b.output(100, name="sums"), b.local()
    running.value = 0
    with b.loop(100) as j:
        running.value += X[j]
        sums[j] = running.value
    s = tw.Schedule([X], b.finish())
    assert "no independent axis" in remarks(s, "serial")[0]
    assert "a builder's loop" in remarks(s, "scalar")[0]


def test_an_unroll_that_had_no_effect():
    X = te.placeholder(te.var("n"), name="X")
    k = te.reduce_axis(X.shape[0])
    s = tw.Schedule([X], [te.compute((), lambda: te.sum(X[k], k), name="Y")])
    s.unroll(s.get_loops("Y")[0])
    assert "`unroll` left it rolled" in remarks(s, "scalar")[0]


@both_targets
def test_only_lanes_that_are_far_apart_are_gathered(target):
    X, index = te.placeholder(4096, name="X"), te.placeholder(256, "uint8", name="index")
    for element, why in [
        (lambda i: X[i], None),
        (lambda i: X[2 * i], None),
        (lambda i: X[16 * i], "its lanes are 16 elements apart"),
        (lambda i: X[index[i]], "its index comes from data"),
    ]:
        expected = [f'"Y.ii" reads "X" lane by lane: {why}'] if why else []
        assert remarks(vectorized([X, index], element), "gather", target) == expected


def test_a_scatter():
    X = te.placeholder((8, 64), name="X")
    Y = te.compute((8, 64), lambda y, x: X[0, x] + y.astype("float32"), name="Y")
    s = tw.Schedule([X], [Y])
    s.vectorize(s.get_loops(Y)[0])
    assert remarks(s, "scatter") == [
        '"Y.y" writes "Y" lane by lane: its lanes are 64 elements apart'
    ]


@pytest.mark.parametrize(("target", "lanes"), [(AVX2, 8), (ARM, 4)])
@pytest.mark.parametrize("rows", [4, 40])
def test_a_tile_that_outgrows_the_registers_spills(target, lanes, rows):
    A, B, C = matmul(2 * rows, 64, lanes)
    s = tw.Schedule([A, B], [C])
    sums = s.cache_write(C)
    tile, _ = s.split(s.get_loops(C)[0], factor=rows)
    s.compute_at(sums, tile)
    _, i, j, k = s.get_loops(sums)
    s.reorder(k, i, j)
    s.unroll(i)
    s.vectorize(j)
    found = remarks(s, "spill", target)
    assert len(found) == (rows == 40)
    if found:
        moves = int(re.search(r'"C_local.k" has .* (\d+) of them of vectors', found[0])[1])
        assert moves >= 2 * (rows - (16 if target == AVX2 else 32))


@both_targets
def test_calls_divisions_and_checks(target):
    X, N = te.placeholder(256, "float64", name="X"), te.placeholder(256, "int64", name="N")
    s = vectorized([X, N], lambda i: te.sinh(X[N[i] // N[255 - i]]), lanes=4)
    assert remarks(s, "call", target) == ['"Y.io" calls the C library for each element: sinh']
    assert remarks(s, "check", target) == ['"Y.ii" checks an index in each iteration']
    assert "scalar divisions of integers" in remarks(s, "divide", target)[0]


def test_a_call_that_almost_never_runs_is_left_out():
    X = te.placeholder(256, name="X")
    model = tw.build(vectorized([X], lambda i: te.sin(X[i])), AVX2)
    assert "sinf" in model.source("asm")
    assert "sinf" not in model.source("report")


def test_each_variant_has_its_own_remarks():
    n = te.var("n")
    X = te.placeholder(n, name="X")
    s = tw.Schedule([X], [te.compute(n, lambda i: X[i] + 1, name="Y")])
    long = s.specialize(n > 99)
    long.parallel(long.split(long.get_loops("Y")[0], factor=64)[0])
    _, first, second = tw.build(s, AVX2).source("report").split("loops of ")
    assert "where 99 < n" in first
    assert "otherwise" in second
    assert [("  parallel" in text, "  serial" in text) for text in (first, second)] == [
        (True, False),
        (False, True),
    ]


def test_the_shares_follow_from_the_time_and_the_work():
    graph = tw.Graph()
    graph.output("y", ops.matmul(graph.input("a", ["n", 256]), graph.input("b", [256, 256])))
    model = tw.compile(graph, threads=1)
    text = model.explain({"a": np.ones((256, 256), np.float32)})
    assert text.startswith("timed on 1 thread, a [256, 256], b [256, 256]\n")
    assert text.endswith(model.source("report"))
    numbers = r": (\S+) ms\n  (\S+) GFLOP/s, (\d+)% .* of (\S+)\n  (\S+) GB/s.* (\d+)% .* (\S+)\n"
    ms, rate, share, peak, traffic, _, _ = map(float, re.search(numbers, text).groups())
    assert rate == pytest.approx(2e-6 * 256**3 / ms, rel=0.01, abs=0.06)
    assert traffic == pytest.approx(12e-6 * 256**2 / ms, rel=0.01, abs=0.06)
    assert share == pytest.approx(100 * rate / peak, rel=0.02, abs=1)


def test_a_model_that_cannot_run_here_is_not_timed():
    A, _, C = blur(8, 8)
    other = ARM if "aarch64" not in tw.build(tw.Schedule([A], [C])).target else AVX2
    text = tw.build(tw.Schedule([A], [C]), other).explain()
    assert text.startswith("not timed: ")
    assert "runs on one thread" in text
    with pytest.raises(tw.Unsupported, match="for CPUs"):
        tw.build(tw.auto_schedule([A], [C], "opencl")).explain()
