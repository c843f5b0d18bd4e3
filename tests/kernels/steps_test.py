"""Schedule steps, their refusals and their traces."""

import copy
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from kernels import blur, blurred, matmul, run, targets, whole_numbers
from tilewright import te


def blur_by_hand(A, B, C, rows=32, columns=16):
    s = tw.Schedule([A], [C])
    y, x = s.get_loops(C)
    yo, _ = s.split(y, [None, rows])
    xo, xi = s.split(x, [None, columns])
    s.compute_at(B, xo)
    *_, bx, br, bc = s.get_loops(B)
    s.unroll(s.fuse(br, bc))
    s.vectorize(bx)
    s.vectorize(xi)
    s.parallel(yo)
    return s


@pytest.fixture(scope="module")
def photo():
    image = whole_numbers((2568, 1922), "uint16", limit=2**16)
    return image, blurred(image)


@pytest.mark.parametrize("target", targets())
@pytest.mark.parametrize("factors", [(32, 16), (7, 13), (3000, 2000), None])
def test_the_blur_is_exact(photo, factors, target):
    A, B, C = blur(2560, 1920)
    s = blur_by_hand(A, B, C, *factors) if factors else tw.auto_schedule([A], [C], target=target)
    model = tw.build(s, target=target, threads=2)
    assert_array_equal(run(model, photo[0]), photo[1])
    assert [kernel.schedule for kernel in model.kernels] == ["user" if factors else "default"]


def test_a_kernel_is_a_model_like_any_other(tmp_path):
    A, B, C = blur(40, 64)
    model = tw.build(blur_by_hand(A, B, C))
    assert [(x.name, x.shape) for x in model.inputs + model.outputs] == [
        ("A", (48, 66)),
        ("C", (40, 64)),
    ]
    assert "parallel for yo" in model.source("loops")
    assert "add <16 x i16>" in model.source("llvm")
    assert re.search(r"paddw|add\s+v\d+\.8h", model.source("asm"))
    model.save(tmp_path / "blur.so")
    image = whole_numbers((48, 66), "uint16", limit=999)
    assert_array_equal(run(tw.load(tmp_path / "blur.so"), image), blurred(image))


def extents(s):
    return [int(extent) for extent in re.findall(r"range\((\d+)\)", str(s))]


@pytest.mark.parametrize(
    ("factors", "expected"),
    [
        ([None, 4], [6, 4]),
        ([4, None], [4, 6]),
        ([2, None, 4], [2, 3, 4]),
        ([None, 2, 3], [4, 2, 3]),
        ([3, 8], [3, 8]),
    ],
)
def test_the_factor_that_is_left_out_takes_the_rest(factors, expected):
    C = te.compute(24, lambda i: i)
    s = tw.Schedule([], [C])
    assert len(s.split(s.get_loops(C)[0], factors)) == len(factors)
    assert extents(s) == expected
    assert_array_equal(run(s), np.arange(24))


def test_a_factor_may_be_any_kind_of_integer():
    def code(rows, columns):
        return tw.build(blur_by_hand(*blur(40, 50), rows, columns)).source("llvm")

    assert (
        code(np.int64(32), np.uint8(16))
        == code(np.uint64(32), te.cast(16, "int32"))
        == code(32, 16)
    )


