import json
import platform
import resource
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from programs import ROOT, call, tilewright, tilewright_run
from samples import X, dense, dense_of, parse, save

FOREIGN = "llvm -mtriple=" + ("aarch64" if platform.machine() == "x86_64" else "x86_64")
FOREIGN += "-linux-gnu"


@pytest.fixture(autouse=True)
def files(workdir):
    save(dense())
    np.save("x.npy", X)


def result(*arguments, program=tilewright):
    program("run", *arguments, "--input", "x=x.npy", "--output", "out.npz")
    return np.load("out.npz")["y"]


def inspect(*arguments):
    return json.loads(tilewright("inspect", *arguments, "--json"))


def test_a_library_runs_without_its_model_or_any_tool(workdir):
    library = workdir / "сеть 1.so"
    assert tilewright("compile", workdir / "model.onnx", "-o", library, env={"PATH": ""}) == ""
    Path("model.onnx").unlink()
    assert_array_equal(result(library), dense_of(X), strict=True)
    assert_array_equal(result(library, program=tilewright_run), dense_of(X), strict=True)


@pytest.mark.parametrize("level", ["speed", "size", "none"])
def test_a_model_runs_directly_at_each_level(level):
    assert_array_equal(result("model.onnx", "--optimize", level), dense_of(X))


def test_files_are_told_apart_by_content():
    tilewright("compile", save(dense(), "a.so"), "-o", "b.onnx")
    assert_array_equal(result("b.onnx"), dense_of(X))


def test_two_compilations_give_the_same_bytes():
    for name in ("a.so", "b.so"):
        tilewright("compile", "model.onnx", "-o", name)
    assert Path("a.so").read_bytes() == Path("b.so").read_bytes()


def test_inspect_says_the_same_of_a_model_and_its_library():
    tilewright("compile", "model.onnx", "-o", "model.so")
    report = inspect("model.so")
    assert report == inspect("model.onnx")
    assert report["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["batch", 2]}]
    assert {"layer", "activation"} <= {name for row in report["kernels"] for name in row["nodes"]}
    assert "[batch, 3]" in tilewright("inspect", "model.so")


@pytest.mark.parametrize("flag", [("--shape", "x=5,3"), ("--dim", "batch=5")])
def test_a_size_can_be_pinned(flag):
    assert inspect("model.onnx", *flag)["outputs"][0]["shape"] == [5, 2]


def test_a_constant_replaces_an_initializer():
    weights = np.arange(6, dtype=np.float32).reshape(2, 3).T
    np.save("w.npy", weights)
    assert_array_equal(result("model.onnx", "--constant", "w=w.npy"), np.maximum(X @ weights, 0))


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("graph", "matmul"),
        ("dot", "digraph"),
        ("loops", "for "),
        ("llvm", "define"),
        ("asm", "ret"),
    ],
)
def test_each_stage_can_be_printed(kind, text):
    assert text in tilewright("compile", "model.onnx", "--emit", kind)


def test_the_target_that_doctor_prints_runs_here():
    rows = dict(line.split(maxsplit=1) for line in tilewright_run("doctor").splitlines())
    assert_array_equal(result("model.onnx", "--target", rows["target"]), dense_of(X))


def test_a_library_for_another_machine_is_built_and_inspected_but_not_run():
    tilewright("compile", "model.onnx", "--target", FOREIGN, "-o", "model.so")
    assert inspect("model.so")["target"].startswith(FOREIGN)
    assert "but this machine is" in tilewright("bench", "model.so", status=1)


def test_the_header_compiles_for_any_names():
    model = parse("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    for index, name in enumerate(["*/ int; ??/", "вход\n#error"]):
        model.graph.input[index].name = model.graph.node[0].input[index] = name
    tilewright("compile", save(model), "--header", "3 д.h")
    flags = ("-fsyntax-only", "-Wall", "-Werror", "-Wno-unused-function", "-I", ROOT / "include")
    assert call("cc", "-std=c99", "-pedantic", *flags, "-x", "c", "3 д.h") == ""
    assert call("c++", *flags, "-x", "c++", "3 д.h") == ""


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (dense().SerializeToString()[:60], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"<!DOCTYPE html>\n<html></html>", "HTML"),
        (b"PK\3\4" + bytes(26) + b"archive/data.pkl", "PyTorch"),
    ],
    ids=["empty", "truncated", "lfs", "html", "pytorch"],
)
def test_a_file_that_is_no_model_is_explained_and_the_old_output_kept(workdir, contents, message):
    Path("model.onnx").write_bytes(contents)
    Path("old.so").write_text("old")
    error = tilewright("compile", "model.onnx", "-o", "old.so", "--header", "new.h", status=1)
    assert "model.onnx" in error
    assert message in error
    assert Path("old.so").read_text() == "old"
    assert {path.name for path in workdir.iterdir()} == {"model.onnx", "old.so", "x.npy"}


def test_all_unsupported_operators_are_listed_at_once():
    save(parse("g (float[2] x) => (float[2] y) { [first] a = Frob(x) [second] y = Nicate(a) }"))
    error = tilewright("compile", "model.onnx", "-o", "model.so", status=1)
    assert all(name in error for name in ("Frob", "first", "Nicate", "second"))
    assert not Path("model.so").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["gone.onnx"], 1, "gone.onnx: No such file"),
        (["gone/model.onnx"], 1, "gone/model.onnx: No such file"),
        (["Qwen/Qwen2.5-0.5B"], 1, "only `tilewright chat` and the Python package download"),
        (["."], 1, "folder"),
        (["model.onnx", "--shape", "X=1,3"], 1, 'did you mean "x"'),
        (["model.onnx", "--dim", "bach=1"], 1, 'did you mean "batch"'),
        (["model.onnx", "--target", "llvm -mcpu=skylak"], 1, "skylake"),
        (["model.onnx", "--header", "no/folder.h"], 1, "cannot write no/folder.h"),
        (["model.onnx", "--shape", "x=1x3"], 2, "such as x=1,3,224,224"),
        (["model.onnx", "--optimize", "fast"], 2, "speed, size, none"),
    ],
)
def test_a_mistake_leaves_no_library(arguments, status, message):
    assert message in tilewright("compile", *arguments, "-o", "model.so", status=status)
    assert not Path("model.so").exists()


def test_a_write_that_fails_halfway_leaves_no_file(workdir):
    np.save("big.npy", np.arange(1 << 20, dtype=np.float32))
    save(parse("g (float[n] x, float[n] w) => (float[n] y) { y = Add(x, w) }"))
    before = set(workdir.iterdir())

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    arguments = ("compile", "model.onnx", "--constant", "w=big.npy", "-o", "model.so")
    assert "cannot write model.so" in tilewright(*arguments, status=1, preexec_fn=limit_files)
    assert set(workdir.iterdir()) == before


def test_a_library_is_not_compiled_again_and_not_run_when_truncated():
    tilewright("compile", "model.onnx", "-o", "model.so")
    assert "not a model" in tilewright("compile", "model.so", "-o", "again.so", status=1)
    assert "compiled already" in tilewright("bench", "model.so", "--dim", "batch=1", status=2)
    whole = Path("model.so").read_bytes()
    for size in (20, len(whole) // 2, len(whole) - 1):
        Path("model.so").write_bytes(whole[:size])
        assert "model.so: the library is truncated" in tilewright("bench", "model.so", status=1)
