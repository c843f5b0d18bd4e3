"""One library serves every size and number of threads, with the same bits on all of them."""

import re

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from onnx_models import assert_agree, make_model, reference_session
from targets import RUNNABLE_TARGETS
from tilewright import te

THREADS = (1, 2, 3, 16)


def numbers(*shape, scale=1.0):
    return (np.random.default_rng(sum(shape)).standard_normal(shape) * scale).astype(np.float32)


def check(model, all_feeds, path, target="host"):
    tw.compile(model, target=target).save(path)
    compiled = [tw.load(path, threads=threads) for threads in THREADS]
    for feeds in all_feeds:
        first, *others = (each.run(feeds) for each in compiled)
        assert_agree(first, reference_session(model).run(None, feeds))
        for outputs in others:
            np.testing.assert_array_equal(outputs[0], first[0])


def with_open(model, *axes):
    for axis in axes:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"size{axis}"
    return model


@pytest.mark.parametrize(
    ("case", "depth", "columns", "constant"),
    [(0, 96, 203, True), (1, 4096, 72, True), (2, 70, 250, False), (3, 4096, 100, False)],
)
def test_one_row_a_few_and_many(case, depth, columns, constant, tmp_path):
    weights = {"w": numbers(depth, columns, scale=depth**-0.5)}
    fed = {} if constant else weights
    nodes = [make_node("MatMul", ["x", "w"], ["p"]), make_node("Relu", ["p"], ["y"])]
    model = make_model(nodes, {"x": numbers(2, depth), **fed}, ["y"], weights if constant else {})
    feeds = [{"x": numbers(rows, depth), **fed} for rows in (1, 2, 4, 5, 6, 7, 9, 13, 50, 201)]
    target = RUNNABLE_TARGETS[case % len(RUNNABLE_TARGETS)]
    check(with_open(model, 0), feeds, tmp_path / "m.so", target)


@pytest.mark.parametrize(("depth", "columns"), [(1152, 48), (5000, 200)])
def test_one_row_is_cut_finer_for_many_threads(depth, columns, tmp_path):
    weights = {"w": numbers(depth, columns, scale=depth**-0.5)}
    feeds = {"x": numbers(1, depth)}
    model = make_model([make_node("MatMul", ["x", "w"], ["y"])], feeds, ["y"], weights)
    check(model, [feeds], tmp_path / "m.so")
    loops = tw.compile(model, target="llvm -mcpu=skylake-avx512").source("loops")
    tasks = [int(count) for count in re.findall(r"parallel for \w+ in range\((\d+)\)", loops)]
    assert max(tasks) >= columns // 64 + 2


def test_threads_share_the_rows_of_a_norm_in_a_batch_of_one(tmp_path):
    """The rows come from a table, which must not be fetched ahead as if it were read in order."""
    weights = {"table": numbers(30000, 64), "scale": numbers(64)}
    nodes = [
        make_node("Gather", ["table", "x"], ["rows"]),
        make_node("LayerNormalization", ["rows", "scale"], ["y"]),
    ]
    feeds = [{"x": np.arange(b * n).reshape(b, n) * 37} for b, n in ((1, 300), (3, 5))]
    model = with_open(make_model(nodes, feeds[0], ["y"], weights), 0, 1)
    check(model, feeds, tmp_path / "m.so")
    loops = tw.compile(model).source("loops")
    assert "prefetch constant" not in loops
    parallel = [line for line in loops.splitlines() if "parallel for" in line]
    assert parallel and all("size1" in line for line in parallel)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    ("channels", "filters", "window", "groups"),
    [(64, 72, 1, 1), (64, 40, 3, 1), (600, 48, 3, 2), (136, 136, 5, 136)],
)
def test_convolutions_of_small_maps(channels, filters, window, groups, is_open, tmp_path):
    shape = (filters, channels // groups, window, window)
    weights = {"w": numbers(*shape, scale=np.prod(shape[1:]) ** -0.5)}
    node = make_node("Conv", ["x", "w"], ["y"], group=groups, pads=[window // 2] * 4)
    sides = (13, 1, 30) if is_open else (13,)
    feeds = [{"x": numbers(1, channels, side, side + 1)} for side in sides]
    model = make_model([node], feeds[0], ["y"], weights)
    check(with_open(model, 2, 3) if is_open else model, feeds, tmp_path / "m.so")


def test_a_length_that_is_derived_from_another_gets_full_tiles():
    """Half a second of sound has few frames, but its schedule must suit many."""
    weights = {"u": numbers(32, 1, 400), "v": numbers(64, 32, 1)}
    nodes = [
        make_node("Conv", ["x", "u"], ["f"], strides=[320]),
        make_node("Conv", ["f", "v"], ["y"]),
    ]

    def multiplications(*axes):
        model = make_model(nodes, {"x": numbers(1, 1, 32000)}, ["y"], weights)
        compiled = tw.compile(with_open(model, *axes), target="llvm -mcpu=haswell")
        return compiled.source("asm").count("vfmadd")

    assert multiplications(2) >= multiplications() > 0


def test_a_size_that_is_scaled_by_a_float_keeps_its_formula_in_a_trace(tmp_path):
    constants = {"s": np.float32([1, 1, 0.6, 1.7]), "w": numbers(32, 32, 1, 1)}
    nodes = [make_node("Resize", ["x", "", "s"], ["t"]), make_node("Conv", ["t", "w"], ["y"])]
    feeds = [{"x": numbers(1, 32, side, 37)} for side in (41, 2)]
    check(with_open(make_model(nodes, feeds[0], ["y"], constants), 2, 3), feeds, tmp_path / "m.so")

    n = te.var("n")
    rows = te.cast(te.ceil(te.cast(n, "float32") * 0.6), "int64")
    a, b = te.placeholder((n, 64), name="a"), te.placeholder((64, 72), name="b")
    k = te.reduce_axis(64)
    c = te.compute((rows, 72), lambda i, j: te.sum(a[te.minimum(i, n - 1), k] * b[k, j], axis=k))
    original, again = tw.auto_schedule([a, b], [c]), tw.Schedule([a, b], [c])
    assert '"real"' in original.trace.to_json()
    again.replay(original.trace.to_json())
    assert again.trace.to_json() == original.trace.to_json()
    x, y = numbers(49, 64), numbers(64, 72)
    (z,) = tw.build(again, threads=3).run({"a": x, "b": y})
    np.testing.assert_allclose(z, x[:30].astype(np.float64) @ y, atol=1e-4)


def test_a_trace_keeps_a_grain_that_follows_the_threads():
    a, b = te.placeholder((50, 64), name="a"), te.placeholder((64, 72), name="b")
    k = te.reduce_axis(64)
    c = te.compute((50, 72), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    text = tw.auto_schedule([a, b], [c]).trace.to_json()
    assert '["threads"]' in text
    again = tw.Schedule([a, b], [c])
    again.replay(text)
    assert again.trace.to_json() == text
    x, y = numbers(50, 64), numbers(64, 72)
    for threads in THREADS:
        (z,) = tw.build(again, threads=threads).run({"a": x, "b": y})
        np.testing.assert_allclose(z, x.astype(np.float64) @ y, atol=1e-4)
