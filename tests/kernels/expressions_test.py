"""What tensor expressions compute, against numpy."""

import math
import operator
import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from kernels import run, targets, whole_numbers
from tilewright import te

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
COMMON = [
    *((f, f) for f in (operator.add, operator.sub, operator.mul, operator.lt, operator.ge)),
    *((f, f) for f in (operator.eq, operator.ne)),
    (te.minimum, np.minimum),
    (te.maximum, np.maximum),
    (lambda a, b: abs(a), lambda a, b: abs(a)),
    (lambda a, b: -a, lambda a, b: -a),
]


def elementwise(functions, *arrays, target="host"):
    """Each function of the arrays' elements, on vectors."""
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    outputs = [
        te.compute(arrays[0].shape, lambda i, f=f: f(*(x[i] for x in inputs))) for f in functions
    ]
    s = tw.Schedule(inputs, outputs)
    for output in outputs:
        s.vectorize(s.split(s.get_loops(output)[0], 16)[1])
    results = run(s, *arrays, target=target)
    return results if len(functions) > 1 else [results]


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def check_pairs(pairs, a, b, target="host"):
    results = elementwise([ours for ours, _ in pairs], a, b, target=target)
    for index, (found, (_, theirs)) in enumerate(zip(results, pairs, strict=True)):
        with np.errstate(all="ignore"):
            expected = theirs(a, b)
        assert found.dtype == expected.dtype
        if found.dtype == ml_dtypes.bfloat16:
            found, expected = found.astype(np.float32), expected.astype(np.float32)
        assert_array_equal(found, expected, f"operation {index}")


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_round_down(dtype):
    info = np.iinfo(dtype)
    values = np.array([0, 1, 2, 7, info.bits, info.max - 1, info.max, info.min], dtype)
    a, b = all_pairs(np.concatenate([values, -values]))
    same = [operator.floordiv, operator.and_, operator.xor, operator.lshift, operator.rshift]
    same += [lambda a, b: a // 9, lambda a, b: a % 8, lambda a, b: ~a, lambda a, b: a**3]
    same += [lambda a, b, t=t: a.astype(t) for t in ("bool", "int16", "uint64", "float32")]
    remainder = (operator.mod, lambda a, b: np.where(b == 0, a, a % b))
    target = targets()[INTEGERS.index(dtype) % len(targets())]
    check_pairs([*COMMON, remainder, *((f, f) for f in same)], a, b, target)


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_keep_nan_infinities_and_subnormals(dtype):
    info = ml_dtypes.finfo(dtype)
    values = np.array([0, 1, 0.3, 2.5, info.max, info.smallest_subnormal, np.inf, np.nan], dtype)
    a, b = all_pairs(np.concatenate([values, -values]))
    named = [(te.floor, np.floor), (te.round, np.rint), (te.sqrt, np.sqrt)]
    unary = [(lambda a, b, f=f: f(a), lambda a, b, g=g: g(a)) for f, g in named]
    same = [operator.truediv, lambda a, b: a.astype("float64"), lambda a, b: a.astype("bool")]
    target = targets()[FLOATS.index(dtype) % len(targets())]
    check_pairs([*COMMON, *unary, *((f, f) for f in same)], a, b, target)


def test_a_number_takes_the_type_that_it_meets():
    small, half = te.placeholder(1, "uint8")[0], te.placeholder(1, "float16")[0]
    assert (small + 1).dtype == (np.int64(2) * small).dtype == np.uint8
    assert (0.1 * half).dtype == (half - np.float64(2)).dtype == np.float16
    x = np.array([1.0, 3.0])
    assert_array_equal(elementwise([lambda a: a * 0.1], x)[0], x * 0.1)
    big = np.array([2**64 - 1], np.uint64)
    assert_array_equal(elementwise([lambda a: a - (2**64 - 3)], big)[0], [2])


def test_arithmetic_on_an_index_wraps():
    factor = 6364136223846793005
    hashed = te.compute(40, lambda i: i * factor % 7)
    assert_array_equal(run(tw.Schedule([], [hashed])), np.arange(40) * factor % 7)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda a: a[0] + 256, "256 is not a value of uint8"),
        (lambda a: a[0] * 0.5, "not a value of uint8"),
        (lambda a: a[0] + a[0].astype("int8"), "cannot combine uint8 with int8"),
        (lambda a: a[0] / 2, "use `//`"),
        (lambda a: 1 if a[0] > 0 else 2, "te.select"),
        (lambda a: a[0, 0], "1 axes but is given 2"),
        (lambda a: a[0.5], "not an integer"),
        (lambda a: a[1:], "not slice"),
        (lambda a: te.exp(a[0]), "needs a float"),
        (lambda a: te.compute((2, 2), lambda i: a[i]), "a function of 2 indices"),
        (lambda a: te.compute(2, lambda i: None), "not NoneType"),
        (lambda a: te.compute(2, lambda i: te.sum(a[i], i)), "te.reduce_axis"),
        (lambda a: te.placeholder((-1,)), "negative"),
        (lambda a: te.placeholder(1, "complex64"), "complex64"),
        (lambda a: te.reduce(a[0], te.reduce_axis(2), operator.add, 1), "identity"),
        (lambda a: te.reduce(a[0], te.reduce_axis(2), lambda x, y: x * 2 + y, 0), "commutative"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(write, message):
    with pytest.raises(tw.Error, match=message):
        write(te.placeholder(4, "uint8"))


def test_reductions():
    x = whole_numbers((5, 7), "int32")
    X, k = te.placeholder(x.shape, x.dtype), te.reduce_axis(7)
    cases = {
        lambda i: te.sum(X[i, k], k): x.sum(1),
        lambda i: te.prod(X[i, k], k): x.prod(1),
        lambda i: te.min(X[i, k], k): x.min(1),
        lambda i: te.max(X[i, k], k) - te.min(X[i, k], k): np.ptp(x, 1),
        lambda i: te.argmin(X[i, k], k): x.argmin(1),
        lambda i: te.sum(X[i, k], k, where=X[i, k] > 0): x.sum(1, where=x > 0),
        lambda i: te.reduce(X[i, k], k, operator.xor, 0): np.bitwise_xor.reduce(x, 1),
        lambda i: te.sum(X[i, (j := te.reduce_axis(i + 1))], j): np.tril(x).sum(1),
        lambda i: te.sum(X[i, k] * te.max(X[i, k], k), k): x.sum(1) * x.max(1),
    }
    outputs = [te.compute(5, element) for element in cases]
    for make in (tw.Schedule, tw.auto_schedule):
        assert_array_equal(run(make([X], outputs), x), list(cases.values()))


def test_argmax_gives_the_first_nan_or_the_first_of_equals():
    x = np.array([[1, 3, 3], [2, np.nan, np.nan], [-np.inf] * 3], np.float32)
    X, k = te.placeholder(x.shape), te.reduce_axis(3)
    best = te.compute(3, lambda i: te.argmax(X[i, k] * 2, k))
    assert_array_equal(run(tw.auto_schedule([X], [best]), x), x.argmax(1))


def test_one_model_serves_every_symbolic_size():
    n = te.var("n")
    X = te.placeholder((n + 2,), "int32", name="x")
    model = tw.build(tw.auto_schedule([X], [te.compute(n, lambda i: X[i + 2] - X[i])]))
    for size in (2, 3, 100):
        x = whole_numbers(size, "int32")
        assert_array_equal(run(model, x), x[2:] - x[:-2])
    with pytest.raises(tw.InvalidInput, match=r"size is 1, which cannot be n \+ 2"):
        run(model, np.zeros(1, np.int32))


def float32_range(low, high):
    """Evenly spread values, and evenly spread bit patterns, which reach the tiny ones."""
    patterns = np.arange(0, 2**32, 20011, np.uint64).astype(np.uint32).view(np.float32)
    values = np.concatenate([patterns, np.linspace(low, high, 100_001, dtype=np.float32)])
    return values[(values >= low) & (values <= high)]


@pytest.mark.parametrize("target", targets())
@pytest.mark.parametrize(
    ("name", "low", "high", "error"),
    [
        ("exp", -86, 88.7, 3e-7),
        ("log", 1e-45, 3e38, 3e-7),
        ("tanh", -20, 20, 5e-7),
        ("erf", -9, 9, 5e-7),
        ("sin", -1e38, 1e38, 3e-7),
        ("cos", -1e38, 1e38, 3e-7),
        ("tan", -1e38, 1e38, 5e-7),
        ("atan", -1e38, 1e38, 2e-7),
        ("asin", -1, 1, 4e-7),
        ("acos", -1, 1, 4e-7),
    ],
)
def test_vector_math_is_within_its_stated_error(name, low, high, error, target):
    exact = np.vectorize(math.erf) if name == "erf" else getattr(np, re.sub("^a", "arc", name))
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan, -1, 1, 1e30, -1e30], np.float32)
    x = np.concatenate([float32_range(low, high), special])
    (found,) = elementwise([getattr(te, name)], x, target=target)
    with np.errstate(all="ignore"):
        assert_allclose(found, exact(x.astype(np.float64)), rtol=error, atol=2e-45)


