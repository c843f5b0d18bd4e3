"""No result replaces a file that it is made from, or mixes two versions of one."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx.helper import make_node

import tilewright as tw
from onnx_models import make_model
from programs import BUILD, tilewright, tilewright_run
from tflite_models import Tensor, Writer
from tilewright import _operators, te

X = np.ones((1, 64), np.float32)
WEIGHTS = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)


def save_model(op="MatMul"):
    model = make_model([make_node(op, "xw", "y")], {"x": X}, "y", {"w": WEIGHTS})
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data")


@pytest.fixture(autouse=True)
def files(workdir):
    save_model()
    np.save("w.npy", WEIGHTS)
    np.save("x.npy", X)
    np.savez("x.npz", x=X)
    Path("r.jsonl").write_text("\n")
    Path("soft").symlink_to("m.data")
    Path("hard").hardlink_to("m.data")
    Path("dangling").symlink_to("new")
    Path("here").symlink_to(".")


@pytest.fixture(autouse=True)
def no_operators(monkeypatch):
    monkeypatch.setattr(_operators, "registered", {})


def assert_refused(program, command, message):
    def contents():
        return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    before = contents()
    assert message in program(*command.split(), status=2)
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "compile m.onnx -o m.data",
        "compile m.onnx -o soft",
        "compile m.onnx -o hard",
        "compile m.onnx -o m.so --header here/m.data",
        "compile m.onnx --constant w=w.npy -o w.npy",
        "compile m.onnx --records r.jsonl -o r.jsonl",
        "run m.onnx --input x=x.npy --output m.data",
        "run m.onnx --inputs x.npz --output x.npz",
        "profile m.onnx --input x=x.npy --trace x.npy",
        "profile m.onnx --html m.data",
    ],
)
def test_a_command_spares_what_it_reads(command):
    assert_refused(tilewright, command, "would replace")


def test_the_runner_spares_its_inputs():
    tilewright("compile", "m.onnx", "-o", "m.so")
    assert_refused(tilewright_run, "run m.so --input x=x.npy -o x.npy", "would replace x.npy")


@pytest.mark.parametrize("other", ["here/new", "dangling"])
def test_two_results_cannot_share_a_file(other):
    assert_refused(tilewright, f"compile m.onnx -o new --header {other}", "two different results")


@pytest.mark.parametrize("victim", ["m.onnx", "m.data", "soft", "r.jsonl"])
def test_saving_spares_what_the_model_was_made_from(victim, workdir):
    before = Path(victim).read_bytes()
    graph = tw.convert_layout(tw.import_model("m.onnx"), {"conv2d": ["NHWC", "default"]})
    models = [tw.compile(source, records="r.jsonl") for source in ("m.onnx", graph)]
    del graph
    os.chdir("..")
    for model in models:
        with pytest.raises(tw.InvalidInput, match="would replace"):
            model.save(workdir / victim)
    assert (workdir / victim).read_bytes() == before


def test_a_kernel_spares_its_records_and_tuning_the_model():
    x = te.placeholder(4)
    kernel = tw.build(tw.Schedule([x], [te.compute(4, lambda i: x[i] + 1)]), records="r.jsonl")
    with pytest.raises(tw.InvalidInput, match="would replace"):
        kernel.save("r.jsonl")
    with pytest.raises(tw.InvalidInput, match="would replace"):
        tw.tune("m.onnx", records="m.data", trials=1)


def test_a_library_may_replace_one_that_is_open():
    tw.compile("m.onnx").save("m.so")
    loaded = tw.load("m.so")
    loaded.save("m.so")
    tw.compile("m.onnx").save("m.so")
    assert_array_equal(loaded.run({"x": X})[0], X @ WEIGHTS)


def overwrite(name):
    """In place, and at a later time by any clock."""
    before = Path(name).stat()
    with Path(name).open("r+b") as file:
        file.write(bytes(before.st_size))
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns + 10**10))


def truncate(name):
    os.truncate(name, 0)


@pytest.mark.parametrize("change", [overwrite, truncate])
@pytest.mark.parametrize("command", ["compile m.onnx -o m.so", "run m.onnx --input x=x.npy"])
def test_a_command_reports_weights_that_change_under_it(change, command):
    # The records are read after the model, so a pipe stops the command between the two.
    os.mkfifo("pause")
    arguments = [BUILD / "bin/tilewright", *command.split(), "--records", "pause"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        with Path("pause").open("w"):
            change("m.data")
        output, message = process.communicate()
    assert (process.returncode, output) == (1, b"")
    assert b"m.data was changed" in message
    assert not Path("m.so").exists()


@pytest.mark.parametrize("change", [overwrite, truncate])
@pytest.mark.parametrize("name", ["m.onnx", "m.data"])
def test_a_change_while_the_model_is_read_is_an_error(change, name):
    Path("m.data").unlink()
    save_model("Mix")

    @tw.register_op("Mix")
    def mix(x, w):
        change(name)
        return te.compute(w.shape, lambda i, j: x[0, j] + w[i, j])

    with pytest.raises(tw.InvalidInput, match=f"{name} was changed"):
        tw.compile("m.onnx")


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_a_change_stops_a_graph_but_not_a_compiled_model(change):
    graph = tw.import_model("m.onnx")
    model = tw.compile(graph)
    change("m.data")
    with pytest.raises(tw.InvalidInput, match=r"m\.data was changed"):
        tw.compile(graph)
    model.save("m.so")
    assert_array_equal(tw.load("m.so").run({"x": X})[0], X @ WEIGHTS)


def test_a_graph_keeps_the_weights_of_a_file_that_is_renamed_over():
    graph = tw.import_model("m.onnx")
    (WEIGHTS + 1).tofile("draft")
    Path("draft").replace("m.data")
    assert_array_equal(tw.compile(graph).run({"x": X})[0], X @ WEIGHTS)


@pytest.mark.parametrize("flags", [[], ["-X", "faulthandler"]])
def test_a_bus_error_elsewhere_still_ends_the_process(flags):
    program = f"""
import mmap, os, resource, sys
sys.path.insert(0, {str(BUILD / "python")!r})
import tilewright as tw
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
graph = tw.import_model("m.onnx")
mine = mmap.mmap(os.open("w.npy", os.O_RDWR), 0)
os.truncate("w.npy", 0)
mine[0]
"""
    done = subprocess.run([sys.executable, *flags, "-c", program], capture_output=True, timeout=300)
    assert done.returncode == -signal.SIGBUS


def test_outputs_of_one_name_are_numbered_in_an_archive():
    writer = Writer()
    x = writer.operand(Tensor("float32", X.shape))
    results = [writer.add(op, [x]) for op in ("NEG", "FLOOR", "SQUARE")]
    writer.graph.outputs = results
    for index, name in zip(results, ["y", "y", "y_1"], strict=True):
        writer.graph.tensors[index].name = name
    Path("m.tflite").write_bytes(writer.finish())
    np.save("x.npy", -3 * X)
    tilewright("compile", "m.tflite", "-o", "m.so")
    tilewright_run("run", "m.so", "--input", "t0=x.npy", "-o", "y.npz")
    expected = {"y": 3, "y_2": -3, "y_1": 9}
    assert {name: y[0, 0] for name, y in np.load("y.npz").items()} == expected
    assert list(tw.import_model("m.tflite").outputs) == list(expected)
    for model in ("m.so", "m.tflite"):
        verdict = tilewright("verify", model, "--input", "t0=x.npy", "--expected", "y.npz")
        assert "3 tensors agree" in verdict
