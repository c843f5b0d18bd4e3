"""The compile cache serves a library only while everything that it was made of is the same."""

import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tilewright as tw
from programs import tilewright
from text_models import plain_bytes, write_folder
from tflite_models import Tensor, Writer, constant
from tilewright import _implementations, _operators
from tuning import EVER_FASTER, classifier


@pytest.fixture(autouse=True)
def cache(workdir, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(workdir / "cache"))
    for module in (_operators, _implementations):
        monkeypatch.setattr(module, "registered", {})
    monkeypatch.setattr(_operators, "_for_tflite", {})
    return workdir / "cache/tilewright/compiled"


def adder(value, path="model.onnx", size=300, **options):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", size]) for name in "xy")
    weights = numpy_helper.from_array(np.full(size, value, np.float32), "w")
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "", [x], [y], [weights])
    onnx.save(helper.make_model(graph), path, **options)
    return path


def added(source="model.onnx", **options):
    model = tw.compile(source, cache=True, **options)
    return model.run({"x": np.zeros((1, model.inputs[0].shape[1]), np.float32)})[0][0, 0]


def entries(cache):
    """A library that is compiled again is a new file."""
    return {file.name: (file.stat().st_ino, file.stat().st_mtime_ns) for file in cache.glob("*.so")}


def rewrite_unnoticed(path, old, new):
    before = os.stat(path)
    contents = Path(path).read_bytes().replace(np.float32(old).tobytes(), np.float32(new).tobytes())
    Path(path).write_bytes(contents)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_the_same_contents_are_compiled_once(cache):
    tw.compile(adder(1)).save("plain.so")
    assert not cache.exists()
    assert added() == 1
    first = entries(cache)
    again = tw.compile(shutil.copy("model.onnx", "copy.onnx"), cache=True, threads=1)
    assert len(first) == 1 and entries(cache) == first
    again.save("cached.so")
    assert Path("cached.so").read_bytes() == Path("plain.so").read_bytes()
    assert "add" in again.source("graph")
    with pytest.raises(tw.InvalidInput, match="would replace"):
        again.save("copy.onnx")
    assert {stat.S_IMODE(path.stat().st_mode) for path in [cache, *cache.iterdir()]} == {
        0o700,
        0o600,
    }


def test_the_source_is_that_of_the_library_that_was_served(workdir, monkeypatch):
    path = workdir / adder(1)
    Path("records.jsonl").touch()
    first, served = (tw.compile(path.name, cache=True, records="records.jsonl") for _ in range(2))
    monkeypatch.chdir(workdir / "cache")
    assert served.source("asm") == first.source("asm")
    adder(1, path, size=200)
    with pytest.raises(tw.InvalidInput, match="has changed since"):
        served.source("asm")


def test_each_option_and_each_change_has_its_own_entry(cache):
    adder(1)
    assert added() == added(dims={"n": 1}) == added(optimize="none") == 1
    assert [added(constants={"w": np.full(300, w, np.float32)}) for w in (5, 6)] == [5, 6]
    tw.compile("model.onnx", cache=True, target="llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a53")
    rewrite_unnoticed("model.onnx", 1, 2)
    assert added() == added(Path("model.onnx").read_bytes()) == 2
    assert len(entries(cache)) == 8


def test_external_data_counts_wherever_its_link_leads(cache):
    adder(1, save_as_external_data=True, location="weights")
    assert added() == 1
    first = entries(cache)
    assert added() == 1 and entries(cache) == first
    shutil.copy("weights", "old")
    rewrite_unnoticed("weights", 1, 2)
    assert added() == 2
    os.replace("weights", "new")
    for name, value in (("old", 1), ("new", 2)):
        os.symlink(name, "link")
        os.replace("link", "weights")
        assert added() == value
    assert len(entries(cache)) == 2


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_external_data_counts_though_it_once_was_the_model_itself(cache, link):
    adder(2, size=16, save_as_external_data=True, location="weights", size_threshold=0)
    os.replace("weights", "twos")
    link("model.onnx", "weights")
    assert added() == np.fromfile("model.onnx", np.float32, 1)[0]
    os.replace("twos", "weights")
    assert added() == 2


def test_a_tflite_file_that_changed_unnoticed_is_compiled_again(cache):
    writer = Writer()
    threes = np.full((1, 300), 3, np.float32)
    writer.add("ADD", [Tensor("float32", threes.shape), constant(threes)])
    writer.graph.tensors[0].name = "x"
    Path("model.tflite").write_bytes(writer.finish())
    assert added("model.tflite") == added("model.tflite") == 3
    rewrite_unnoticed("model.tflite", 3, 5)
    assert added("model.tflite") == 5
    assert len(entries(cache)) == 2


def test_each_list_of_targets_has_one_entry_in_any_order(cache):
    def targets(*cpus):
        listed = [f"llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-{cpu}" for cpu in cpus]
        model = tw.compile("model.onnx", cache=True, target=listed)
        return [target.rpartition("-")[2] for target in model.targets]

    adder(1)
    assert targets("a53", "a76") == ["a76", "a53"]
    first = entries(cache)
    assert targets("a76", "a53") == ["a76", "a53"] and entries(cache) == first
    assert targets("a76") == ["a76"]
    assert targets("a53", "a76", "x2") == ["x2", "a76", "a53"]
    assert len(entries(cache)) == 3


