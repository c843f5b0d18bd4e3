"""Image kernels: exact at every size and border, with whole vectors away from the borders."""

import random
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from kernels import run, targets, whole_numbers
from tilewright import te

AVX512 = "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512"

# NumPy's name for each border, and how `read` finds element `i` of `n` under it.
BORDERS = {
    "clamp": ("edge", lambda read, i, n: read(te.clamp(i, 0, n - 1))),
    "inside": ("constant", lambda read, i, n: te.select((i >= 0) & (i < n), read(i), 0)),
    "outside": ("constant", lambda read, i, n: te.select((i < 0) | (i >= n), 0, read(i))),
    "mirror": (
        "reflect",
        lambda read, i, n: read(te.select(i < 0, -i, te.select(i < n, i, 2 * n - 2 - i))),
    ),
    "folded": ("reflect", lambda read, i, n: read(n - 1 - te.abs(n - 1 - te.abs(i)))),
    "wrap": ("wrap", lambda read, i, n: read(i % n)),
}


def smooth(T, axis, border, *, down=1, up=1, is_sum=False):
    """Five taps along an axis, around element `i * down // up`."""
    size, k = T.shape[axis], te.reduce_axis(5)

    def element(*at):
        def tap(k):
            i = at[axis] * down // up + k - 2
            value = BORDERS[border][1](lambda j: T[(*at[:axis], j, *at[axis + 1 :])], i, size)
            return value * te.cast(k + 1, T.dtype)

        return te.sum(tap(k), k) if is_sum else sum(map(tap, range(5)))

    return te.compute((*T.shape[:axis], size * up // down, *T.shape[axis + 1 :]), element)


def smoothed(a, axis, border, *, down=1, up=1, **_):
    padded = np.pad(a, [(2 * (i == axis),) * 2 for i in range(a.ndim)], BORDERS[border][0])
    middles = np.arange(a.shape[axis] * up // down) * down // up
    return sum(padded.take(middles + k, axis) * (k + 1) for k in range(5))


def loops_of(schedule, target="host"):
    return tw.build(schedule, target).source("loops").split("function tw_entry")[0]


def seeds(quick, all):
    return [*range(quick), *(pytest.param(i, marks=pytest.mark.slow) for i in range(quick, all))]


@pytest.mark.parametrize("seed", seeds(18, 300))
def test_a_separable_filter_agrees_with_numpy(seed):
    dice = random.Random(seed)
    border, dtype = list(BORDERS)[seed % len(BORDERS)], dice.choice(["float32", "uint8", "int16"])
    colours = dice.choice([(), (2,), (3,), (3,), (4,), (5,)])
    shape, is_open = (dice.randrange(150, 200), dice.randrange(450, 600)), dice.random() < 0.4
    passes = [
        {"axis": axis, "border": border, "is_sum": dice.random() < 0.4}
        | dice.choice([{}, {}, {}, {"down": 2}, {"up": 2}, {"up": 3}])
        for axis in dice.choice([(0, 1), (0, 1), (1, 0), (1,)])
    ]
    X = Y = te.placeholder(((te.var("h"), te.var("w")) if is_open else shape) + colours, dtype)
    for each in passes:
        Y = smooth(Y, **each)
    target = dice.choice(targets())
    model = tw.build(tw.auto_schedule([X], [Y], target), target)
    for sizes in [shape, (3, 3), (5, 16), (4, 49), (3, 129)] if is_open else [shape]:
        x = expected = whole_numbers(sizes + colours, dtype)
        for each in passes:
            expected = smoothed(expected, **each)
        assert_array_equal(run(model, x), expected)


@pytest.mark.parametrize("width", [640, te.var("width")], ids=["fixed", "open"])
@pytest.mark.parametrize("border", BORDERS)
def test_the_interior_of_an_rgb_image_takes_whole_vectors(border, width):
    X = te.placeholder((te.var("height"), width, 3))
    loops = loops_of(tw.auto_schedule([X], [smooth(X, 1, border)], AVX512), AVX512)
    statements = re.findall(r"vectorized for (\w+) in range\(48\):\n(.*)", loops)
    lane, interior = statements[0]
    assert not re.search(rf"select|require|(min|max)\([^,]*{lane}|{lane} [/%]", interior)


@pytest.mark.parametrize("width", [1500, te.var("width")], ids=["fixed", "open"])
def test_a_separable_filter_goes_by_tiles_and_prefetches_one_row(width):
    X = te.placeholder((400, width, 3), name="X")
    Y = smooth(smooth(X, 0, "clamp"), 1, "clamp")
    hints = re.findall(r"prefetch X\[(.*)\]", loops_of(tw.auto_schedule([X], [Y], AVX512), AVX512))
    assert hints
    assert all(re.search(r"min\([^,]* \+ 2, 399\)", hint) for hint in hints)
    s, x = tw.auto_schedule([X], [Y]), whole_numbers((400, 1500, 3))
    expected = smoothed(smoothed(x, 0, "clamp"), 1, "clamp")
    assert_array_equal(run(tw.Schedule([X], [Y]).replay(s.trace.to_json()), x), expected)


def test_a_clamp_needs_no_check_at_open_sizes():
    X = te.placeholder((te.var("height"), te.var("width")))
    s = tw.auto_schedule([X], [smooth(smooth(X, 0, "clamp", down=2), 1, "clamp")])
    assert "require" not in loops_of(s)
    assert run(s, np.zeros((0, 9), np.float32)).shape == (0, 9)
    assert run(s, np.zeros((9, 0), np.float32)).shape == (4, 0)


def test_a_mirror_that_leaves_a_narrow_image_is_still_reported():
    X = te.placeholder((4, te.var("width"), 3))
    with pytest.raises(tw.InvalidInput, match="out of bounds"):
        run(tw.auto_schedule([X], [smooth(X, 1, "mirror")]), np.zeros((4, 2, 3), np.float32))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("width", [203, te.var("width")], ids=["fixed", "open"])
def test_planes_are_interleaved_by_shuffles(dtype, width):
    X = te.placeholder((3, 5, width), dtype)
    Y = te.compute((5, width, 3), lambda y, x, c: X[c, y, x])
    code = tw.build(tw.auto_schedule([X], [Y], AVX512), AVX512).source("llvm")
    assert not re.search("gather|scatter|extractelement <\\d+ x (i8|float)", code)
    x = whole_numbers((3, 5, 203), dtype, limit=100)
    for target in targets():
        found = run(tw.auto_schedule([X], [Y], target), x, target=target)
        assert_array_equal(found, x.transpose(1, 2, 0))


@pytest.mark.parametrize("entries", [1, 5, 16, 23, 47, 64, 65])
def test_clamped_data_picks_from_a_table_without_a_check(entries):
    X, T = te.placeholder((2, 77), "int32"), te.placeholder((2, entries))
    Y = te.compute(X.shape, lambda y, x: T[y, te.clamp(X[y, x].astype("int64"), 0, entries - 1)])
    wide = tw.build(tw.auto_schedule([X, T], [Y], AVX512), AVX512)
    assert "require" not in wide.source("loops")
    assert ("gather" in wide.source("llvm")) == (entries > 64)
    x, table = whole_numbers(X.shape, "int32", limit=70), whole_numbers(T.shape, limit=1000)
    for target in targets():
        found = run(tw.auto_schedule([X, T], [Y], target), x, table, target=target)
        assert_array_equal(found, np.take_along_axis(table, x.clip(0, entries - 1), 1))


def test_data_that_wraps_after_half_a_clamp_is_still_checked():
    X, T = te.placeholder(32, "int64"), te.placeholder(8)
    Y = te.compute(32, lambda i: T[te.minimum(te.maximum(X[i], 0) + 1, 7)])
    with pytest.raises(tw.InvalidInput, match="out of bounds"):
        run(tw.auto_schedule([X, T], [Y]), np.full(32, 2**63 - 1), np.zeros(8, np.float32))


def box_blur():
    A, r, c = te.placeholder((66, 102), "uint16"), te.reduce_axis(3, "r"), te.reduce_axis(3, "c")
    B = te.compute((64, 100), lambda y, x: te.sum(A[y + r, x + c], (r, c)), name="B")
    return A, B, te.compute(B.shape, lambda y, x: B[y, x] // 9, name="C")


def test_inner_loops_that_a_schedule_leaves_unmarked_are_vectorized_and_unrolled():
    A, B, C = box_blur()
    s = tw.Schedule([A], [C])
    _, x, r, c = s.get_loops(B)
    s.vectorize(s.split(x, [None, 32])[1])
    s.fuse(r, c)
    s.compute_at(B, s.split(s.get_loops(C)[1], [None, 16])[0])
    assert re.findall(r"^ *for (\w+)", loops_of(s), re.M) == ["y", "xo"]
    a = whole_numbers(A.shape, "uint16", limit=4096)
    sums = sum(a[i : i + 64, j : j + 100] for i in range(3) for j in range(3))
    assert_array_equal(run(s, a), sums // 9)


def test_a_schedule_with_no_steps_stays_plain():
    A, _, C = box_blur()
    loops = loops_of(tw.Schedule([A], [C]))
    assert "vectorized" not in loops
    assert re.findall(r"for (\w+)", loops) == ["y", "x", "r", "c", "y", "x"]


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_an_unmarked_sum_keeps_its_order_unless_it_is_of_integers(dtype):
    X, k = te.placeholder((8, 500), dtype), te.reduce_axis(500)
    Y = te.compute(8, lambda i: te.sum(X[i, k], k))
    s = tw.Schedule([X], [Y])
    s.parallel(s.get_loops(Y)[0])
    assert ("vectorized" in loops_of(s)) == (dtype == "int32")
    x = (np.random.default_rng(0).standard_normal(X.shape) * 1000).astype(dtype)
    assert_array_equal(run(s, x), x.cumsum(1, dtype)[:, -1])


@pytest.mark.parametrize("target", [AVX512, "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1"])
def test_unmarked_pixels_are_vectorized_only_where_masks_are_cheap(target):
    X = te.placeholder((8, 257, 3))
    Y = te.compute(X.shape, lambda y, x, c: X[y, x, c] * 2)
    s = tw.Schedule([X], [Y], target)
    s.parallel(s.get_loops(Y)[0])
    assert ("vectorized" in tw.build(s).source("loops")) == (target == AVX512)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
@pytest.mark.parametrize(("lanes", "step"), [(64, 2), (64, 4), (32, 3), (16, 4)])
def test_masked_vectors_of_any_length_may_skip_and_repeat_elements(dtype, lanes, step):
    n = te.var("n")
    X = te.placeholder((step * n,), dtype)
    Y = te.compute(n, lambda i: X[i * step] + X[i // 2 * 2 * step])
    x = whole_numbers((step * 100,), dtype, limit=50)
    for target in [AVX512, *targets()]:
        s = tw.Schedule([X], [Y], target)
        s.vectorize(s.split(s.get_loops(Y)[0], [None, lanes])[1])
        if target == AVX512:
            assert "{%k" in tw.build(s).source("asm")
        else:
            assert_array_equal(run(s, x, target=target), x[::step] + x[:: 2 * step].repeat(2))
