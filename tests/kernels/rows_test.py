"""Searches along rows, division by a row's total, and large transposes, against NumPy."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import te


def run(inputs, outputs, *arrays, target="host"):
    model = tw.build(tw.auto_schedule(inputs, outputs, target))
    return model.run({tensor.name: x for tensor, x in zip(inputs, arrays, strict=True)})


def rows_with_ties(length, dtype):
    x = np.random.randint(-100, 100, (9, length)).astype(dtype)
    x[0] = 0
    x[1, [length - 1, length // 2]] = np.array([120, -120]).astype(dtype)
    x[2, [0, length - 1]] = np.array([120, -120]).astype(dtype)
    x[3, -min(length, 500) :: 7] = 120
    if x.dtype.kind == "f":
        x[4, [length // 3, length - 2]] = np.nan
        x[5], x[6] = -np.inf, np.inf
        x[7, -1] = np.nan
    return x


@pytest.mark.parametrize("target", ["host", "opencl"])
@pytest.mark.parametrize(
    ("length", "dtype", "is_open"),
    [
        (5, "float32", False),
        (300, "float32", False),
        (700, "float32", True),
        (4096, "float16", False),
        (4200, "float32", False),
        (9003, "int8", False),
    ],
)
def test_the_first_extreme_is_found_and_a_nan_beats_all(length, dtype, is_open, target):
    size = te.var("n") if is_open else length
    X, T = te.placeholder((9, size), dtype, name="x"), te.placeholder((size, 9), dtype, name="t")
    k = te.reduce_axis(size)
    outputs = [
        te.compute((9,), lambda i: te.argmax(X[i, k], axis=k)),
        te.compute((9,), lambda i: te.argmin(T[k, i], axis=k)),
        te.compute((9,), lambda i: te.argmax(X[i, k].astype("float32") * 3 + 1, axis=k)),
        te.compute((9,), lambda i: te.argmin(X[i, k], axis=k, where=k % 2 == 1)),
    ]
    x = rows_with_ties(length, dtype)
    expected = [x.argmax(1), x.argmin(1), x.argmax(1), 2 * x[:, 1::2].argmin(1) + 1]
    np.testing.assert_array_equal(run([X, T], outputs, x, x.T.copy(), target=target), expected)


@pytest.mark.parametrize("seed", range(6))
def test_a_narrowed_search_finds_the_same_position(seed):
    random = np.random.default_rng(seed)
    dtype = ["float32", "float64", "int8", "uint16", "float16", "int64"][seed]
    length = 1024 // np.dtype(dtype).itemsize + (seed > 0) * int(random.integers(3000))
    X, k = te.placeholder((length, 9), dtype, name="x"), te.reduce_axis(length)
    search = ["argmax", "argmin"][seed % 2]
    Y = te.compute((9,), lambda i: getattr(te, search)(X[k, 8 - i], axis=k), name="y")
    s = tw.Schedule([X], [Y])
    s.split(s.get_loops(Y)[0], [None, int(random.integers(1, 9))])
    s.narrow_search(Y)
    s.vectorize(s.get_loops("y_offset")[-1])
    with pytest.raises(tw.ScheduleError, match='"y" is no argmin or argmax'):
        s.narrow_search(Y)
    x = rows_with_ties(length, dtype)
    (found,) = tw.build(tw.Schedule([X], [Y]).replay(s.trace.to_json())).run({"x": x.T.copy()})
    np.testing.assert_array_equal(found, getattr(x, search)(1)[::-1])


def test_the_default_narrows_the_search_of_a_long_row():
    X, k = te.placeholder((4, 5000), name="x"), te.reduce_axis(5000)
    Y = te.compute((4,), lambda i: te.argmax(X[i, k], axis=k), name="y")
    assert "s.narrow_search(" in tw.auto_schedule([X], [Y]).to_python()


def test_a_search_under_a_condition_finds_its_extreme_once():
    X, k = te.placeholder((3, 1000), name="x"), te.reduce_axis(1000)
    Y = te.compute((3,), lambda i: te.argmax(X[i, k], axis=k, where=k > i))
    model = tw.build(tw.auto_schedule([X], [Y]))
    (kernel,) = model.profile({"x": np.ones((3, 1000), np.float32)})
    assert 3000 <= kernel.flops < 30_000


def test_division_by_a_number_that_a_row_shares_is_exact():
    def any_floats(*shape):
        return np.random.randint(0, 1 << 32, shape, np.uint32).view(np.float32)

    special = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1, 3, 1e-45, 3e38, 2 - 2**-23])
    x, y = any_floats(400, 500), any_floats(400)
    x[np.abs(x) < 1e-30] = 7
    x[:, :7] = special[:7]
    y[: special.size] = special
    X, Y = te.placeholder(x.shape, name="x"), te.placeholder(y.shape, name="y")
    outputs = [
        te.compute(x.shape, lambda i, j: X[i, j] / Y[i]),
        te.compute(x.shape, lambda i, j: X[i, j] / 255),
    ]
    with np.errstate(all="ignore"):
        for found, exact in zip(run([X, Y], outputs, x, y), [x / y[:, None], x / 255], strict=True):
            is_normal = ~(np.abs(exact) < np.finfo(np.float32).tiny)
            np.testing.assert_array_equal(found[is_normal], exact[is_normal])
            np.testing.assert_allclose(found, exact, rtol=0, atol=2e-45)
            zeros = exact == 0
            np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(exact[zeros]))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 1100, 1003), "float32"), ((1, 3001, 3100), "int8")]
)
def test_a_transpose_beyond_the_cache_is_turned_in_blocks(shape, dtype):
    X = te.placeholder(shape, dtype, name="x")
    Y = te.compute((shape[0], shape[2], shape[1]), lambda n, i, j: X[n, j, i] + 1, name="y")
    assert "y_local" in str(tw.auto_schedule([X], [Y], "llvm -mcpu=icelake-server"))
    x = np.random.randint(-100, 100, shape).astype(dtype)
    np.testing.assert_array_equal(run([X], [Y], x)[0], x.transpose(0, 2, 1) + 1)