def test_the_contents_of_the_records_count(cache):
    def schedules():
        model = tw.compile(source, records="records.jsonl", cache=True)
        return {kernel.schedule for kernel in model.kernels}

    source, _ = classifier()
    tw.tune(source, records="records.jsonl", trials=12, runner=EVER_FASTER)
    assert "record" in schedules() and "record" in schedules()
    assert len(entries(cache)) == 1
    before = os.stat("records.jsonl")
    Path("records.jsonl").write_text("\n" * before.st_size)
    os.utime("records.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert schedules() == {"default"}


def test_a_language_model_is_kept_unasked_and_any_new_file_counts(cache, workdir):
    folder = write_folder(workdir / "model", plain_bytes())
    tilewright("inspect", folder, "--optimize", "none", "--no-cache")
    assert not cache.exists()
    assert 7 not in tw.LanguageModel(folder, optimize="none").end_tokens
    first = entries(cache)
    tilewright("inspect", folder, "--optimize", "none")
    assert len(first) == 1 and entries(cache) == first
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 7}))
    assert 7 in tw.LanguageModel(folder, optimize="none").end_tokens


def test_a_users_operator_is_never_served_from_it(cache, capfd):
    adder(1)
    assert added() == 1
    for factor in (-1, 2):
        tw.register_op(
            "Add", lambda x, w, f=factor: tw.te.compute(x.shape, lambda i, j: x[i, j] + f * w[j])
        )
        assert added() == factor
        assert "the library is not cached" in capfd.readouterr().err


def test_an_operator_that_the_model_does_not_use_leaves_it_on(cache):
    adder(1)
    tw.register_op("Other", lambda x: x)
    assert added() == 1
    first = entries(cache)
    assert added() == 1
    assert len(first) == 1 and entries(cache) == first


def flip_a_byte(file):
    contents = bytearray(file.read_bytes())
    contents[-10] ^= 1
    file.write_bytes(contents)


DAMAGE = {
    "flipped": flip_a_byte,
    "empty": lambda file: file.write_bytes(b""),
    "missing": Path.unlink,
    "open to others": lambda file: file.chmod(0o666),
    "a pipe": lambda file: (file.unlink(), os.mkfifo(file)),
    "a link": lambda file: (file.unlink(), file.symlink_to(Path("model.onnx").absolute())),
}


@pytest.mark.parametrize("ending", ["so", "sum"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_compiled_again(damage, ending, cache):
    model = Path(adder(1)).read_bytes()
    added()
    (file,) = cache.glob(f"*.{ending}")
    whole = file.read_bytes()
    DAMAGE[damage](file)
    assert added() == 1
    assert file.lstat().st_mode == stat.S_IFREG | 0o600 and file.read_bytes() == whole
    assert Path("model.onnx").read_bytes() == model


def test_the_longest_unused_make_room(cache, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_LIMIT_MB", "1")
    added(adder(1, "a.onnx", 100_000))
    first = entries(cache)
    added(adder(2, "b.onnx", 100_000))
    added("a.onnx")
    added(adder(3, "c.onnx", 100_000))
    assert len(entries(cache)) == 2 and first.items() <= entries(cache).items()
    kept = entries(cache)
    assert added(adder(4, "large.onnx", 300_000)) == 4
    assert entries(cache) == kept


def test_a_cache_that_cannot_be_made_only_warns(workdir, capfd):
    (workdir / "cache").write_text("")
    assert added(adder(1)) == 1
    assert "warning: the library is not cached" in capfd.readouterr().err


def test_processes_may_fill_it_at_once(cache):
    adder(1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: tilewright("compile", "model.onnx", "--cache", "-o", n), "abcd"))
    assert len({Path(name).read_bytes() for name in "abcd"}) == 1
    assert len(list(cache.iterdir())) == 2
    assert "--no-cache" in tilewright("inspect", "model.onnx", "--cache", "--no-cache", status=2)


def test_a_graph_is_known_by_all_that_it_holds(cache):
    def run(last=1.0, names="nn", alpha=0.5):
        graph = tw.Graph()
        x, y = (graph.input(f"x{i}", (name, 300), "float32") for i, name in enumerate(names))
        weights = np.append(np.ones(299, np.float32), np.float32(last))
        graph.output("y", tw.ops.normalize(x, center=0, epsilon=alpha) * weights)
        graph.output("z", y)
        ones = np.ones((1, 300), np.float32)
        return tw.compile(graph, cache=True).run({"x0": ones, "x1": ones})[0][0, -1]

    assert run() == pytest.approx(1.5**-0.5)
    first = entries(cache)
    assert run() == pytest.approx(1.5**-0.5) and entries(cache) == first
    assert [run(last=2), run(alpha=3.0), run(names="nm")] == pytest.approx(
        [2 * 1.5**-0.5, 0.5, 1.5**-0.5]
    )
    assert len(entries(cache)) == 4


def test_a_graph_with_an_operator_of_the_user_is_not_kept(cache):
    for factor in (2, 3):
        tw.register_op("Scale", lambda x, f=factor: tw.te.compute(x.shape, lambda i: x[i] * f))
        graph = tw.Graph()
        graph.output("y", tw.ops.Scale(graph.input("x", (1,), "float32")))
        assert tw.compile(graph, cache=True).run({"x": [1]})[0] == factor
    assert entries(cache) == {}
