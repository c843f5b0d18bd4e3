"""The default schedule is exact on each kind of product, and selects the right instructions."""

import random
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from kernels import matmul, run, targets, whole_numbers
from tilewright import te


def seeds(quick, count):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, count))]


def numbers(shape, dtype, seed=0):
    """Integers of the whole range, or floats whose sums are exact."""
    if np.dtype(dtype).kind == "f":
        return whole_numbers(shape, dtype, seed=seed)
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, True)


def pick_types(dice):
    """Of the two operands, and of their sum."""
    if dice.random() < 0.5:
        return *dice.choices(["float32", "float32", "float32", "float16"], k=2), "float32"
    return *dice.choices(["int8", "uint8", "int8", "uint8", "int16", "uint16"], k=2), "int32"


def exact(array):
    return array.astype("float64" if array.dtype.kind == "f" else "int64")


def check(dice, inputs, result, arrays, expected):
    """Runs the default's steps, taken again from their JSON and from their Python."""
    target, module = dice.choice(targets()), {}
    default = tw.auto_schedule(inputs, [result], target)
    exec(default.to_python(), module)
    s = tw.Schedule(inputs, [result]).replay(default.trace.to_json())
    assert module["schedule"](inputs, [result]).trace == s.trace
    assert_array_equal(run(s, *arrays, target=target, threads=dice.choice([1, 2, 5])), expected)


@pytest.mark.parametrize("seed", seeds(16, 100))
def test_a_product_in_any_layout_and_of_any_types(seed):
    dice = random.Random(seed)
    sizes = {
        "b": dice.choice([1, 3]),
        "i": dice.choice([1, 3, 8, 23, 70, 300]),
        "j": dice.choice([1, 5, 37, 128, 300, 601]),
        "k": dice.choice([9, 64, 130, 523, 1024]),
    }
    extents = {name: te.var(name) if dice.random() < 0.25 else n for name, n in sizes.items()}
    left, right, out = dice.choice(
        [("ik", "kj", "ij"), ("ik", "jk", "ij")] * 2
        + [("ki", "kj", "ij"), ("ki", "jk", "ij"), ("k", "kj", "j"), ("ik", "k", "i")]
        + [("bik", "bkj", "bij"), ("bik", "jk", "bij"), ("ibk", "jbk", "bij"), ("bik", "kj", "jbi")]
    )
    *types, wide = pick_types(dice)
    A, B = (
        te.placeholder([extents[name] for name in axes], dtype)
        for axes, dtype in zip((left, right), types, strict=True)
    )
    Z, k = te.placeholder(extents[out[-1]], wide), te.reduce_axis(extents["k"])
    zero, has_epilogue = dice.choice([0, 0, 3]), dice.random() < 0.5

    def element(*at):
        index = dict(zip(out, at, strict=True), k=k)
        a, b = (T[[index[n] for n in axes]].astype(wide) for T, axes in ((A, left), (B, right)))
        total = te.sum((a - zero) * (b + zero) if zero else a * b, k)
        return te.maximum(total + Z[at[-1]], 0) if has_epilogue else total

    C = te.compute([extents[name] for name in out], element)
    a = numbers([sizes[name] for name in left], types[0], 1)
    b = numbers([sizes[name] for name in right], types[1], 2)
    z = whole_numbers(sizes[out[-1]], wide)
    expected = np.einsum(f"{left},{right}->{out}", exact(a) - zero, exact(b) + zero).astype(wide)
    check(dice, [A, B, Z], C, [a, b, z], np.maximum(expected + z, 0) if has_epilogue else expected)


