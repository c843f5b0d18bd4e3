"""oneDNN and CBLAS, against ONNX Runtime and numpy."""

import ctypes
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from onnx_models import floats
from programs import call, tilewright, tilewright_run
from random_networks import Network, assert_close, onnxruntime_outputs, seeds
from samples import X, dense, dense_of, parse, save


def devices(model):
    return [kernel.device for kernel in model.kernels]


def python(script, **variables):
    environment = os.environ | variables
    prelude = "import os, numpy as np, tilewright as tw\n"
    return call(sys.executable, "-c", prelude + script, env=environment, timeout=120)


@pytest.mark.parametrize("seed", seeds(10, 100))
def test_random_networks_agree_under_onednn(seed):
    network = Network(seed, (2, 2, 1, 2, 3)[seed % 5], batch="n" if seed % 3 == 0 else None)
    network.conv("x")
    model = network.grow(14)
    sizes = {name: np.prod(shape) for name, shape in network.shapes.items()}
    working = [
        node
        for node in network.nodes[1:]
        if node.op_type != "Pad" or sizes[node.output[0]] > sizes[node.input[0]]
    ]
    excluded = [network.pick(working).name] if seed % 2 else []
    options = {"libs": "cblas,dnnl"} if seed % 7 == 6 else {"offload": "dnnl"}
    compiled = tw.compile(
        model, offload_exclude=excluded, optimize="speed" if seed % 4 else "none", **options
    )
    assert "dnnl" in devices(compiled)
    assert not [k for k in compiled.kernels if k.device != "cpu" and set(excluded) & set(k.nodes)]
    assert_close(compiled.run(network.feeds), onnxruntime_outputs(model, network.feeds))


def residual_network():
    """Blocks whose sums may, and may not, overwrite what they add."""
    network = Network(3, batch="n")
    x = "x"

    def layer(x, channels):
        weights = network.normal([16, channels, 3, 3]) / 10
        operands = [x, network.constant(weights), network.constant(network.normal([16]))]
        return network.add("Conv", operands, [1, 16, *network.shapes["x"][2:]], pads=[1] * 4)

    x = first = layer(x, network.shapes[x][1])
    for depth in (1, 2, 2):
        y = x
        for _ in range(depth):
            y = layer(y, 16)
        x = network.add("Relu", [network.add("Add", [y, x])], network.shapes[y])
    x = network.add("Sub", [network.batch_norm(x), first], network.shapes[x])
    x = network.add("Flatten", [network.add("GlobalAveragePool", [network.pool(x)])])
    x = network.add("Gemm", [x, network.constant(network.normal([5, 16]))], transB=1)
    return network, network.model([network.add("Softmax", [x], [1, 5])])


def test_a_residual_network_is_one_region_that_serves_any_batch_from_any_thread(workdir):
    network, model = residual_network()
    tw.compile(model, offload="dnnl").save("model.so")
    compiled = tw.load("model.so", threads=2)
    assert devices(compiled) == ["dnnl"]
    feeds = [{"x": network.normal([n, *network.shapes["x"][1:]])} for n in (1, 3, 1, 2) * 4]
    with ThreadPoolExecutor(4) as pool:
        for found, feed in zip(pool.map(compiled.run, feeds), feeds, strict=True):
            assert_close(found, onnxruntime_outputs(model, feed))
    assert compiled.run({"x": feeds[0]["x"][:0]})[0].shape == (0, 5)


@pytest.mark.parametrize("library", ["dnnl", "cblas"])
def test_products_of_any_size_broadcast_as_numpy_does(library):
    text = """products (float[b, 1, m, k] x, float[1, 3, k, n] y, float[k, n] w)
                       => (float[b, 3, m, n] batched, float[b, 1, m, n] flat) {
        batched = MatMul(x, y)  flat = MatMul(x, w) }"""
    model = tw.compile(parse(text), libs=[library], threads=2)
    assert devices(model) == [library] * 2
    random = np.random.default_rng(0)
    sizes = [(2, 5, 7, 3), (1, 1, 600, 333), (1, 301, 40, 17), (2, 0, 3, 4), (2, 3, 0, 4)]
    for b, m, k, n in sizes:
        x, y, w = (random.standard_normal(s, "f") for s in [(b, 1, m, k), (1, 3, k, n), (k, n)])
        assert_close(model.run({"x": x, "y": y, "w": w}), [x @ y, x @ w])


