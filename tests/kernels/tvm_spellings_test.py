"""What a user of TVM types either works or gives an error with our spelling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from kernels import blur, run, whole_numbers
from tilewright import te


def elementwise(function, *arrays):
    inputs = [te.placeholder(a.shape, dtype=a.dtype, name=f"x{i}") for i, a in enumerate(arrays)]
    result = te.compute(arrays[0].shape, lambda i: function(*(x[i] for x in inputs)))
    return run(tw.Schedule(inputs, [result]), *arrays)


@pytest.mark.parametrize(("start", "end"), [(0, 3), (-1, 2), (2, 4), (1, 1)])
def test_an_axis_may_have_a_start(start, end):
    A = te.placeholder((12,), name="A")
    k = te.reduce_axis((start, end), name="k")
    B = te.compute((8,), lambda i: te.sum(A[i + k + 1] * k.astype("float32"), axis=k))
    a = whole_numbers(12)
    expected = [sum(a[i + k + 1] * k for k in range(start, end)) for i in range(8)]
    assert_array_equal(run(tw.auto_schedule([A], [B]), a), expected)


def test_the_ends_of_an_axis_may_be_formulas():
    n = te.size_var("n", dtype="int32")
    A = te.placeholder((n,), name="A")

    def suffix_sum(i):
        k = te.reduce_axis((i, n))
        return te.sum(A[k], axis=[k])

    a = whole_numbers(9)
    assert_array_equal(
        run(tw.Schedule([A], [te.compute((n,), suffix_sum)]), a), a[::-1].cumsum()[::-1]
    )
    for bad in [(3, 1), (0.5, 2.5), (0, 1, 2), ()]:
        with pytest.raises(tw.Error):
            te.reduce_axis(bad)


def test_a_split_takes_a_factor_or_a_number_of_parts():
    def trace(*arguments, **keywords):
        A, _, C = blur(16, 16)
        s = tw.Schedule([A], [C])
        s.split(s.get_loops(C)[0], *arguments, **keywords)
        return s.trace

    assert trace(factor=8) == trace(8) == trace(factors=[None, 8]) != trace(nparts=8)
    assert trace(nparts=8) == trace([8, None])
    for keywords in ({}, {"factor": 2, "nparts": 2}):
        with pytest.raises(tw.InvalidInput, match="one of `factors`, `factor` and `nparts`"):
            trace(**keywords)


@pytest.mark.parametrize("dtype", ["int32", "uint8", "float32"])
def test_the_divisions(dtype):
    a, b = (x.ravel() for x in np.meshgrid(np.arange(-7, 8), [-3, -1, 2, 7]))
    a, b = (np.abs(x).astype(dtype) if dtype == "uint8" else x.astype(dtype) for x in (a, b))
    for function, expected in [
        (te.div, a / b if dtype == "float32" else np.trunc(a / b)),
        (te.truncdiv, np.trunc(a / b)),
        (te.truncmod, np.fmod(a, b)),
        (te.floordiv, a // b),
        (te.indexdiv, a // b),
        (te.floormod, a % b),
        (te.indexmod, a % b),
    ]:
        assert_array_equal(elementwise(function, a, b), expected)


def test_a_division_of_indices_needs_no_check():
    A = te.placeholder((4, 3), name="A")
    B = te.compute((12,), lambda i: A[te.div(i, 3), te.truncmod(i, 3)])
    model = tw.build(tw.Schedule([A], [B]))
    assert "require" not in model.source("loops")
    assert_array_equal(run(model, whole_numbers((4, 3))), whole_numbers((4, 3)).ravel())


def test_conditions_and_constants():
    A = te.placeholder((4,), name="A", dtype="int8")
    B = te.compute(
        (7,),
        lambda i: te.if_then_else(
            te.all(i >= 1, i < 5, te.any(i != 2, False)),
            A[i - 1] + te.const(1),
            te.const(9, "int8"),
        ),
    )
    assert_array_equal(run(tw.Schedule([A], [B]), np.int8([1, 2, 3, 4])), [9, 2, 9, 4, 5, 9, 9])


def test_the_functions():
    x = np.float32([4, np.nan, 0.25])
    assert_array_equal(elementwise(te.isnan, x), np.isnan(x))
    assert_allclose(elementwise(te.rsqrt, x), x**-0.5)
    assert_allclose(elementwise(lambda x: te.power(x, 3), x), x**3)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64", "float16", "float64"])
def test_the_limits_of_a_type(dtype):
    limits = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    ends = te.compute(2, lambda i: te.select(i == 0, te.min_value(dtype), te.max_value(dtype)))
    assert run(tw.Schedule([], [ends])).tolist() == [limits.min, limits.max]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("te.create_schedule(C)", "tw.Schedule(inputs, outputs)"),
        ("te.create_prim_func([A, C])", "tw.Schedule(inputs, outputs)"),
        ("C.op.axis", "s.get_loops(T)"),
        ("s[C].split(x, factor=4)", "s.split(x, factor=8)"),
        ("s.get_block('C')", "s.stage(name)"),
        ("te.thread_axis('threadIdx.x')", "s.bind(loop"),
        ("te.var('alpha', dtype='float32')", "te.scalar("),
        ("te.compute(4, fcompute=lambda i: i)", "element="),
        ("te.compute(4, lambda i: i, tag='injective')", "leave it out"),
        ("te.reduce_axis(dom=(0, 3))", "extent="),
        ("te.extern", "te.Builder"),
        ("s.cache_write(C, 'local')", "it takes (stage)"),
        ("s.cache_read(A, 'shared', [B])", "it takes (tensor, readers=None"),
        ("tw.lower(s, [A, C])", "print(schedule)"),
        ("tw.build(s, [A, C])", "tw.build(s, target)"),
        ("tw.build(s, [A, C], target='llvm')", "it takes (schedule, target=None"),
        ("tw.build(s)(A, C)", "model.run("),
        ("tw.build(s).time_evaluator", "model.benchmark("),
        ("tw.nd.array", "model.run("),
        ("te.max(A[0, 0], A[0, 1])", "te.maximum"),
    ],
)
def test_the_error_shows_our_spelling(theirs, ours):
    A, B, C = blur(8, 8)
    s = tw.Schedule([A], [C])
    with pytest.raises((AttributeError, tw.Error)) as error:
        eval(theirs, {"tw": tw, "te": te, "A": A, "B": B, "C": C, "s": s, "x": s.get_loops(C)[1]})
    assert ours in str(error.value)