def convolution(X, W, stride, dilation, pad, groups, channels_last, wide):
    """Of any rank. The filters are OI and then the window, or else the window and then IO."""

    def arranged(batch, channel, place):
        return (batch, *place, channel) if channels_last else (batch, channel, *place)

    def parts(at):
        return (at[0], at[-1], at[1:-1]) if channels_last else (at[0], at[1], at[2:])

    batch, channels, sides = parts(X.shape)
    filters, depth, *window = (*W.shape[:-3:-1], *W.shape[:-2]) if channels_last else W.shape

    def pad_element(*at):
        n, c, place = parts(at)
        inside = True
        for i, side in zip(place, sides, strict=True):
            inside = (i >= pad) & (i < side + pad) & inside
        return te.select(inside, X[arranged(n, c, [i - pad for i in place])], 0)

    shape = arranged(batch, channels, [side + 2 * pad for side in sides])
    padded = te.compute(shape, pad_element) if pad else X
    c, taps = te.reduce_axis(depth), [te.reduce_axis(size) for size in window]

    def element(*at):
        n, o, place = parts(at)
        channel = o // (filters // groups) * depth + c if groups > 1 else c
        source = [i * stride + tap * dilation for i, tap in zip(place, taps, strict=True)]
        weight = W[(*taps, c, o) if channels_last else (o, c, *taps)]
        term = padded[arranged(n, channel, source)].astype(wide) * weight.astype(wide)
        return te.sum(term, (c, *taps))

    reach = (window[0] - 1) * dilation + 1
    sides = [(side + 2 * pad - reach) // stride + 1 for side in sides]
    return te.compute(arranged(batch, filters, sides), element)


def convolved(x, w, stride, dilation, pad, groups):
    rank, reach = x.ndim - 2, (w.shape[-1] - 1) * dilation + 1
    x = np.pad(exact(x), [(0, 0)] * 2 + [(pad, pad)] * rank)
    x = sliding_window_view(x, (reach,) * rank, tuple(range(2, x.ndim)))
    x = x[(..., *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank)]
    axes = [1, *range(2 + rank, x.ndim)], list(range(1, w.ndim))
    pairs = zip(np.split(x, groups, 1), np.split(exact(w), groups), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(*pair, axes) for pair in pairs], -1), -1, 1)