@pytest.mark.parametrize(
    "layer",
    [
        "MaxPool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1>",
        "AveragePool<kernel_shape=[3, 3], strides=[2, 3], ceil_mode=1>",
        'AveragePool<kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER">',
        "AveragePool<kernel_shape=[3, 3], strides=[3, 3], pads=[2, 1, 0, 2], count_include_pad=1>",
        *("GlobalMaxPool", "Softmax<axis=1>", "Exp", "Sqrt"),
    ],
)
def test_single_operators_agree_at_sizes_given_late(layer):
    model = parse(f"g (float[2, 3, h, w] x) => (float[2, 3, p, q] y) {{ y = {layer}(x) }}")
    compiled = tw.compile(model, offload="dnnl")
    assert devices(compiled) == ["dnnl"]
    for sides in [(7, 8), (4, 5)]:
        feeds = {"x": np.random.default_rng(0).random((2, 3, *sides), np.float32) + 0.1}
        assert_close(compiled.run(feeds), onnxruntime_outputs(model, feeds))


@pytest.mark.parametrize(("op", "expected"), [("ReduceMax", -np.inf), ("ReduceMean", np.nan)])
def test_a_reduction_over_no_elements_gives_what_generated_code_does(op, expected):
    model = parse(f"g (float[2, n] x) => (float[2, 1] y) {{ y = {op}<axes = [1]>(x) }}")
    compiled = tw.compile(model, offload="dnnl")
    assert devices(compiled) == ["dnnl"]
    for either in (compiled, tw.compile(model)):
        np.testing.assert_array_equal(either.run({"x": np.ones((2, 0), "f")}), [[[expected]] * 2])


@pytest.mark.parametrize(
    ("height", "taps", "attributes", "device"),
    [
        (9, 5, "strides = [3, 1], pads = [1, 0, 8, 0]", "cpu"),
        (1, 2, "dilations = [2, 1], pads = [2, 0, 2, 0]", "cpu"),
        (3, 3, "dilations = [6, 1], pads = [6, 0, 6, 0]", "dnnl"),
    ],
)
def test_windows_that_meet_only_padding_stay_generated_code(height, taps, attributes, device):
    model = parse(f"""g (float[1, 20, {height}, 10] x, float[5, 20, {taps}, 1] w, float[5] b)
        => (float[1, 5, h, 10] y) {{ c = Conv<{attributes}>(x, w, b)  y = Relu(c) }}""")
    feeds, weights = {"x": floats(1, 20, height, 10)}, {"w": floats(5, 20, taps, 1), "b": floats(5)}
    compiled = tw.compile(model, constants=weights, offload="dnnl")
    assert [kernel.device for kernel in compiled.kernels if "conv2d" in kernel.ops] == [device]
    assert_close(compiled.run(feeds), onnxruntime_outputs(model, feeds | weights))


def test_regions_wait_for_sizes_that_data_decides_and_run_inside_branches():
    model = parse("""g (float[n] x, bool flag) => (float[m] y) {
        a = Relu(x)
        keep = Greater(a, x)
        chosen = Compress(x, keep)
        b = Tanh(chosen)
        y = If(flag) <then_branch = yes () => (float[m] c) { c = Sigmoid(b) },
                      else_branch = no () => (float[m] d) { d = Sin(b) }> }""")
    compiled = tw.compile(model, offload="dnnl")
    assert devices(compiled).count("dnnl") == 3
    for flag in (True, False):
        feeds = {"x": np.float32([1, -2, -0.5, 4]), "flag": np.array(flag)}
        assert_close(compiled.run(feeds), onnxruntime_outputs(model, feeds))


def test_the_earliest_library_that_accepts_a_node_wins():
    model = residual_network()[1]
    kernels = tw.compile(model, libs="cblas", target="llvm -libs=dnnl").kernels
    assert {k.device for k in kernels if "conv2d" in k.ops} == {"dnnl"}
    assert [k.device for k in kernels if "matmul" in k.ops] == ["cblas"]
    assert [k.device for k in kernels if "softmax" in k.ops] == ["cpu"]


def test_inspect_says_what_went_where_and_why(workdir):
    model = save(
        parse("""g (float[2, 3] x) => (float[2, 3] y) {
            [first] a = Relu(x)  [odd] b = Sin(a)  [second] c = Tanh(b)  [kept] y = Exp(c) }""")
    )
    options = ["--offload=dnnl", "--offload-exclude", "kept"]
    tilewright("compile", model, *options, "-o", "model.so")
    kernels = json.loads(tilewright("inspect", "model.so", "--json"))["kernels"]
    assert [(k["nodes"], k["device"], k["reason"]) for k in kernels] == [
        (["first"], "dnnl", "the largest region that dnnl accepts"),
        (["odd"], "cpu", "dnnl refuses sin: it has no sin"),
        (["second"], "dnnl", "the largest region that dnnl accepts"),
        (["kept"], "cpu", '"kept" is excluded'),
    ]
    assert "dnnl refuses sin" in tilewright("inspect", "model.so")
    assert 'mean "kept"' in tilewright("inspect", model, "--offload-exclude=kep", status=1)


