"""CUDA without a GPU: NVRTC compiles the kernels, and a stand-in driver runs them on the CPU."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import streams
import tilewright as tw
from gpus import CASES, assert_no_spills, require
from onnx_models import floats, parse
from programs import BUILD, call, tilewright
from samples import X, dense, dense_of, save
from standin import Standin, environment

TARGET = "cuda -arch=sm_80"


@pytest.fixture(autouse=True)
def _nvrtc():
    require("nvrtc")


@pytest.fixture
def standin(workdir):
    return Standin


@pytest.mark.parametrize("name", CASES)
def test_each_schedule_gives_the_right_result(name, standin):
    case = CASES[name]
    case.check(standin(case.compile(TARGET)).run(case.feeds))


@pytest.mark.parametrize("arch", [80, 90])
def test_the_largest_tile_spills_no_register(arch, workdir):
    model = parse("m (float[2048, 2048] a, float[2048, 2048] b) => (float c) { c = MatMul(a, b) }")
    compiled = tw.compile(model, target=f"cuda -arch=sm_{arch}")
    assert "float sums_0[64]" in compiled.source("device")
    assert_no_spills(compiled)


def test_no_register_is_spilled_to_fit_more_blocks(workdir):
    """MobileNetV2's first layer needs just more than a step in occupancy allows."""
    model = parse("""m (float[1, 3, 224, 224] x, float[32, 3, 3, 3] w, float[32] b) => (float y)
                       <float low = {0}, float high = {6}> {
        c = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w, b)
        r = Clip(c, low, high)
        y = Transpose<perm = [0, 2, 3, 1]>(r) }""")
    constants = {"w": floats(32, 3, 3, 3), "b": floats(32)}
    assert_no_spills(tw.compile(model, target=TARGET, constants=constants))


def test_a_tile_of_one_slab_with_guarded_stores_spills_no_register(workdir):
    model = parse("m (float[1200, 64] a, float[64, 6] w) => (float c) { c = MatMul(a, w) }")
    assert_no_spills(tw.compile(model, target=TARGET, constants={"w": floats(64, 6)}))


def test_weights_go_up_once_and_nothing_comes_down_between_kernels(standin):
    case = CASES["convolution"]
    device = standin(case.compile(TARGET))
    script = """
import numpy as np, tilewright as tw
model = tw.load("model.so")
for _ in range(3):
    model.run({"x": np.zeros((1, 3, 9, 8), np.float32)})
del model
"""
    call(sys.executable, "-c", script, env=device.env)
    weights, *inputs = device.calls("upload")
    assert weights > case.feeds["x"].nbytes
    assert inputs == [case.feeds["x"].nbytes] * 3
    assert device.calls("download") == [6 * 8 * 6 * 4] * 3
    assert len(device.calls("launch")) >= 6
    assert len(device.calls("free")) == len(device.calls("allocate")) <= 5


@pytest.mark.parametrize("case", streams.CASES)
def test_state_stays_on_the_device(case, standin):
    source, _ = streams.CASES[case]
    device = standin(tw.compile(source(), state=streams.STATE, target=TARGET))

    def script(model, case):
        import streams

        streams.check_streams(model, streams.CASES[case][1])

    device.execute(script, case)
    assert len(device.calls("free")) == len(device.calls("allocate"))
    # The longest output has 5 elements, and its state 10. A report of faults has 24 bytes.
    assert max(set(device.calls("download")) - {24}) == (4 if case == "sum" else 20)


def test_a_newer_device_gets_the_ptx_and_an_older_one_is_told_what_to_do(standin):
    device = standin(tw.compile(dense(), target=TARGET))
    np.testing.assert_array_equal(device.run({"x": X}, arch=90), [dense_of(X)])
    assert (device.calls("cubin"), device.calls("ptx")) == ([], [1])
    assert 'compile for "cuda -arch=sm_75"' in device.run({"x": X}, status=1, arch=75)


def test_a_driver_that_is_too_old_is_told_beside_the_compiler(standin):
    device = standin(tw.compile(dense(), target=TARGET))
    version = re.search(rb"release ([\d.]+)", Path("model.so").read_bytes())[1].decode()
    message = device.run({"x": X}, status=1, arch=86, version=11080)
    assert f"CUDA {version} compiled them for sm_80" in message
    assert "an sm_86 with a driver for CUDA 11.8; update the driver" in message


@pytest.mark.parametrize(
    ("target", "device", "expected"),
    [
        ("cuda", {"arch": 89}, "sm_89"),
        ("cuda", {"arch": 91}, "sm_90"),
        ("cuda", {"devices": 0}, "sm_75"),
        ("cuda -mtriple=aarch64-linux-gnu", {"arch": 89}, "sm_75"),
        ("cuda -arch=sm_90a", {"arch": 89}, "sm_90a"),
    ],
)
def test_cuda_alone_means_the_gpu_that_is_present(target, device, expected, workdir):
    options = ("--target", target, "-o", "m.so")
    tilewright("compile", save(dense()), *options, env=environment(**device))
    library = Path("m.so").read_bytes()
    assert f"cuda -arch={expected} ".encode() in library
    assert f"\n.target {expected}\n".encode() in library


