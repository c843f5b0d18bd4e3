"""Every candidate keeps the result, and the search finds what there is to find."""

import json
import os
import re
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from programs import tilewright
from random_networks import Network, assert_close, onnxruntime_outputs, seeds
from tilewright import te
from tuning import EVER_FASTER, NEVER_FASTER, outcomes, read_records, scripted

RECORDS = "records.jsonl"
pytestmark = pytest.mark.usefixtures("workdir")


def failures():
    return [r for r in read_records() if r["ms"] == 0]


@pytest.mark.parametrize("seed", seeds(4, 60))
def test_random_decisions_keep_the_results_of_random_networks(seed):
    network = Network(seed, batch="n" if seed % 2 else None)
    network.conv("x")
    model = network.grow(5)
    tw.tune(model, records=RECORDS, trials=8, search="random")
    assert failures() == []
    tw.tune(model, records="won.jsonl", trials=8, search="random", runner=EVER_FASTER)
    tuned = tw.compile(model, records="won.jsonl")
    assert_close(tuned.run(network.feeds), onnxruntime_outputs(model, network.feeds))


def test_a_gpus_schedules_have_decisions(feeds):
    tw.tune("model.onnx", records=RECORDS, target="opencl", trials=2, timeout=100)
    assert failures() == []
    assert {"tile rows", "thread columns", "slab depth"} <= set(read_records()[0]["decisions"])
    tw.tune("model.onnx", records=RECORDS, target="opencl", trials=4, runner=EVER_FASTER)
    tuned = tw.compile("model.onnx", records=RECORDS, target="opencl")
    assert tuned.source("device") != tw.compile("model.onnx", target="opencl").source("device")
    assert_close(tuned.run(feeds), tw.compile("model.onnx").run(feeds))


def product(rows):
    A, B = te.placeholder((rows, 40), "int32", name="A"), te.placeholder((40, 70), "int32", "B")
    k = te.reduce_axis(40)
    return [A, B], [te.compute((rows, 70), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k))]


@pytest.mark.parametrize("rows", [50, "n"])
def test_a_users_kernel_is_tuned_from_any_schedule(rows):
    def plain():
        return tw.Schedule(*product(te.var(rows) if rows == "n" else rows))

    inputs, outputs = product(te.var(rows) if rows == "n" else rows)
    poor = tw.Schedule(inputs, outputs)
    poor.split(poor.get_loops(outputs[0])[0], [None, 4])
    tw.tune(poor, records=RECORDS, trials=4)
    assert failures() == []
    assert {record["implementation"] for record in read_records()} >= {"loops", "given"}
    tw.tune(poor, records=RECORDS, trials=2, runner=EVER_FASTER)
    model = tw.build(plain(), records=RECORDS)
    assert model.kernels[0].schedule == "record"
    a, b = (
        np.random.randint(-9, 9, (50, 40), np.int32),
        np.random.randint(-9, 9, (40, 70), np.int32),
    )
    assert_array_equal(model.run({"A": a, "B": b})[0], a @ b)
    assert tw.build(tw.Schedule(*product(51)), records=RECORDS).kernels[0].schedule == "user"


def test_a_schedule_is_tuned_for_its_own_target():
    s = tw.Schedule(*product(50), target="llvm -mcpu=generic")
    tw.tune(s, records=RECORDS, trials=2, runner=EVER_FASTER)
    assert tw.build(s, records=RECORDS).kernels[0].schedule == "record"


def test_trials_get_the_scalars_that_are_given():
    A, end = te.placeholder((4096,), name="A"), te.scalar("end", "int64")
    s = tw.Schedule([A, end], [te.compute((1024,), lambda i: A[end - 1024 + i])])
    report = tw.tune(s, records=RECORDS, trials=2, inputs={"end": np.array(2048)})
    assert (report.trials, report.failures) == (2, 0)


def test_winners_are_measured_again_at_other_sizes():
    s = tw.Schedule(*product(te.var("n")))

    def tuned(n, verdict):
        tw.tune(s, records=RECORDS, trials=2, sizes={"n": n}, runner=scripted(verdict))
        defaults = [r["outcome"] for r in read_records()].count("default")
        return defaults, "fastest" in tw.build(s, records=RECORDS).kernels[0].reason

    assert tuned(8, "3") == tuned(8, "0.5") == (1, True)
    assert tuned(90, "5 if again else 0.5") == tuned(90, "0.5") == (2, True)
    assert tuned(500, "0.5") == (3, False)