@pytest.mark.parametrize(("library", "package"), [("dnnl", "libdnnl2"), ("cblas", "libopenblas0")])
def test_a_missing_library_is_reported_with_its_package(workdir, library, package):
    without = {"env": os.environ | {f"TILEWRIGHT_{library.upper()}": "./absent.so"}}
    arguments = ["compile", save(dense()), f"--libs={library}", "-o", "model.so"]
    assert package in tilewright(*arguments, status=1, **without)
    tilewright(*arguments, "--target=llvm -mtriple=aarch64-linux-gnu", **without)
    tilewright(*arguments)
    assert package in tilewright_run("bench", "model.so", status=1, **without)
    assert package in tilewright_run("doctor", **without)
    assert package not in tilewright_run("doctor")


def test_a_library_that_brings_a_newer_cpp_library_says_how_to_load_it(workdir):
    Path("lib").mkdir()
    Path("versions").write_text("CXXABI_99 { global: future; };")
    Path("new.c").write_text("void future(void) {}")
    Path("user.c").write_text("void future(void); void use(void) { future(); }")
    linking = "-Wl,-soname,libstdc++.so.6,--version-script=versions"
    call("cc", "-shared", "-fPIC", "new.c", linking, "-o", "lib/libstdc++.so.6")
    call("cc", "-shared", "-fPIC", "user.c", "lib/libstdc++.so.6", "-o", "lib/libdnnl.so.3")
    report = tilewright_run("doctor", env=os.environ | {"TILEWRIGHT_DNNL": "lib/libdnnl.so.3"})
    assert "start it with LD_PRELOAD=lib/libstdc++.so.6" in report


def test_callers_at_once_leave_openblas_its_own_thread_count():
    model = tw.compile(dense(), libs="cblas")
    model.run({"x": X})
    blas = ctypes.CDLL("libopenblas.so.0")
    before = blas.openblas_get_num_threads()
    many = np.tile(X, (5000, 1))
    with ThreadPoolExecutor(4) as pool:
        for (found,) in pool.map(model.run, [{"x": many}] * 40):
            np.testing.assert_array_equal(found, dense_of(many))
    assert blas.openblas_get_num_threads() == before


def test_the_logarithm_of_one_stays_zero():
    model = parse("g (float[2] x) => (float[2] y) { a = Abs(x)  y = Log(a) }")
    (y,) = tw.compile(model, offload="dnnl").run({"x": np.float32([1, -1])})
    assert y.tolist() == [0, 0]


def test_only_models_that_use_a_library_load_it(workdir):
    for name in ("dnnl", "cblas", None):
        tw.compile(dense(), libs=name).save(f"{name}.so")
    script = """for name in ("None", "cblas", "dnnl"):
        model = tw.load(f"{name}.so")
        maps = open("/proc/self/maps").read()
        print("/libopenblas" in maps, "/libdnnl" in maps)"""
    assert python(script).splitlines() == ["False False", "True False", "True True"]


@pytest.fixture
def saved_network(workdir):
    """The start of a script, for a model that is one region."""
    network, model = residual_network()
    tw.compile(model, offload="dnnl").save("model.so")
    np.save("x.npy", np.repeat(network.feeds["x"], 32, axis=0))
    return 'feeds = {"x": np.load("x.npy")}'


def test_primitives_and_reordered_weights_are_made_once(saved_network):
    script = """
model = tw.load("model.so")
model.run(feeds)
print("again", flush=True)
model.run(feeds)"""
    first, again = python(saved_network + script, DNNL_VERBOSE="2").split("again")
    assert "create:" in first
    assert "create:" not in again
    assert again.count("exec,cpu,convolution") == 6
    assert again.count("exec,cpu,reorder") == 1  # Of the input.


def test_onednn_follows_the_thread_count_and_survives_a_fork(saved_network):
    script = """
for threads in (1, 3):
    model = tw.load("model.so", threads=threads)
    before = len(os.listdir("/proc/self/task"))
    (first,) = model.run(feeds)
    print(len(os.listdir("/proc/self/task")) - before, flush=True)
if os.fork() == 0:
    os._exit(0 if np.allclose(model.run(feeds)[0], first, atol=1e-5) else 1)
assert os.wait()[1] == 0"""
    # Two are OpenMP's, and two are the model's own, which sleep.
    assert python(saved_network + script, OMP_NUM_THREADS="7").split() == ["0", "4"]


def test_verify_holds_a_library_against_the_plain_build(workdir):
    network, model = residual_network()
    np.savez("in.npz", **network.feeds)
    tilewright(
        "verify", save(model), "--inputs=in.npz", "--offload=dnnl", "--target=llvm -libs=cblas"
    )


def test_a_saved_model_runs_with_the_runtime_alone(workdir):
    tilewright("compile", save(dense()), "--target=llvm -libs=cblas", "-o", "model.so")
    np.save("x.npy", X)
    tilewright_run("run", "model.so", "--input", "x=x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), dense_of(X))
    assert "cblas" in devices(tw.load("model.so"))
