"""The default schedule is exact on each kind of program, and has the structure of a fast one."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import tilewright as tw
from kernels import matmul, run, whole_numbers
from tilewright import te


def largest_allocation(schedule):
    shapes = re.findall(r"allocate \S+ \w+\[(.*)\]", str(schedule))
    return max(np.prod([int(size) for size in shape.split(",")]) for shape in shapes)


@pytest.mark.parametrize("sizes", [(50, 33, 70), (7, 16, 600), (300, 9, 5), (1, 40, 40)])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_matrix_product_of_any_shape(sizes, dtype):
    A, B, C = matmul(*sizes, dtype)
    a, b = whole_numbers(A.shape, dtype), whole_numbers(B.shape, dtype)
    assert_array_equal(run(tw.auto_schedule([A, B], [C]), a, b), a @ b)


def test_a_matrix_product_of_symbolic_sizes():
    A, B, C = matmul(te.var("m"), te.var("k"), te.var("n"))
    model = tw.build(tw.auto_schedule([A, B], [C]))
    for m, k, n in [(13, 5, 70), (0, 3, 3), (2, 0, 2), (1, 1, 1)]:
        a, b = whole_numbers((m, k)), whole_numbers((k, n))
        assert_array_equal(run(model, a, b), a @ b)


@pytest.mark.parametrize(("cpu", "register"), [("skylake-avx512", "zmm"), ("znver3", "ymm")])
def test_a_matrix_product_keeps_its_sums_in_registers(cpu, register):
    target = f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}"
    A, B, C = matmul(1024, 1024, 1024)
    code = tw.build(tw.auto_schedule([A, B], [C], target), target).source("asm")
    blocks = [block for block in re.split(r"\.LBB\w+:", code) if block.count("vfmadd") >= 40]
    assert blocks
    for block in blocks:
        loop = re.split(r"\bj\w+\s", block)[0]
        assert register in loop
        assert not re.search(r"mm\d+.*\(%r[sb]p\)|\(%rsp\).*mm\d", loop.replace("(%rbp)", ""))


def test_a_batched_product_with_transposed_weights_and_an_epilogue():
    A, W, bias = te.placeholder((3, 20, 24)), te.placeholder((3, 37, 24)), te.placeholder(37)
    k = te.reduce_axis(24)
    C = te.compute(
        (3, 20, 37), lambda n, i, j: te.maximum(te.sum(A[n, i, k] * W[n, j, k], k) + bias[j], 0)
    )
    a, w, b = (whole_numbers(T.shape) for T in (A, W, bias))
    s = tw.auto_schedule([A, W, bias], [C])
    assert "cache_read" in s.trace.to_json()
    assert_array_equal(run(s, a, w, b), np.maximum(a @ w.transpose(0, 2, 1) + b, 0))


def test_a_product_may_read_one_tensor_twice_and_use_other_operations():
    D, k = te.placeholder((40, 40), "int32"), te.reduce_axis(40)
    shortest = te.compute(D.shape, lambda i, j: te.min(D[i, k] + D[k, j], k))
    twice = te.compute(D.shape, lambda i, j: te.min(shortest[i, k] + shortest[k, j], k))
    d = expected = whole_numbers(D.shape, "int32", limit=1000)
    for _ in range(2):
        expected = (expected[:, :, None] + expected).min(1)
    assert_array_equal(run(tw.auto_schedule([D], [twice]), d), expected)


def test_a_convolution():
    X, W = te.placeholder((5, 12, 21)), te.placeholder((14, 5, 3, 3))
    c, r, s = te.reduce_axis(5), te.reduce_axis(3), te.reduce_axis(3)
    Y = te.compute(
        (14, 10, 19), lambda o, y, x: te.sum(X[c, y + r, x + s] * W[o, c, r, s], (c, r, s))
    )
    x, w = whole_numbers(X.shape), whole_numbers(W.shape)
    expected = np.einsum("cyxrs,ocrs->oyx", sliding_window_view(x, (3, 3), (1, 2)), w)
    assert_array_equal(run(tw.auto_schedule([X, W], [Y]), x, w), expected)


def sharpen(height, width):
    """Two passes of a blur whose borders repeat, and the difference from it."""
    A, k = te.placeholder((height, width), "int32"), te.reduce_axis(5)
    square = te.compute(A.shape, lambda y, x: A[y, x] * A[y, x] + 1)
    across = te.compute(
        A.shape, lambda y, x: te.sum(square[y, te.clamp(x + k - 2, 0, width - 1)], k)
    )
    down = te.compute(
        A.shape, lambda y, x: te.sum(across[te.clamp(y + k - 2, 0, height - 1), x], k)
    )
    return A, te.compute(A.shape, lambda y, x: 25 * square[y, x] - down[y, x])


def sharpened(a):
    square = a * a + 1
    return 25 * square - sliding_window_view(np.pad(square, 2, "edge"), (5, 5)).sum((2, 3))


@pytest.mark.parametrize("height", [701, te.var("height")], ids=["fixed", "open"])
def test_a_pipeline_of_stencils_keeps_only_a_few_rows(height):
    A, C = sharpen(height, 403)
    s = tw.auto_schedule([A], [C])
    assert largest_allocation(s) <= 8 * 403
    a = whole_numbers((701, 403), "int32")
    assert_array_equal(run(s, a), sharpened(a))


def test_the_strips_of_a_low_pipeline_follow_the_threads():
    A, C = sharpen(200, 1500)
    s = tw.auto_schedule([A], [C])
    assert "s.threads" in s.to_python()
    a = whole_numbers(A.shape, "int32")
    for threads in (1, 16):
        assert_array_equal(run(tw.build(s, threads=threads), a), sharpened(a))


def test_a_pipeline_of_symbolic_size():
    A, C = sharpen(te.var("height"), te.var("width"))
    model = tw.build(tw.auto_schedule([A], [C]))
    for shape in [(1, 1), (3, 200), (99, 70)]:
        a = whole_numbers(shape, "int32")
        assert_array_equal(run(model, a), sharpened(a))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)], ids=["interleaved", "planar"])
def test_a_pipeline_over_colours_that_shrinks_and_grows(order):
    def stage(height, width, element):
        shape = tuple((height, width, 3)[axis] for axis in order)
        T = te.compute(shape, lambda *i: element(*(i[order.index(axis)] for axis in range(3))))
        return T, lambda *i: T[tuple(i[axis] for axis in order)]

    a, k = whole_numbers((802, 402, 3), "int32"), te.reduce_axis(3)
    A = te.placeholder(a.transpose(order).shape, "int32")
    _, across = stage(
        802, 400, lambda y, x, c: te.sum(A[tuple((y, x + k, c)[i] for i in order)], k)
    )
    _, half = stage(400, 400, lambda y, x, c: te.sum(across(2 * y + k, x, c), k))
    C, _ = stage(798, 400, lambda y, x, c: half(y // 2, x, c) - half(y // 2 + 1, x, c))
    s = tw.auto_schedule([A], [C])
    assert largest_allocation(s) <= 8 * 400 * 3
    assert min(map(int, re.findall(r"vectorized for \S+ in range\((\d+)\)", str(s)))) > 3
    sums = sliding_window_view(a, (3, 3), (0, 1)).sum((3, 4))[::2]
    expected = np.repeat(sums[:-1] - sums[1:], 2, 0)
    assert_array_equal(run(s, np.ascontiguousarray(a.transpose(order))), expected.transpose(order))


@pytest.mark.parametrize("height", [45, te.var("height")])
@pytest.mark.parametrize("is_reduction", [False, True])
def test_a_stencil_shares_its_loads_between_rows(height, is_reduction):
    A, k = te.placeholder((2, height + 2, 71)), te.reduce_axis(3)

    def element(n, y, x):
        if is_reduction:
            return te.sum(A[n, y + k, x + 1], k) - A[n, y, x]
        return A[n, y, x + 1] + A[n, y + 1, x + 1] + A[n, y + 2, x + 1] - A[n, y, x]

    s = tw.auto_schedule([A], [te.compute((2, height, 70), element)])
    assert "unrolled for yi" in str(s)
    a = whole_numbers((2, 47, 71))
    assert_array_equal(run(s, a), sliding_window_view(a[..., 1:], 3, 1).sum(3) - a[:, :-2, :-1])


def test_a_stencil_over_colours_keeps_only_a_row_of_sums():
    A, k = te.placeholder((402, 500, 3), "uint16"), te.reduce_axis(3)
    C = te.compute((400, 500, 3), lambda y, x, c: te.sum(A[y + k, x, c], k) // 3)
    s, a = tw.auto_schedule([A], [C]), whole_numbers(A.shape, "uint16", limit=256)
    assert largest_allocation(s) <= 500 * 3
    assert_array_equal(run(s, a), (a[:-2] + a[1:-1] + a[2:]) // 3)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
def test_a_large_transpose_goes_by_tiles(dtype):
    A = te.placeholder((301, 2, 77), dtype)
    s = tw.auto_schedule([A], [te.compute((77, 2, 301), lambda i, n, j: A[j, n, i] + 1)])
    assert re.search(r"for joi .*for ii .*vectorized for ji", str(s), re.S)
    a = whole_numbers(A.shape, dtype, limit=100)
    assert_array_equal(run(s, a), a.T + 1)


def test_a_product_turns_an_operand_that_is_transposed():
    A, B, k = te.placeholder((260, 50)), te.placeholder((260, 270)), te.reduce_axis(260)
    s = tw.auto_schedule([A, B], [te.compute((50, 270), lambda i, j: te.sum(A[k, i] * B[k, j], k))])
    assert "float32[50, 260]" in str(s)
    a, b = whole_numbers(A.shape), whole_numbers(B.shape)
    assert_array_equal(run(s, a, b), a.T @ b)


def test_a_chain_may_be_longer_than_an_expression_is_deep():
    A = T = te.placeholder(20, "int32")
    a = expected = whole_numbers(20, "int32")
    for _ in range(520):
        T, expected = te.compute(20, lambda i, T=T: T[i] * 3 + 1), expected * 3 + 1
    assert_array_equal(run(tw.auto_schedule([A], [T]), a), expected)


def test_a_default_schedule_is_built_for_its_own_target():
    A, B, C = matmul(4, 4, 4)
    s = tw.auto_schedule([A, B], [C], "llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a72")
    assert "cortex-a72" in tw.build(s).target
    assert tw.build(s, "host").target == tw.build(tw.Schedule([A, B], [C])).target