@pytest.mark.parametrize("target", targets())
def test_angles_near_a_zero_or_a_pole_keep_their_digits(target):
    nearest = (np.arange(70_000) * (np.pi / 2)).astype(np.float32)
    x = np.concatenate([nearest, np.nextafter(nearest, 0), -np.nextafter(nearest, np.inf)])
    x = np.append(x, np.float32(-0.0))
    x[5::1000] *= 1e20  # Vectors whose lanes go different ways.
    found = elementwise([te.sin, te.cos, te.tan], x, target=target)
    for ours, exact, error in zip(found, (np.sin, np.cos, np.tan), (3e-7, 3e-7, 5e-7), strict=True):
        assert_allclose(ours, exact(x.astype(np.float64)), rtol=error)
        assert_array_equal(np.signbit(ours), np.signbit(exact(x)))
    assert np.abs(found[:2]).max() == found[1][0] == 1


@pytest.mark.parametrize("target", targets())
def test_powers_are_within_their_stated_error(target):
    rng = np.random.default_rng(0)
    special = np.array([0, 1e-45, 1e-40, 0.5, 1, 1.5, 2, 3, 7, 2**24 + 2, 3e38, np.inf, np.nan])
    special_bases, special_powers = all_pairs(np.concatenate([special, -special]))
    bases = np.concatenate([float32_range(1e-45, 3e38), rng.uniform(0.7, 1.5, 50_000)])
    powers = rng.uniform(-160, 140, bases.size) / (np.log2(bases) + 1e-9)
    x = np.concatenate([special_bases, bases]).astype(np.float32)
    y = np.concatenate([special_powers, powers]).astype(np.float32)
    (found,) = elementwise([lambda a, b: a**b], x, y, target=target)
    with np.errstate(all="ignore"):
        exact = x.astype(np.float64) ** y
        rounded = exact.astype(np.float32)
    assert_allclose(found, np.where(np.isinf(rounded), rounded, exact), rtol=7e-8, atol=1e-45)
    assert_array_equal(np.signbit(found[rounded == 0]), np.signbit(rounded[rounded == 0]))


