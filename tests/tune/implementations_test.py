"""Users' implementations, and the rule that chooses among them."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright import _implementations, te
from tuning import kernel_of, outcomes, read_records, scripted

X = np.random.default_rng(0).standard_normal((20, 24), np.float32)
RECORDS = "records.jsonl"
pytestmark = pytest.mark.usefixtures("workdir")


def rectifier():
    graph = tw.Graph()
    graph.output("y", tw.ops.add(tw.ops.relu(tw.ops.multiply(graph.input("x", X.shape), 2)), 1))
    return graph


def relu(x):
    return te.compute(x.shape, lambda *i: te.select(x[i] > 0, x[i], 0))


def chosen(**options):
    (kernel,) = tw.compile(rectifier(), **options).kernels
    return kernel


def test_it_is_what_runs_and_is_fused_with_its_neighbours():
    @tw.register_implementation("relu", target="cpu", priority=20)
    def marked(x):
        return te.compute(x.shape, lambda *i: te.select(x[i] > 0, x[i], -7))

    assert (chosen().implementation, chosen().reason) == (
        "marked",
        "it has a higher priority than loops",
    )
    (y,) = tw.compile(rectifier()).run({"x": X})
    assert_array_equal(y, np.where(X > 0, 2 * X, -7) + 1)


def test_one_serves_every_value_of_open_sizes():
    @tw.register_implementation("relu", target="cpu", priority=20)
    def marked(x):
        return te.compute(x.shape, lambda *i: te.select(x[i] > 0, x[i], -7))

    graph = tw.Graph()
    graph.output("y", tw.ops.relu(graph.input("x", ("rows", "columns"))))
    model = tw.compile(graph)
    for x in (X, X[:3, :5], X[:0]):
        assert_array_equal(model.run({"x": x})[0], np.where(x > 0, x, -7))


def test_the_most_specific_target_wins_in_any_order():
    entries = [("any", 50), ("cpu", 12), ("gpu", 11), ("arm", 10), ("cuda", 99)]
    for order in itertools.islice(itertools.permutations(entries), 0, None, 41):
        _implementations.registered.clear()
        for target, priority in order:
            tw.register_implementation("relu", relu, name=target, target=target, priority=priority)
        assert chosen(target="llvm -mtriple=x86_64-linux-gnu").implementation == "cpu"
        assert chosen(target="llvm -mtriple=aarch64-linux-gnu").implementation == "arm"
        assert chosen(target="opencl").implementation == "gpu"


def test_a_condition_and_a_low_priority_each_keep_it_out():
    tw.register_implementation("relu", relu, name="modest", priority=5)
    tw.register_implementation("relu", relu, name="wide", condition=lambda x: x.shape[1] > 100)
    assert chosen().implementation == "loops"
    tw.register_implementation("relu", relu, name="wide", condition=lambda x: x.shape[1] > 10)
    assert chosen().implementation == "wide"


def test_a_record_comes_before_any_priority():
    tw.register_implementation("relu", relu, name="modest", priority=1)
    tw.tune(rectifier(), records=RECORDS, trials=1, runner=scripted("2"))
    assert chosen(records=RECORDS).implementation == "modest"
    _implementations.registered.clear()
    assert chosen(records=RECORDS).implementation == "loops"


def scheduled_matmul(a, b):
    k = te.reduce_axis(b.shape[0])
    c = te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    s = tw.Schedule([a, b], [c])
    _, j, k = s.get_loops(c)
    s.reorder(k, j)
    s.vectorize(s.split(j, [None, 8])[1])
    return s


def test_it_may_bring_a_schedule_and_outrank_a_library(feeds):
    (expected,) = tw.compile("model.onnx").run(feeds)
    tw.register_implementation("dense", scheduled_matmul)
    assert kernel_of(tw.compile("model.onnx", libs="cblas"), "dense").device == "cblas"
    tw.register_implementation("dense", scheduled_matmul, priority=21)
    model = tw.compile("model.onnx", libs="cblas")
    kernel = kernel_of(model, "dense")
    assert (kernel.implementation, kernel.schedule) == ("scheduled_matmul", "user")
    assert_allclose(model.run(feeds)[0], expected, atol=1e-4)


def test_it_takes_its_node_out_of_attention():
    graph = tw.Graph()
    q, k, v = (graph.input(name, (16, 16)) for name in "qkv")
    graph.output("y", tw.ops.matmul(tw.ops.softmax(tw.ops.matmul(q, k), axis=-1), v))
    seen = []

    @tw.register_implementation("softmax")
    def uniform(x, axis):
        seen.append(axis)
        return te.compute(x.shape, lambda i, j: x[i, j] * 0 + 1 / 16)

    x = X[:16, :16]
    (y,) = tw.compile(graph).run(dict.fromkeys("qkv", x))
    assert_allclose(y, np.broadcast_to(x.mean(0), x.shape), atol=1e-6)
    assert set(seen) == {1}


def test_a_wrong_candidate_is_found_out_and_never_used(capsys):
    @tw.register_implementation("relu", priority=1)
    def lazy(x):
        return te.compute(x.shape, lambda i, j: te.select((x[i, j] > 0) | (i == 19), x[i, j], 0))

    assert tw.tune(rectifier(), records=RECORDS, trials=1).failures == 1
    assert outcomes() == ["default", "wrong"]
    assert "a candidate of lazy is set aside: element 4" in capsys.readouterr().err
    assert chosen(records=RECORDS).implementation == "loops"


def test_a_hang_costs_one_trial():
    @tw.register_implementation("relu", priority=2)
    def endless(x):
        b = te.Builder()
        out = b.output(x.shape, x.dtype)
        out[0, 0] = 0
        with b.loop_while(out[0, 0] < 1e30):
            out[0, 0] = out[0, 0] + 1
        return b.finish()

    tw.register_implementation("relu", relu, priority=1)
    tw.tune(rectifier(), records=RECORDS, trials=2, timeout=2)
    results = [(r["implementation"], r["outcome"]) for r in read_records()]
    assert results[1:3] == [("endless", "timeout"), ("relu", "measured")]


def test_mistakes_are_named():
    with pytest.raises(tw.InvalidInput, match='did you mean "conv2d"'):
        tw.register_implementation("Conv2D", relu)
    with pytest.raises(tw.InvalidInput, match='"cdua" is not one of any, cpu'):
        tw.register_implementation("relu", relu, target="cdua")
    tw.register_implementation("relu", lambda x: te.compute(3, lambda i: x[0, i]), name="short")
    with pytest.raises(tw.InvalidModel, match=r'"short": it gives float32\[3\] in place of'):
        chosen()
    tw.register_implementation("relu", lambda x: 1 / 0, name="short")
    with pytest.raises(tw.InvalidModel, match=r'"short".*ZeroDivisionError'):
        chosen()