@pytest.mark.parametrize("factor", [lambda n: n // 3, lambda n: 2**62, lambda n: 2**64 - 1])
def test_a_factor_may_be_symbolic_or_huge(factor):
    n = te.var("n")
    A = te.placeholder(n)
    B = te.compute(n, lambda i: A[i] + 1)
    C = te.compute(n, lambda i: B[i] * 2)
    s = tw.Schedule([A], [C])
    outer, inner = s.split(s.get_loops(C)[0], [None, factor(n)])
    s.reorder(inner, outer)
    s.compute_at(B, inner)
    model = tw.build(tw.Schedule([A], [C]).replay(s.trace.to_json()))
    for size in (0, 1, 10):
        assert_array_equal(run(model, whole_numbers(size)), (whole_numbers(size) + 1) * 2)


def test_caches_tiles_and_partial_sums():
    A, B, C = matmul(13, 21, 35)
    s = tw.Schedule([A, B], [C])
    i, j, k = s.get_loops(C)
    _, lanes = s.split(k, [None, 4])
    parts = s.rfactor(lanes, axis=-1)
    io, jo, _, ji = s.tile(i, j, 4, 8)
    s.reorder(jo, io)
    sums = s.cache_write(C)
    s.compute_at(sums, io)
    s.compute_at(parts, io)
    panels = s.cache_read(B, panel=8)
    s.compute_at(panels, jo)
    s.prefetch(A, io)
    s.prefetch(C, jo, io)
    with pytest.raises(tw.ScheduleError, match="one of its own loops"):
        s.prefetch(C, s.get_loops(sums)[-1])
    s.vectorize(ji)
    assert (parts.shape, panels.shape) == ((13, 35, 4), (5, 21, 8))
    assert s.cache_read("A", parts, order=(1, 0)).shape == (21, 13)
    a, b = whole_numbers(A.shape), whole_numbers(B.shape)
    assert_array_equal(run(s, a, b), a @ b)


def test_a_sliding_window_keeps_only_a_ring_of_rows():
    A = te.placeholder((100, 20), "int32")
    B = te.compute(A.shape, lambda y, x: A[y, x] * A[y, x], name="B")
    C = te.compute((98, 20), lambda y, x: B[y, x] + B[y + 2, x])
    s = tw.Schedule([A], [C])
    strip, row = s.split(s.get_loops(C)[0], [None, 30])
    s.store_at(B, strip)
    s.compute_at(B, row)
    s.parallel(strip)
    assert "allocate B: int32[4, 20]" in str(s)
    a = whole_numbers(A.shape, "int32")
    assert_array_equal(run(s, a), a[:-2] ** 2 + a[2:] ** 2)
    with pytest.raises(tw.ScheduleError, match="would share it"):
        s.parallel(row)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s, y, yo, yi, x, r: s.split(y, [None, 2]), '"C.y" is stale'),
        (lambda s, y, yo, yi, x, r: s.split(x, [None, 0]), "0 is under 1"),
        (lambda s, y, yo, yi, x, r: s.split(x, [None, 2, -3]), "-3 is under 1"),
        (lambda s, y, yo, yi, x, r: s.split(x, [None, 2.5]), "not an integer"),
        (lambda s, y, yo, yi, x, r: s.split(x, [None, None]), "one at most"),
        (lambda s, y, yo, yi, x, r: s.split(x, [2, 4]), "do not cover the 16"),
        (lambda s, y, yo, yi, x, r: s.split(x, te.var("n")), "this schedule's sizes"),
        (lambda s, y, yo, yi, x, r: s.tile(yi, x, 2, 0), "under 1"),
        (lambda s, y, yo, yi, x, r: s.fuse(yo, yi, r), "not directly inside"),
        (lambda s, y, yo, yi, x, r: s.reorder(x, x), "given twice"),
        (lambda s, y, yo, yi, x, r: s.reorder(x, r), "different stages"),
        (lambda s, y, yo, yi, x, r: s.parallel(r), "it is a reduction"),
        (lambda s, y, yo, yi, x, r: s.vectorize(r), "not innermost"),
        (lambda s, y, yo, yi, x, r: s.rfactor(x), "not a reduction"),
        (lambda s, y, yo, yi, x, r: s.compute_inline("B"), "has a reduction"),
        (lambda s, y, yo, yi, x, r: s.compute_inline("C"), "is an output"),
        (lambda s, y, yo, yi, x, r: s.compute_at("C", r), "nothing in the loop"),
        (lambda s, y, yo, yi, x, r: s.compute_at("A", x), "is an input"),
        (lambda s, y, yo, yi, x, r: s.compute_at("b", x), 'no stage "b"'),
        (lambda s, y, yo, yi, x, r: s.cache_read("A", "C"), '"C" does not read "A"'),
        (lambda s, y, yo, yi, x, r: s.cache_read("A", order=(0, 0)), "not an order"),
        (lambda s, y, yo, yi, x, r: s.bind(x, "warp"), "threadIdx.x"),
        (lambda s, y, yo, yi, x, r: s.unroll(other_loop()), "another schedule"),
    ],
)
def test_a_refused_step_shows_the_loops_and_changes_nothing(step, message):
    A, B, C = blur(16, 16)
    s = tw.Schedule([A], [C])
    y, x = s.get_loops(C)
    yo, yi = s.split(y, [None, 4])
    before = str(s), s.trace.to_json()
    with pytest.raises(tw.ScheduleError, match=message) as refusal:
        step(s, y, yo, yi, x, s.get_loops(B)[2])
    assert "for C.yo:\n  for C.yi:\n    for C.x:" in str(refusal.value)
    assert (str(s), s.trace.to_json()) == before


def other_loop():
    A, _, C = blur(16, 16)
    return tw.Schedule([A], [C]).get_loops(C)[0]


REPLAY = """
import sys
import tilewright as tw
from kernels import matmul
unrelated = matmul(3, 4, 5)
A, B, C = matmul(tw.te.var("rows"), 64, 40)
tw.build(tw.Schedule([A, B], [C]).replay(sys.stdin.read())).save(sys.argv[1])
"""


