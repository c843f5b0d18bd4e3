"""Searched schedules keep the result, and come back from their records."""

import json
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from kernels import run, whole_numbers
from random_networks import seeds
from tilewright import te
from tuning import EVER_FASTER, NEVER_FASTER, read_records, scripted

RECORDS = "records.jsonl"
pytestmark = pytest.mark.usefixtures("workdir")


def product():
    """With an epilogue, and with no size that a tile divides."""
    A, B = te.placeholder((29, 131), name="A"), te.placeholder((131, 70), name="B")
    k = te.reduce_axis(131)
    C = te.compute((29, 70), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k))
    a, b = whole_numbers(A.shape), whole_numbers(B.shape, seed=1)
    return [A, B], te.compute(C.shape, lambda i, j: C[i, j] * 2 + 1), [a, b], a @ b * 2 + 1


def dot_products():
    A, B = te.placeholder((12, 200), "int32", "A"), te.placeholder((9, 200), "int32", "B")
    k = te.reduce_axis(200)
    C = te.compute((12, 9), lambda i, j: te.sum(A[i, k] * B[j, k], axis=k))
    a, b = whole_numbers(A.shape, "int32"), whole_numbers(B.shape, "int32", seed=1)
    return [A, B], C, [a, b], a @ b.T


def bytes_by_bytes():
    """With a depth that no word divides."""
    A, B = te.placeholder((18, 67), "uint8", "A"), te.placeholder((67, 20), "uint8", "B")
    k = te.reduce_axis(67)
    C = te.compute(
        (18, 20), lambda i, j: te.sum(A[i, k].astype("int32") * B[k, j].astype("int32"), axis=k)
    )
    a, b = whole_numbers(A.shape, "uint8", 256), whole_numbers(B.shape, "uint8", 256, seed=1)
    return [A, B], C, [a, b], a.astype(np.int32) @ b


def stencils():
    """Over interleaved colours, with an open height."""
    height = te.var("height")
    X = te.placeholder((height, 37, 3), name="X")
    down = te.compute(
        X.shape, lambda y, x, c: X[te.clamp(y - 1, 0, height - 1), x, c] + 2 * X[y, x, c]
    )
    r = te.reduce_axis(2)
    Y = te.compute(
        X.shape,
        lambda y, x, c: te.sum(down[te.clamp(y + r, 0, height - 1), te.clamp(x + r, 0, 36), c], r),
    )
    x = whole_numbers((45, 37, 3))
    rows = np.pad(x, ((1, 0), (0, 0), (0, 0)), "edge")[:-1] + 2 * x
    return [X], Y, [x], rows + np.pad(rows, ((0, 1), (0, 1), (0, 0)), "edge")[1:, 1:]


def rows_less_their_peaks():
    X, k = te.placeholder((61, 150), name="X"), te.reduce_axis(150)
    peak = te.compute((61,), lambda i: te.max(X[i, k], axis=k))
    x = whole_numbers(X.shape, limit=1000)
    return [X], te.compute((150, 61), lambda j, i: X[i, j] - peak[i]), [x], (x.T - x.max(1))


@pytest.mark.parametrize("seed", seeds(1, 12))
@pytest.mark.parametrize(
    "define", [product, dot_products, bytes_by_bytes, stencils, rows_less_their_peaks]
)
def test_every_drawn_schedule_keeps_the_result(define, seed):
    inputs, output, arrays, expected = define()
    options = {"trials": 7, "search": "random", "rules": False, "runner": NEVER_FASTER}
    report = tw.tune(tw.Schedule(inputs, [output]), records=RECORDS, seed=seed, **options)
    assert (report.trials, report.failures) == (7, 0)
    for record in read_records():
        schedule = tw.Schedule(inputs, [output]).replay(json.dumps(record["trace"]))
        assert_array_equal(run(schedule, *arrays), expected, err_msg=str(record["decisions"]))


def test_without_rules_the_search_starts_from_plain_loops_and_reaches_every_kind_of_step():
    steps = Counter()
    for define in (product, stencils):
        inputs, output, *_ = define()
        path = f"{define.__name__}.jsonl"
        options = {"trials": 16, "rules": False, "runner": NEVER_FASTER, "search": "random"}
        tw.tune(tw.Schedule(inputs, [output]), records=path, target="llvm -mcpu=generic", **options)
        first, *others = read_records(path)
        assert (first["outcome"], first["trace"]["steps"]) == ("default", [])
        assert {record["implementation"] for record in others} == {"searched"}
        steps.update(step["step"] for record in others for step in record["trace"]["steps"])
    structure = {"compute_inline", "compute_at", "store_at", "cache_read", "cache_write", "rfactor"}
    assert structure | {"fuse", "reorder", "unroll", "vectorize", "parallel"} <= set(steps)


def test_a_searched_winner_is_built_as_it_was_measured_and_is_resumed_from():
    inputs, output, arrays, expected = stencils()
    options = {"records": RECORDS, "trials": 2, "rules": False}
    tw.tune(tw.Schedule(inputs, [output]), runner=EVER_FASTER, **options)
    tw.tune(tw.Schedule(inputs, [output]), runner=NEVER_FASTER, seed=1, **options)
    records = read_records()
    assert [record["outcome"] for record in records].count("default") == 1
    best = [record for record in records if record["outcome"] == "remeasured"][-1]
    model = tw.build(tw.Schedule(inputs, [output]), records=RECORDS)
    replayed = tw.Schedule(inputs, [output]).replay(json.dumps(best["trace"]))
    assert model.source("loops") == tw.build(replayed).source("loops")
    assert_array_equal(run(model, *arrays), expected)


def test_an_output_with_a_reduction_can_be_prefetched():
    inputs, output, arrays, expected = stencils()
    s = tw.Schedule(inputs, [output])
    y, x, *_ = s.get_loops(output)
    s.prefetch(output, y, x)
    assert_array_equal(run(s, *arrays), expected)


def test_a_models_loops_kernel_is_searched_too():
    graph = tw.Graph()
    graph.output("y", tw.ops.softmax(graph.input("x", (24, 200)), axis=-1))
    tw.tune(graph, records=RECORDS, trials=8, runner=NEVER_FASTER)
    records = read_records()
    winner = next(record for record in records if record["implementation"] == "searched")
    winner.update(outcome="remeasured", default_ms=2)
    with open(RECORDS, "a") as file:
        print(json.dumps(winner), file=file)
    model = tw.compile(graph, records=RECORDS)
    assert (model.kernels[0].implementation, model.kernels[0].schedule) == ("searched", "record")
    x = whole_numbers((24, 200))
    np.testing.assert_allclose(run(model, x), np.exp(x) / np.exp(x).sum(1)[:, None], rtol=1e-5)


def test_the_rules_stay_on_for_a_model(feeds):
    with pytest.raises(tw.InvalidInput, match="not for a model"):
        tw.tune("model.onnx", records=RECORDS, rules=False, runner=scripted("1"))