@pytest.mark.parametrize("seed", seeds(14, 80))
def test_a_convolution_of_any_kind(seed):
    dice = random.Random(seed)
    rank, taps = dice.choice([1, 2, 2, 2]), dice.choice([1, 3, 3, 5])
    stride, dilation, pad = (dice.choice(n) for n in ([1, 1, 2], [1, 1, 2], [0, taps // 2]))
    groups, depth, filters = dice.choice(
        [(1, 3, 32), (1, 16, 70), (1, 33, 2), (1, 130, 160), (4, 8, 8), (2, 6, 24), (24, 1, 1)]
    )
    sides = [dice.choice([9, 14, 37]) * (7 if rank == 1 else 1) for _ in range(rank)]
    *types, wide = pick_types(dice)
    x = numbers((dice.choice([1, 2]), groups * depth, *sides), types[0], 1)
    w = numbers((groups * filters, depth, *[taps] * rank), types[1], 2)
    expected = convolved(x, w, stride, dilation, pad, groups).astype(wide)

    shape, channels_last = list(x.shape), dice.random() < 0.4
    if dice.random() < 0.25:
        shape = [te.var("n"), shape[1], *(te.var(f"side{i}") for i in range(rank))]
    if channels_last:
        shape.append(shape.pop(1))
        x, expected = np.moveaxis(x, 1, -1).copy(), np.moveaxis(expected, 1, -1)
        w = np.moveaxis(w, (0, 1), (-1, -2)).copy()
    X, W = te.placeholder(shape, types[0]), te.placeholder(w.shape, types[1])
    Y = convolution(X, W, stride, dilation, pad, groups, channels_last, wide)
    check(dice, [X, W], Y, [x, w], expected)


@pytest.mark.parametrize("is_transposed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_variant_of_open_sizes_gives_the_same_on_any_threads(is_transposed):
    m, d, n = te.var("m"), te.var("d"), te.var("n")
    A, B = te.placeholder((m, d)), te.placeholder((n, d) if is_transposed else (d, n))
    k = te.reduce_axis(d)
    C = te.compute(
        (m, n), lambda i, j: te.sum(A[i, k] * (B[j, k] if is_transposed else B[k, j]), k)
    )
    s = tw.auto_schedule([A, B], [C])
    one, many = tw.build(s, threads=1), tw.build(s, threads=7)
    rng = np.random.default_rng(0)
    for rows, depth, columns in [
        (1, 5003, 4200),
        (7, 33, 70),
        (300, 700, 1),
        (40, 100, 130),
        (270, 4700, 530),
        (20, 0, 20),
        (0, 600, 20),
        (20, 600, 0),
    ]:
        a = rng.standard_normal((rows, depth), "float32")
        b = rng.standard_normal((depth, columns), "float32")
        given = b.T.copy() if is_transposed else b
        found = run(one, a, given)
        assert_allclose(found, a @ b, atol=2e-3)
        assert_array_equal(run(many, a, given), found)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_few_rows_read_weights_of_two_depths_in_place(rows, dtype):
    A, B = te.placeholder((rows, 5, 61), dtype), te.placeholder((5, 61, 301), dtype)
    h, k, wide = te.reduce_axis(5), te.reduce_axis(61), "int32" if dtype == "int8" else dtype
    C = te.compute(
        (rows, 301), lambda i, j: te.sum(A[i, h, k].astype(wide) * B[h, k, j].astype(wide), (h, k))
    )
    s, a, b = tw.auto_schedule([A, B], [C]), numbers(A.shape, dtype), numbers(B.shape, dtype)
    assert "cache_read" not in s.trace.to_json()
    assert_array_equal(run(s, a, b), np.tensordot(exact(a), exact(b)))


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("rows", [(), (3,), (2, 3)])
def test_few_rows_take_every_remainder_of_an_open_depth(rows, turned):
    d = te.var("d")
    A, B = (
        te.placeholder((*rows, d), name="a"),
        te.placeholder((301, d) if turned else (d, 301), name="b"),
    )
    k = te.reduce_axis(d)
    C = te.compute(
        (*rows, 301),
        lambda *i: te.sum(A[(*i[:-1], k)] * (B[i[-1], k] if turned else B[k, i[-1]]), k),
    )
    model = tw.build(tw.auto_schedule([A, B], [C]))
    for depth in [*range(18), 203]:
        a, b = numbers((*rows, depth), "float32"), numbers((depth, 301), "float32")
        feeds = {"a": a, "b": b.T.copy() if turned else b}
        assert_array_equal(model.run(feeds)[0], a @ b)


def test_many_rows_need_no_memory_for_the_variant_of_few():
    A, B, C = matmul(te.var("m"), te.var("d"), te.var("n"))
    a, b = np.ones((4_000_000, 1), "float32"), np.full((1, 1), 3, "float32")
    assert (run(tw.auto_schedule([A, B], [C]), a, b, threads=16) == 3).all()


def test_zero_points_for_each_row_and_column():
    A, B = te.placeholder((40, 203), "uint8"), te.placeholder((203, 90), "uint8")
    Y, Z, k = te.placeholder(40, "int32"), te.placeholder(90, "int32"), te.reduce_axis(203)
    C = te.compute(
        (40, 90),
        lambda i, j: te.sum((A[i, k].astype("int32") - Y[i]) * (Z[j] + B[k, j].astype("int32")), k),
    )
    s = tw.auto_schedule([A, B, Y, Z], [C])
    assert "tensorize" in s.trace.to_json()
    a, b, y, z = (numbers(T.shape, T.dtype) for T in (A, B, Y, Z))
    expected = (a.astype("int32") - y[:, None]) @ (z + b.astype("int32"))
    assert_array_equal(run(s, a, b, y, z), expected)


@pytest.mark.parametrize("length", [50, te.var("length")])
def test_attention_written_by_hand(length):
    Q, K, V = (te.placeholder((3, length, 32)) for _ in range(3))
    d, t = te.reduce_axis(32), te.reduce_axis(length)
    S = te.compute((3, length, length), lambda h, i, j: te.sum(Q[h, i, d] * K[h, j, d], d) / 8)
    top = te.compute((3, length), lambda h, i: te.max(S[h, i, t], t))
    E = te.compute(S.shape, lambda h, i, j: te.exp(S[h, i, j] - top[h, i]))
    total = te.compute((3, length), lambda h, i: te.sum(E[h, i, t], t))
    Y = te.compute(Q.shape, lambda h, i, c: te.sum(E[h, i, t] / total[h, i] * V[h, t, c], t))
    q, k, v = np.random.default_rng(0).standard_normal((3, 3, 50, 32), "float32")
    e = np.exp(q @ k.transpose(0, 2, 1) / 8)
    expected = e / e.sum(-1, keepdims=True) @ v
    assert_allclose(run(tw.auto_schedule([Q, K, V], [Y]), q, k, v), expected, atol=1e-5)


def test_a_matrix_times_its_own_transpose():
    A, k = te.placeholder((150, 700)), te.reduce_axis(700)
    C = te.compute((150, 150), lambda i, j: te.sum(A[i, k] * A[j, k], k))
    a = whole_numbers(A.shape)
    assert_array_equal(run(tw.auto_schedule([A], [C]), a), a @ a.T)


def test_a_product_of_bytes_checks_an_index_that_data_gives():
    A, B = te.placeholder((30, 64), "uint8"), te.placeholder((64, 70), "uint8")
    rows, k = te.placeholder(20, "int64"), te.reduce_axis(64)
    C = te.compute(
        (20, 70), lambda i, j: te.sum(A[rows[i], k].astype("int32") * B[k, j].astype("int32"), k)
    )
    model = tw.build(tw.auto_schedule([A, B, rows], [C]))
    a, b, chosen = numbers(A.shape, "uint8"), numbers(B.shape, "uint8"), np.arange(20)[::-1] + 10
    assert_array_equal(run(model, a, b, chosen), exact(a)[chosen] @ exact(b))
    with pytest.raises(tw.InvalidInput, match="out of bounds"):
        run(model, a, b, chosen + 1)


def product_of(left, right, wide="int32", sizes=(64, 256, 128)):
    rows, depth, columns = sizes
    A, B = te.placeholder((rows, depth), left), te.placeholder((depth, columns), right)
    k = te.reduce_axis(depth)
    C = te.compute(
        (rows, columns), lambda i, j: te.sum(A[i, k].astype(wide) * B[k, j].astype(wide), k)
    )
    return A, B, C


def busiest_loop(inputs, result, cpu, instruction):
    triple = "aarch64" if cpu.startswith("neoverse") else "x86_64"
    target = f"llvm -mtriple={triple}-linux-gnu -mcpu={cpu}"
    code = tw.build(tw.auto_schedule(inputs, [result], target)).source("asm")
    return max(re.split(r"\.LBB\w+", code), key=lambda block: block.count(instruction))


@pytest.mark.parametrize(
    ("left", "right", "cpu", "instruction"),
    [
        ("uint8", "uint8", "icelake-server", "vpdpbusd"),
        ("int8", "int8", "icelake-server", "vpdpbusd"),
        ("int8", "uint8", "icelake-server", "vpdpbusd"),
        ("int16", "uint8", "icelake-server", "vpdpwssd"),
        ("uint8", "int8", "znver3", "vpmaddwd"),
        ("uint8", "uint8", "neoverse-n1", "sdot"),
    ],
)
def test_narrow_integers_use_the_fastest_multiplier(left, right, cpu, instruction):
    A, B, C = product_of(left, right)
    loop = busiest_loop([A, B], C, cpu, instruction)
    assert loop.count(instruction) >= 10
    assert not re.search("xor|eor|vpmulld|movz", loop)


def test_halves_are_widened_before_the_tiles():
    A, B, C = product_of("float16", "float16", "float32")
    loop = busiest_loop([A, B], C, "icelake-server", "vfmadd")
    assert loop.count("vfmadd") >= 24
    assert "vcvtph2ps" not in loop


def test_a_convolution_of_planes_has_whole_vectors_of_filters():
    X, W = te.placeholder((1, 64, 14, 14)), te.placeholder((64, 64, 3, 3))
    Y = convolution(X, W, 1, 1, 1, 1, False, "float32")
    loop = busiest_loop([X, W], Y, "icelake-server", "vfmadd")
    assert len(re.findall(r"vfmadd.*zmm", loop)) >= 20
    assert not re.search(r"%k|zmm.*\(%rsp\)|\(%rsp\).*zmm", loop)


@pytest.mark.parametrize("multiplier", ["vpdpbusd", "sdot", "pmaddwd", "smlal"])
@pytest.mark.parametrize("types", [("uint8", "uint8"), ("int8", "int8"), ("int8", "uint8")])
def test_tensorizing_the_depth_alone_keeps_the_sums(multiplier, types):
    A, B, C = product_of(*types, sizes=(3, 13, 5))
    s = tw.Schedule([A, B], [C])
    s.tensorize(s.get_loops(C)[-1], multiplier)
    a, b = numbers(A.shape, types[0]), numbers(B.shape, types[1])
    assert_array_equal(run(s, a, b), exact(a) @ exact(b))


def test_tensorizing_the_depth_alone_needs_factors_that_fit():
    A, B, C = product_of("int16", "uint8")
    s = tw.Schedule([A, B], [C])
    depth = s.get_loops(C)[-1]
    with pytest.raises(tw.ScheduleError, match="uint8 by int8 in int32, and the stage int16 by"):
        s.tensorize(depth, "vpdpbusd")
    with pytest.raises(tw.ScheduleError, match="not a whole axis"):
        s.tensorize(s.split(depth, [None, 4])[1], "pmaddwd")


@pytest.mark.parametrize("panel", [None, 4])
def test_a_reduction_can_be_inlined_into_its_copy(panel):
    A, B, C = matmul(5, 7, 6)
    s = tw.Schedule([A, B], [C])
    sums = s.cache_write(C)
    s.cache_read(sums, order=[1, 0], panel=panel)
    s.compute_inline(sums)
    assert re.findall(r"allocate \S+ (.*)", str(s)) == [
        f"float32[{'2, 6, 4' if panel else '6, 5'}]"
    ]
    a, b = whole_numbers(A.shape), whole_numbers(B.shape)
    assert_array_equal(run(s, a, b), a @ b)
