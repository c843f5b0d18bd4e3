"""Users' own kernels and schedules on a GPU."""

import numpy as np
import pytest

import tilewright as tw
from gpus import grind
from onnx_models import assert_agree, floats
from tilewright import te


def test_the_default_blur_is_exact():
    a = te.placeholder((2568, 1922), "uint16", name="a")
    r, c = te.reduce_axis(3), te.reduce_axis(3)
    sums = te.compute((2560, 1920), lambda y, x: te.sum(a[y + r, x + c], axis=(r, c)))
    blur = te.compute(sums.shape, lambda y, x: sums[y, x] // 9)
    model = tw.build(tw.auto_schedule([a], [blur], target="opencl"), target="opencl")
    image = np.random.randint(0, 2**16, a.shape).astype(np.uint16)
    expected = sum(image[y : y + 2560, x : x + 1920] for y in range(3) for x in range(3)) // 9
    np.testing.assert_array_equal(model.run({"a": image}), [expected])
    assert [kernel.device for kernel in model.kernels] == ["opencl"]


@pytest.mark.parametrize("transposed", [False, True])
def test_a_users_product_is_tiled_by_default(transposed, workdir):
    feeds = {"a": floats(2, 45, 37), "b": floats(52, 37) if transposed else floats(37, 52)}
    a, b = (te.placeholder(x.shape, name=name) for name, x in feeds.items())
    k = te.reduce_axis(37)
    right = (lambda j: b[j, k]) if transposed else (lambda j: b[k, j])
    c = te.compute((2, 45, 52), lambda n, i, j: te.sum(a[n, i, k] * right(j), axis=k))
    model = tw.build(tw.auto_schedule([a, b], [c], target="opencl"), target="opencl")
    assert model.source("device").count("__local __attribute__") == 2
    outputs, complaints = grind(model, feeds)
    assert complaints == ""
    assert_agree(outputs, [feeds["a"] @ (feeds["b"].T if transposed else feeds["b"])])


def bind_tile(s, rows, columns):
    s.bind(rows, "threadIdx.y")
    s.bind(columns, "threadIdx.x")


def test_tails_skip_no_barrier(workdir):
    a, b = te.placeholder((13, 21), name="a"), te.placeholder((21, 11), name="b")
    k = te.reduce_axis(21)
    c = te.compute((13, 11), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="c")
    s = tw.Schedule([a, b], [c])
    sums = s.cache_write(c)
    rows, columns, row, column = s.tile(*s.get_loops(c), 4, 8)
    s.bind(rows, "blockIdx.y")
    s.bind(columns, "blockIdx.x")
    bind_tile(s, row, column)
    s.compute_at(sums, columns)
    *_, i, j, depth = s.get_loops(sums)
    slab, step = s.split(depth, [None, 8])
    s.reorder(slab, i, j, step)
    bind_tile(s, i, j)
    for operand in (a, b):
        copy = s.cache_read(operand)
        s.compute_at(copy, slab)
        bind_tile(s, *s.get_loops(copy)[-2:])
    model = tw.build(s, target="opencl")
    assert model.source("device").count("__local __attribute__") == 2

    feeds = {"a": floats(13, 21), "b": floats(21, 11)}
    outputs, complaints = grind(model, feeds)
    assert complaints == ""
    assert_agree(outputs, [feeds["a"] @ feeds["b"]])


def test_a_block_with_too_many_threads_is_refused():
    for size in (2000, te.var("n")):
        x = te.placeholder((size,))
        y = te.compute(x.shape, lambda i, x=x: x[i] + 1)
        s = tw.Schedule([x], [y])
        s.bind(s.get_loops(y)[0], "threadIdx.x")
        with pytest.raises(tw.Unsupported, match="a block has at most 1024; split it"):
            tw.build(s, target="opencl")


@pytest.mark.parametrize(("rows", "is_wide"), [(2**15 - 1, False), (2**15 + 1, True)])
def test_indices_are_narrow_only_where_they_fit(rows, is_wide):
    x = te.placeholder((rows, 2**16), "uint8")
    y = te.compute((rows,), lambda i: x[i, 7])
    source = tw.build(tw.auto_schedule([x], [y], target="opencl"), target="opencl").source("device")
    assert ("(long)" in source) == is_wide


def test_names_stay_out_of_the_source():
    names = ["float", "M_PI", "1 */ #error", "ж", "thread"]
    inputs = [te.placeholder((2,), name=name) for name in names]
    total = te.compute((2,), lambda i: sum(x[i] for x in inputs), name="__kernel")
    model = tw.build(tw.auto_schedule(inputs, [total], target="opencl"), target="opencl")
    assert model.run(dict.fromkeys(names, np.float32([1, 2])))[0].tolist() == [5, 10]


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integer_arithmetic_has_no_undefined_case(dtype, workdir):
    limits = np.iinfo(dtype)
    edges = {limits.min, limits.max, 0, 1, 7, limits.bits - 1, limits.bits}
    values = sorted(edges | ({-1, -7} if limits.min else set()))
    shift = lambda y: min(y % 2**limits.bits, limits.bits)  # noqa: E731
    operations = [
        (lambda x, y: x // y, lambda x, y: x // y if y else 0),
        (lambda x, y: x % y, lambda x, y: x % y if y else x),
        (lambda x, y: x << y, lambda x, y: x << shift(y)),
        (lambda x, y: x >> y, lambda x, y: x >> shift(y)),
        (lambda x, y: x * y - y + x // 4 + x % 8 + x // 7,) * 2,
    ]
    a = te.placeholder((len(values),), dtype, name="a")
    results = [
        te.compute(a.shape * 2, lambda i, j, ours=ours: ours(a[i], a[j])) for ours, _ in operations
    ]
    model = tw.build(tw.Schedule([a], results), target="opencl")
    found = model.run({"a": np.array(values, dtype)})
    for result, (_, exact) in zip(found, operations, strict=True):
        wrapped = lambda z: (z - limits.min) % 2**limits.bits + limits.min  # noqa: E731
        assert result.tolist() == [[wrapped(exact(x, y)) for y in values] for x in values]