def test_whole_powers_are_exact():
    x, y = all_pairs(np.arange(-10, 11, dtype=np.float32))
    x, y = x[y >= 0], y[y >= 0]
    exact = x.astype(np.float64) ** y
    (found,) = elementwise([lambda a, b: a**b], x, y)
    assert_array_equal(found[np.abs(exact) < 2**24], exact[np.abs(exact) < 2**24])


def test_the_other_math_functions_are_the_c_librarys():
    names = ["sin", "cos", "tan", "sinh", "cosh", "expm1", "log1p", "ceil", "trunc"]
    pairs = [(getattr(te, name), getattr(np, name)) for name in names]
    pairs += [
        (getattr(te, "a" + name), getattr(np, "arc" + name))
        for name in ("sin", "cos", "tan", "sinh", "tanh")
    ]
    pairs += [(lambda x: te.acosh(x + 2), lambda x: np.arccosh(x + 2))]
    pairs += [
        (te.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (lambda x: te.fmod(x, 0.25), lambda x: np.fmod(x, 0.25)),
    ]
    pairs += [
        (f, f) for f in (lambda x: 2**x, lambda x: x**3, lambda x: x % 0.25, lambda x: x // 0.25)
    ]
    x = np.linspace(-0.9, 0.9, 16)
    for found, (_, exact) in zip(elementwise([ours for ours, _ in pairs], x), pairs, strict=True):
        assert_allclose(found, exact(x), rtol=1e-13)


def test_the_extremes_of_booleans_are_any_and_all():
    A, k = te.placeholder((3, 70), "bool"), te.reduce_axis(70)
    a = np.array([[False] * 70, [True] * 70, np.arange(70) == 69])
    outputs = [te.compute(3, lambda i, f=f: f(A[i, k], k)) for f in (te.max, te.min, te.argmax)]
    assert_array_equal(run(tw.auto_schedule([A], outputs), a), [a.any(1), a.all(1), a.argmax(1)])
