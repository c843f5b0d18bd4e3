"""Outside plug-ins, built as their authors would build them."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from programs import BUILD, ROOT, call, tilewright, tilewright_run
from random_networks import Network
from samples import parse, save

MIXED = """
    mixed (float[n, 3] x, float[n, 3] y) => (float[n, 3] a, float[n, 3] b) {
        sum = Add(x, y)
        a = Relu(sum)
        [wave] wave = Sin(a)
        product = Mul(wave, sum)
        b = Sub(product, y)
    }"""
NEGATE = "negate (float[n] x) => (float[n] y) { [minus] y = Neg(x) }"


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    call("cmake", "--install", BUILD, "--prefix", folder / "prefix")
    prefix = f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}"
    call("cmake", "-GNinja", "-S", ROOT / "examples/plugin", "-B", folder / "build", prefix)
    call("cmake", "--build", folder / "build")
    return folder / "build"


def run_mixed(library, rows, **options):
    x, y = np.random.default_rng(rows).standard_normal((2, rows, 3), np.float32)
    np.savez("in.npz", x=x, y=y)
    tilewright_run("run", library, "--inputs=in.npz", "--output=out.npz", "--threads=2", **options)
    with np.load("out.npz") as found:
        np.testing.assert_array_equal(found["a"], np.maximum(x + y, 0))
        np.testing.assert_allclose(found["b"], np.sin(found["a"]) * (x + y) - y, atol=1e-5)


def test_the_example_that_runs_json_is_found_again_at_load(examples, workdir):
    plugin = Path(shutil.copy(examples / "libtilewright_interpreter.so", "."))
    model = tw.compile(parse(MIXED), offload=plugin)
    assert [kernel.device for kernel in model.kernels] == ["interpreter", "cpu", "interpreter"]
    assert "it only adds" in model.kernels[1].reason
    with pytest.raises(tw.InvalidInput, match="would replace"):
        model.save(plugin)
    command = ("compile", save(parse(MIXED)), "--offload", plugin, "-o", plugin)
    assert "would replace" in tilewright(*command, status=2)
    model.save("model.so")
    for rows in (0, 1, 500):
        run_mixed("model.so", rows)
    plugin.unlink()
    assert "TILEWRIGHT_PLUGIN_PATH" in tilewright_run("bench", "model.so", status=1)
    assert "interpreter" in tilewright("inspect", "model.so")
    run_mixed("model.so", 4, env=os.environ | {"TILEWRIGHT_PLUGIN_PATH": f"/absent:{examples}"})


def test_the_example_that_writes_c_is_not_needed_at_load(examples, workdir):
    shutil.copy(examples / "libtilewright_generator.so", ".")
    search = os.environ | {"TILEWRIGHT_PLUGIN_PATH": str(workdir)}
    arguments = ["compile", save(parse(MIXED)), "--offload=generator", "-o", "model.so"]
    assert "set CC" in tilewright(*arguments, env=search | {"CC": "./absent"}, status=1)
    tilewright(*arguments, env=search)
    Path("libtilewright_generator.so").unlink()
    assert [k.device for k in tw.load("model.so").kernels] == ["generator", "cpu", "generator"]
    run_mixed("model.so", 77)


def probe(**macros):
    """A new file each time, since a process keeps a plug-in that it has loaded."""
    path = Path(f"probe{len(list(Path().iterdir()))}.so").absolute()
    flags = [f"-D{name}={json.dumps(value)}" for name, value in macros.items()]
    source = Path(__file__).with_name("probe_plugin.c")
    call("cc", "-shared", "-fPIC", f"-I{ROOT / 'include'}", *flags, source, "-o", path)
    return path


def test_an_object_file_with_data_of_its_own_is_linked_beside_the_weights(workdir):
    Path("region.c").write_text("""
        #include <stdint.h>
        static float runs, step = 1;
        const char* tw_region_probe_0(void* s, float** t, const int64_t* sizes, const void* v) {
          runs += step++;
          for (int64_t i = 0; i < sizes[0]; ++i) t[1][i] = runs - t[0][i];
          return 0;
        }""")
    call("cc", "-fPIC", "-c", "region.c")
    text = """g (float[n] x) => (float[n, 2] z) <float[1, 2] w = {2, 3}, int64[1] last = {1}> {
        y = Neg(x)  column = Unsqueeze(y, last)  z = Mul(column, w) }"""
    model = tw.compile(parse(text), offload=probe(OBJECT="region.o"))
    assert model.run({"x": np.float32([5])})[0].tolist() == [[-8, -12]]
    assert model.run({"x": np.float32([5])})[0].tolist() == [[-4, -6]]


def test_a_failure_in_a_run_is_an_error_and_the_model_stays_usable(workdir):
    model = tw.compile(parse(NEGATE), offload=probe())
    with pytest.raises(tw.Error, match="probe failed: 13 is unlucky"):
        model.run({"x": np.ones(13, np.float32)})
    assert model.run({"x": np.float32([1, -2])})[0].tolist() == [-1, 2]


@pytest.mark.parametrize(
    ("macros", "message"),
    [
        ({"VERSION": 99}, "interface version 99"),
        ({"SOURCE": "no C at all %s"}, r'node "minus": the plug-in "probe": its C source does not'),
        ({"SOURCE": "int other_%s;"}, "does not export"),
        ({"SOURCE": "int absent(void); int %s(void) { return absent(); }"}, "undefined symbol"),
    ],
)
def test_a_broken_plugin_is_reported_when_compiling(workdir, macros, message):
    model = save(parse(NEGATE))
    with pytest.raises(tw.Error, match=message):
        tw.compile(model, offload=probe(**macros))


def test_a_damaged_object_is_an_error_and_the_linker_serves_on(workdir):
    Path("empty.c").write_text("int unused;")
    call("cc", "-c", "empty.c")
    Path("cut.o").write_bytes(Path("empty.o").read_bytes()[:100])
    with pytest.raises(tw.Error, match="linking failed"):
        tw.compile(parse(NEGATE), offload=probe(OBJECT="cut.o"))
    assert tw.compile(parse(NEGATE)).run({"x": np.float32([1])})[0].tolist() == [-1]


def test_other_files_are_not_taken_for_plugins(workdir):
    model = save(parse(NEGATE))
    tilewright("compile", model, "-o", "model.so")
    assert "tw_plugin_entry" in tilewright("inspect", model, "--offload=./model.so", status=1)
    assert "cannot load" in tilewright("inspect", model, f"--offload=./{model}", status=1)
    assert 'did you mean "dnnl"' in tilewright("inspect", model, "--libs=dnn", status=1)


def test_a_region_is_described_in_the_layouts_and_composites_that_were_asked_for(workdir):
    network = Network(0, batch="n")
    _, channels, height, width = network.shapes["x"]
    weights = network.constant(np.ones((5, channels, 3, 2), np.float32))
    y = network.add("Relu", [network.add("Conv", ["x", weights], pads=[1, 0, 1, 1])])
    y = network.add("Relu", [y], [1, 5, height, width])
    model = tw.compile(network.model([y]), offload=probe(LOG="regions.jsonl"))
    assert [kernel.ops for kernel in model.kernels if kernel.device == "probe"] == [
        ["conv2d", "relu"]
    ]
    region = json.loads(Path("regions.jsonl").read_text())
    assert (region["version"], region["sizes"], region["composites"]) == (1, ["n"], [[0, 1]])
    assert [region["tensors"][i] for i in region["inputs"] + region["outputs"]] == [
        {"dtype": "float32", "shape": [{"size": 0}, height, width, channels]},
        {"dtype": "float32", "shape": [5, 3, 2, channels], "constant": True},
        {"dtype": "float32", "shape": [{"size": 0}, height, width, 5]},
    ]
    attrs = region["nodes"][0]["attrs"]
    assert (attrs["kernel_layout"], attrs["pads_after"]) == ("OHWI", [1, 1])