def test_a_trace_gives_the_same_library_in_another_process(tmp_path):
    A, B, C = matmul(te.var("rows"), 64, 40)
    s = tw.auto_schedule([A, B], [C])
    tw.build(tw.Schedule([A, B], [C]).replay(s.trace)).save(tmp_path / "here.so")
    subprocess.run(
        [sys.executable, "-c", REPLAY, tmp_path / "there.so"],
        input=s.trace.to_json().encode(),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        check=True,
    )
    assert (tmp_path / "here.so").read_bytes() == (tmp_path / "there.so").read_bytes()
    assert tw.build(s).source("llvm") == tw.build(tw.Schedule([A, B], [C]).replay(s.trace)).source(
        "llvm"
    )


def trace_of(*steps, version=1, ranks=((0, 0), (2, 2), (2, 0))):
    return json.dumps({"version": version, "ranks": ranks, "steps": steps})


def test_a_trace_of_version_1_is_still_read():
    A, _, C = blur(16, 16)
    split = {"step": "split", "loops": [5], "factor": 8}
    s = tw.Schedule([A], [C]).replay(trace_of(split, {"step": "vectorize", "loops": [7]}))
    assert "vectorized for xi in range(8)" in str(s)
    assert len(s.trace) == 2


def test_a_trace_survives_other_json_tools():
    A, _, C = blur(16, 16)
    text = trace_of({"step": "split", "loops": [5], "factor": 8})
    rewritten = json.dumps(json.loads(text, parse_int=float), sort_keys=True, indent=2)
    s = tw.Schedule([A], [C]).replay("\ufeff" + rewritten.replace("\n", "\r\n"))
    assert json.loads(s.trace.to_json()) == json.loads(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ("[]", "not JSON with the expected fields"),
        ("[" * 100_000, "nested"),
        (trace_of(version=2), "version 2"),
        (trace_of(ranks=[[1, 0]]), "other tensor expressions"),
        (trace_of({"step": "melt"}), 'unknown step "melt"'),
        (trace_of({"step": "fuse", "loops": [4]}), "1 loops in place of 2"),
        (trace_of({"step": "unroll", "loops": [2**32 + 4]}), "too large"),
        (trace_of({"step": "cache_read"}), "no stage"),
        (trace_of({"step": "split", "loops": [4], "factor": 2.5}), "not an integer"),
        (trace_of({"step": "split", "loops": [4], "factor": ["size", 0]}), "symbolic size"),
        (trace_of({"step": "unroll", "loops": [4]}, {"step": "unroll", "loops": [99]}), "step 2"),
    ],
    ids=range(12),
)
def test_a_bad_trace_is_refused_whole(text, message):
    A, _, C = blur(16, 16)
    s = tw.Schedule([A], [C])
    with pytest.raises(tw.ScheduleError, match=message):
        s.replay(text)
    assert len(s.trace) == 0


@pytest.mark.parametrize("lanes", [24, 40, 56])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_gather_may_have_any_number_of_lanes(lanes, dtype):
    A = te.placeholder((3, 30, 128), dtype)
    C = te.compute((3, lanes), lambda y, x: te.select((x + y) % 2 == 0, A[y, (x + y) // 2, 0], 1))
    s = tw.Schedule([A], [C])
    s.vectorize(s.get_loops(C)[1])
    model = tw.build(s)
    assert not re.search(r"gather.*mm(\d+),\d\), %.mm\1\b", model.source("asm"))
    a, (y, x) = whole_numbers(A.shape, dtype), np.indices(C.shape)
    assert_array_equal(run(model, a), np.where((x + y) % 2 == 0, a[y, (x + y) // 2, 0], 1))


def test_a_copy_of_a_schedule_goes_its_own_way():
    A, B, C = matmul(4, 4, 4)
    s = tw.Schedule([A, B], [C])
    other = copy.deepcopy(s)
    assert other.trace == s.trace
    other.unroll(other.get_loops(C)[0])
    assert other.trace != s.trace
    with pytest.raises(tw.InvalidInput, match="has no graph"):
        tw.build(s).source("graph")


def test_an_empty_loop_in_even_pieces_needs_nothing_of_a_producer():
    n = te.var("n")
    A = te.placeholder(2 * n, "int64", name="A")
    # Its check fails if any element is computed.
    B = te.compute(2 * n, lambda i: A[A[i]], name="B")
    C = te.compute((3, 2 * n), lambda y, x: B[x // 4], name="C")
    s = tw.Schedule([A], [C])
    _, x = s.get_loops(C)
    outer, inner = s.split(x, factor=2, tail="balance")
    once, lane = s.split(inner, factor=n + 3)
    s.reorder(once, outer, lane)
    s.compute_at(B, once)
    assert run(s, np.int64([])).shape == (3, 0)
    assert_array_equal(run(s, np.int64([1, 0])), np.zeros((3, 2)))