@pytest.mark.parametrize("seed", seeds(2, 20))
def test_a_defaults_decisions_keep_the_results_of_a_pipeline(seed):
    X = te.placeholder((300, 700), "int32", name="X")
    table = te.compute((300, 12, 2), lambda y, z, c: X[y, z] * 3 + X[y, z + c + 1])
    looked_up = te.compute(
        X.shape, lambda y, x: table[y, X[y, x] & 7, 0] + table[y, X[y, x] & 3, 1]
    )
    Y = te.compute((298, 700), lambda y, x: sum(looked_up[y + i, x] for i in range(3)))
    x = np.random.randint(0, 99, X.shape, np.int32)
    planes = [x[:, :12] * 3 + x[:, c + 1 : c + 13] for c in range(2)]
    rows = np.take_along_axis(planes[0], x & 7, 1) + np.take_along_axis(planes[1], x & 3, 1)
    options = {"trials": 16, "search": "random", "runner": NEVER_FASTER, "seed": seed}
    tw.tune(tw.Schedule([X], [Y]), records=RECORDS, **options)
    records = [r for r in read_records() if r["implementation"] == "loops"]
    changed = {n.split()[0] for r in records for n, (a, b) in r["decisions"].items() if a != b}
    assert changed >= {"planes", "place", "vectors"}
    for record in records:
        model = tw.build(tw.Schedule([X], [Y]).replay(json.dumps(record["trace"])))
        assert_array_equal(model.run({"X": x})[0], rows[:-2] + rows[1:-1] + rows[2:])


def test_equal_kernels_are_one_task_and_the_heavy_one_gets_the_trials():
    graph = tw.Graph()
    x = graph.input("x", (64, 64))
    for _ in range(9):
        x = tw.ops.matmul(x, np.random.rand(64, 64).astype(np.float32))
    graph.output("y", tw.ops.matmul(x, np.ones((64, 48), np.float32)))
    heavy, light = tw.tune(graph, records=RECORDS, trials=20, runner=NEVER_FASTER).kernels
    assert (heavy.uses, light.uses) == (9, 1)
    assert heavy.trials + light.trials == 20 and heavy.trials >= 18


def test_tuning_ends_when_nothing_is_left_to_try():
    X = te.placeholder(2)
    s = tw.Schedule([X], [te.compute(2, lambda i: X[i] + 1)])
    assert tw.tune(s, records=RECORDS, trials=10_000, runner=NEVER_FASTER).trials < 10


def test_the_command_prints_a_table(feeds):
    table = tilewright(
        "tune", "model.onnx", "--records", RECORDS, "--trials", 3, "--only", "conv2d"
    )
    header, conv, total, summary = table.splitlines()
    assert header.split()[-5:] == ["before", "ms", "after", "ms", "gain"]
    assert conv.startswith("conv2d 1x5x5x4") and conv.split()[-5:-3] == total.split()[-5:-3]
    assert total.startswith("run as a whole")
    assert re.fullmatch(r"3 trials in [\d.]+ s, of which 0 failed", summary)
    assert "record" in tilewright("inspect", "model.onnx", "--records", RECORDS)


def test_ctrl_c_ends_a_call_from_python(feeds, capsys):
    def interrupt():
        while not Path(RECORDS).exists() or Path(RECORDS).read_text().count("\n") < 3:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        tw.tune("model.onnx", records=RECORDS, seconds=100, runner=NEVER_FASTER)
    assert "after ms" in capsys.readouterr().err
    assert "measured" in outcomes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 0}, "`seconds` must be a positive"),
        ({"seconds": float("nan")}, "`seconds` must be a positive"),
        ({"trials": 1.5}, "`trials` must be an integer"),
        ({"only": "conv"}, 'operator "conv"; they have conv2d'),
        ({"only": ["softmax"]}, 'operator "softmax"'),
        ({"sizes": {"n": 3}}, 'no input has the size "n"'),
        ({"records": "no/folder.jsonl"}, "no/folder.jsonl"),
    ],
)
def test_bad_options_are_refused(options, message, feeds):
    with pytest.raises(tw.Error, match=message):
        tw.tune("model.onnx", **{"records": RECORDS} | options)


def test_wrong_usage_is_refused(feeds):
    assert "--records" in tilewright("tune", "model.onnx", status=2)
    assert "replace the model" in tilewright("tune", "model.onnx", "--records=model.onnx", status=2)
    assert "positive" in tilewright("tune", "model.onnx", "--records=r", "--seconds=-1", status=2)