def test_nvrtc_is_found_whole_through_cuda_home(workdir):
    """The loader is kept from its cache, so nothing else knows where NVRTC is."""
    tw.compile(dense(), target=TARGET)
    mapped = re.findall(r"/.*libnvrtc.*", Path("/proc/self/maps").read_text())
    Path("toolkit").mkdir()
    Path("toolkit/lib64").symlink_to(Path(mapped[0]).parent)
    command = BUILD / "bin/tilewright"
    loader = re.search(r"interpreter: (.*)\]", call("readelf", "--program-headers", command))[1]
    options = ("compile", save(dense()), "--target", TARGET, "-o", "m.so")
    call(loader, "--inhibit-cache", command, *options, env={"CUDA_HOME": workdir / "toolkit"})
    assert b".target sm_80" in Path("m.so").read_bytes()


def test_an_nvrtc_that_is_loaded_later_gets_no_programs_of_the_first(workdir):
    """PyTorch brings its own, and makes its functions those of the whole process."""
    names = [
        f"nvrtcGet{what}{end}" for what in ("CUBIN", "PTX", "ProgramLog") for end in ("", "Size")
    ]
    Path("other.c").write_text("".join(f"int {name}() {{ __builtin_trap(); }}" for name in names))
    call("cc", "-shared", "-fPIC", "other.c", "-o", "other.so")
    script = f"""
import ctypes, tilewright as tw
for _ in range(2):
    tw.compile("{save(dense())}", target="{TARGET}", cache=False).save("m.so")
    ctypes.CDLL("./other.so", ctypes.RTLD_GLOBAL)
"""
    call(sys.executable, "-c", script, env=environment())
    assert b".target sm_80" in Path("m.so").read_bytes()


def test_a_kernel_gets_more_shared_memory_than_it_could_declare(standin):
    x = tw.te.placeholder((2, 14_000), name="x")
    y = tw.te.compute(x.shape, lambda i, j: x[i, j] + x[i, 13_999 - j])
    s = tw.Schedule([x], [y])
    rows, columns = s.get_loops(y)
    s.bind(rows, "blockIdx.x")
    s.bind(s.split(columns, [None, 50])[1], "threadIdx.x")
    copy = s.cache_read(x)
    s.compute_at(copy, rows)
    device = standin(tw.build(s, target=TARGET))
    feeds = {"x": floats(*x.shape)}
    np.testing.assert_array_equal(device.run(feeds), [feeds["x"] + feeds["x"][:, ::-1]])
    assert device.calls("shared") == [56_000]
    assert "56000 bytes of shared memory" in device.run(feeds, status=1, shared=50_000)


def test_a_kernel_takes_more_operands_than_a_launch_does():
    inputs = [tw.te.placeholder((4,), name=f"x{i}") for i in range(520)]
    total = tw.te.compute((4,), lambda i: sum(x[i] for x in inputs))
    source = tw.build(tw.auto_schedule(inputs, [total], TARGET), target=TARGET).source("device")
    (parameters,) = re.findall(r"^tw_\w+\(([^)]*)\)", source, re.MULTILINE)
    assert "packed" in parameters
    assert 8 * len(parameters.split(",")) <= 4096


def test_a_device_that_is_missing_or_too_small_is_a_clear_error(standin):
    device = standin(tw.compile(dense(), target=TARGET))
    many = {"x": floats(1000, 3)}
    assert "there is no CUDA device" in device.run(many, status=1, devices=0)
    assert re.search("weights: .* too little memory", device.run(many, status=1, memory=1))
    assert "too little memory to allocate 12000 bytes" in device.run(many, status=1, memory=4096)
    assert re.search("threads in a block, .* allows 8", device.run(many, status=1, threads=8))


def test_a_grid_beyond_the_device_is_refused(standin):
    x = tw.te.placeholder((tw.te.var("n"),), name="x")
    y = tw.te.compute(x.shape, lambda i: x[i] + 1)
    s = tw.Schedule([x], [y])
    s.bind(s.get_loops(y)[0], "blockIdx.y")
    device = standin(tw.build(s, target=TARGET))
    np.testing.assert_array_equal(device.run({"x": X[0]}), [X[0] + 1])
    assert "65536 blocks along one axis" in device.run({"x": floats(65536)}, status=1)


def test_a_bad_index_fails_the_run(standin):
    model = parse("m (float[4] x, int64[2] i) => (float y) { [pick] y = Gather(x, i) }")
    device = standin(tw.compile(model, target=TARGET))
    message = device.run({"x": floats(4), "i": np.array([1, 4])}, status=1)
    assert (
        'node "pick": an index is out of range: it is 4, and the size of the axis is 4' in message
    )


def test_an_architecture_that_nvrtc_lacks_is_refused():
    with pytest.raises(tw.Unsupported, match=r"cannot compile for sm_10; it knows .*sm_80"):
        tw.compile(dense(), target="cuda -arch=sm_10")
