"""Long sums of floats keep their digits. Equal terms are the worst case: all round one way."""

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from kernels import run
from onnx_models import make_model, with_symbolic_sizes
from tilewright import te

TARGETS = ["host", "opencl"]
TOLERANCE = 2e-5


def nearly_flat(*shape):
    x = np.full(shape, 0.1, np.float32)
    x.flat[::1001] = 0.7
    return x


def assert_close(found, expected, tolerance=TOLERANCE):
    np.testing.assert_allclose(found, np.reshape(expected, found.shape), rtol=tolerance)


def run_nodes(nodes, feeds, constants, target, is_open, **options):
    model = make_model(nodes, feeds, [node.output[0] for node in nodes], constants)
    model = with_symbolic_sizes(model) if is_open else model
    return tw.compile(model, target=target, **options).run(feeds)


each_form = pytest.mark.parametrize(
    ("target", "is_open"), [(target, is_open) for target in TARGETS for is_open in (False, True)]
)


@each_form
def test_reductions_along_inner_outer_and_several_axes(target, is_open):
    feeds = {"wide": nearly_flat(2, 2_000_003), "tall": nearly_flat(40_000, 2, 3, 17)}
    nodes = [
        make_node("ReduceSum", ["wide", "second"], ["inner"]),
        make_node("ReduceMean", ["tall", "first"], ["outer"]),
        make_node("ReduceSumSquare", ["tall", "apart"], ["several"]),
        make_node("ReduceL1", ["tall", "ends"], ["short rows"]),
        make_node("Softmax", ["tall"], ["softmax"], axis=0),
    ]
    axes = {"first": [0], "second": [1], "apart": [0, 2], "ends": [0, 3]}
    found = run_nodes(nodes, feeds, {k: np.array(v) for k, v in axes.items()}, target, is_open)
    wide, tall = (x.astype(float) for x in feeds.values())
    softmax = np.exp(tall) / np.exp(tall).sum(0)
    expected = [wide.sum(1), tall.mean(0), (tall**2).sum((0, 2)), tall.sum((0, 3)), softmax]
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs)


@each_form
def test_updates_that_a_scatter_adds_in_one_place(target, is_open):
    updates = nearly_flat(200_000, 2)
    updates[7, 1] = np.inf
    rows = np.arange(len(updates))[:, None] % 2
    feeds = {"x": nearly_flat(3, 2), "updates": updates, "each": rows.repeat(2, 1)}
    nodes = [
        make_node("ScatterND", ["x", "rows", "updates"], ["by rows"], reduction="add"),
        make_node("ScatterElements", ["x", "each", "updates"], ["by elements"], reduction="add"),
    ]
    expected = feeds["x"].astype(float)
    np.add.at(expected, rows[:, 0], updates.astype(float))
    for found in run_nodes(nodes, feeds, {"rows": rows}, target, is_open):
        assert_close(found, expected)


@each_form
def test_deep_products(target, is_open):
    feeds = {
        "a": nearly_flat(5, 100_003),
        "b": nearly_flat(100_003, 9),
        "v": nearly_flat(1_000_000),
    }
    nodes = [make_node("MatMul", ["a", "b"], ["matrix"]), make_node("MatMul", ["v", "v"], ["dot"])]
    a, b, v = (x.astype(float) for x in feeds.values())
    matrix, dot = run_nodes(nodes, feeds, {}, target, is_open)
    assert_close(matrix, a @ b)
    assert_close(dot, v @ v)


@each_form
def test_cumulative_sums(target, is_open):
    feeds = {"row": nearly_flat(3_000_000), "rows": nearly_flat(30_000, 9)}
    nodes = [
        make_node("CumSum", ["row", "axis"], ["forward"]),
        make_node("CumSum", ["rows", "axis"], ["backward"], reverse=1, exclusive=1),
    ]
    forward, backward = run_nodes(nodes, feeds, {"axis": np.array(0)}, target, is_open)
    row, rows = (x.astype(float) for x in feeds.values())
    assert_close(forward, row.cumsum())
    assert_close(backward, rows[::-1].cumsum(0)[::-1] - rows)


@pytest.mark.parametrize("optimize", ["speed", "none"])
def test_a_mask_is_counted_past_the_last_whole_float(optimize):
    nodes = [make_node("Expand", ["x", "shape"], ["mask"]), make_node("ReduceSum", ["mask"], ["y"])]
    feeds = {"x": np.ones(1, np.float32)}
    model = make_model(nodes, feeds, ["y"], {"shape": np.array([5000, 5000])})
    assert tw.compile(model, optimize=optimize).run(feeds)[0].item() == 25_000_000


def test_a_folded_sum_is_rounded_once():
    x = np.full(8000, 0.1, np.float32)
    model = make_model([make_node("ReduceSum", ["x"], ["y"])], {}, ["y"], {"x": x})
    assert_close(tw.compile(model).run({})[0], x.astype(float).sum(), 1e-7)


def column_sums(dtype="float32"):
    A = te.placeholder((te.var("n"), 20), dtype, name="A")
    k = te.reduce_axis(A.shape[0])
    return A, te.compute((20,), lambda j: te.sum(A[k, j], k), name="B")


def plain(s, B, j, k):
    pass


def reduction_outermost(s, B, j, k):
    s.reorder(k, j)


def reduction_inside_a_vector(s, B, j, k):
    s.vectorize(s.split(j, 8)[1])


def whole_reduction_as_a_vector(s, B, j, k):
    s.vectorize(k)


def lanes_inside_a_spatial_loop(s, B, j, k):
    outer, lane = s.split(k, 4)
    s.reorder(outer, j, lane)
    s.vectorize(lane)


def unrolled_steps_in_threads(s, B, j, k):
    s.unroll(s.split(k, 3)[1])
    s.parallel(j)


@pytest.mark.parametrize(
    "arrange",
    [
        plain,
        reduction_outermost,
        reduction_inside_a_vector,
        whole_reduction_as_a_vector,
        lanes_inside_a_spatial_loop,
        unrolled_steps_in_threads,
    ],
)
def test_any_schedule_keeps_the_digits(arrange):
    A, B = column_sums()
    s = tw.Schedule([A], [B])
    arrange(s, B, *s.get_loops(B))
    model = tw.build(s)
    for rows in (0, 1, 513, 4609, 5120, 200_001):
        x = nearly_flat(rows, 20)
        assert_close(run(model, x), x.astype(float).sum(0))


def test_the_default_schedule_gives_the_same_bits_on_any_number_of_threads():
    A, B = column_sums()
    x = np.random.random((100_000, 20)).astype(np.float32)
    one, three = (run(tw.auto_schedule([A], [B]), x, threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)
    assert_close(one, x.astype(float).sum(0), 1e-6)


def test_infinities_and_overflow_stay_what_they_are():
    A, B = column_sums()
    x = np.ones((6000, 20), np.float32)
    x[5, :4] = [np.inf, -np.inf, np.nan, np.inf]
    x[5000, 3] = -np.inf
    x[:, 4] = 1e35
    expected = [np.inf, -np.inf, np.nan, np.nan, np.inf] + [6000] * 15
    np.testing.assert_array_equal(run(tw.auto_schedule([A], [B]), x), expected)


def test_a_sum_of_halves_does_not_stall():
    A, B = column_sums("float16")
    np.testing.assert_array_equal(
        run(tw.auto_schedule([A], [B]), np.ones((10_000, 20), np.float16)), np.full(20, 10_000)
    )
