import gc
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from samples import X, dense, dense_of, parse, save


@pytest.fixture(scope="module")
def model():
    return tw.compile(dense(), threads=2)


@pytest.mark.parametrize(
    "convert", [str, Path, lambda name: Path(name).read_bytes()], ids=["str", "path", "bytes"]
)
def test_each_kind_of_source_compiles(workdir, convert):
    (y,) = tw.compile(convert(save(dense(), "сеть.onnx"))).run({"x": X})
    assert_array_equal(y, dense_of(X), strict=True)


def test_a_model_describes_itself(model):
    ((x,), (y,)) = model.inputs, model.outputs
    assert (x.name, x.dtype, x.shape) == ("x", np.float32, ("batch", 3))
    assert (y.name, y.shape) == ("y", ("batch", 2))
    assert {(kernel.device, kernel.schedule) for kernel in model.kernels} == {("cpu", "default")}


@pytest.mark.parametrize("batch", [0, 1, 7, 1000, 3])
def test_one_library_serves_every_batch(model, batch):
    x = np.arange(3 * batch, dtype=np.float32).reshape(batch, 3)
    assert_array_equal(model.run({"x": x})[0], dense_of(x), strict=True)


def test_a_constant_is_copied_when_compiling():
    x = X.copy()
    model = tw.compile(dense(), constants={"x": x})
    x[:] = 0
    assert_array_equal(model.run({})[0], dense_of(X))


def test_saving_over_a_loaded_library_changes_only_later_loads(workdir, model):
    model.save("model.so")
    old = tw.load(workdir / "model.so", threads=1)
    tw.compile(parse("g (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }")).save("model.so")
    assert_array_equal(tw.load("model.so").run({"x": X})[0], -X)
    assert_array_equal(old.run({"x": X})[0], dense_of(X))


def test_a_library_overwritten_in_place_loads_anew(workdir, model):
    model.save("model.so")
    old = tw.load("model.so")
    old.run({"x": X})
    tw.compile(parse("g (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }")).save("new.so")
    shutil.copyfile("new.so", "model.so")
    assert_array_equal(tw.load("model.so").run({"x": X})[0], -X)
    del old
    assert_array_equal(tw.load("model.so").run({"x": X})[0], -X)


def test_results_outlive_their_model_and_later_runs():
    model = tw.compile(dense())
    (y,) = model.run({"x": X})
    model.run({"x": -X})
    del model
    gc.collect()
    assert_array_equal(y, dense_of(X))


def test_a_large_result_is_reused_only_when_no_view_of_it_is_left():
    model = tw.compile(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"))
    kept = []
    for run in range(12):
        (y,) = model.run({"x": np.full(20_000 + 500 * run, run, np.float32)})
        assert (y == -run).all()
        if run % 3 == 0:
            kept.append(y[-5:])
    del model, y
    assert_array_equal(kept, [[-run] * 5 for run in (0, 3, 6, 9)])


def test_benchmark_and_profile_measure_the_given_inputs(model):
    timing = model.benchmark()
    assert 0 < timing.min_ms <= timing.median_ms
    rows = model.profile({"x": np.ones((500, 3), np.float32)})
    assert [row.name for row in rows] == [kernel.name for kernel in model.kernels]
    assert sum(row.share for row in rows) == pytest.approx(1)
    assert sum(row.flops for row in rows) >= 2 * 500 * 3 * 2


def test_many_threads_share_a_model(model):
    def check(seed):
        x = np.random.default_rng(seed).integers(-9, 9, (1 + 37 * seed, 3)).astype(np.float32)
        assert_array_equal(model.run({"x": x})[0], dense_of(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(200)))


def test_other_threads_go_on_during_a_run():
    model = tw.compile(parse("g (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }"))
    x = np.ones((512, 512), np.float32)
    start, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(start.wait()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The other thread now runs only if this one lets go of the GIL.
    try:
        start.set()
        for _ in range(1000):
            if not ran:
                model.run({"x": x})
        assert ran
    finally:
        sys.setswitchinterval(interval)


def test_a_forked_child_runs_the_model(model):
    x = np.ones((100_000, 3), np.float32)
    expected = dense_of(x)
    model.run({"x": x})
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if np.array_equal(model.run({"x": x})[0], expected) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda model: model.run({}), 'missing input "x"'),
        (lambda model: model.run({"x": X, "z": X}), 'no input "z"'),
        (lambda model: model.run([X]), "must be a mapping"),
        (lambda model: model.run({"x": object()}), 'input "x": it must be a numpy array'),
        (lambda model: model.run({"x": X.astype(int)}), "int64, but the model expects float32"),
        (lambda model: model.run({"x": X.T}), r"\[3, 2\], but the model expects \[batch, 3\]"),
        (lambda model: model.source("cobol"), "cobol"),
        (lambda model: tw.compile(3), "must be a path"),
        (lambda model: tw.compile(dense(), threads=-1), "number of threads"),
        (lambda model: tw.compile(dense(), dims={"batch": 1.5}), "must be an integer"),
        (lambda model: tw.compile(dense(), optimize="fast"), '"fast"'),
        (lambda model: tw.load("gone.so"), "gone.so"),
    ],
)
def test_a_mistake_is_named_and_the_model_stays_usable(model, action, message):
    with pytest.raises(tw.InvalidInput, match=message):
        action(model)
    assert_array_equal(model.run({"x": X})[0], dense_of(X))


def test_errors_have_their_classes():
    with pytest.raises(tw.InvalidModel):
        tw.compile(b"\xff\xff\xff")
    with pytest.raises(tw.Unsupported, match="Frob"):
        tw.compile(parse("g (float[2] x) => (float[2] y) { y = Frob(x) }"))
    for kind in (tw.InvalidModel, tw.Unsupported, tw.InvalidInput, tw.ScheduleError):
        assert issubclass(kind, tw.Error)


def test_sizes_that_contradict_each_other_are_refused():
    model = tw.compile(parse("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }"))
    with pytest.raises(tw.InvalidInput, match='"n" is 3 in input "a", but 2'):
        model.run({"a": X[0], "b": X[:, 0]})


def test_a_size_that_cannot_be_allocated_is_an_error():
    model = tw.compile(parse("g (float[1] x, int64[1] n) => (float[m] y) { y = Expand(x, n) }"))
    with pytest.raises(tw.InvalidInput, match="allocate"):
        model.run({"x": X[0, :1], "n": np.array([1 << 55])})
    assert_array_equal(model.run({"x": X[0, :1], "n": np.array([2])})[0], [1, 1])


def test_the_package_needs_no_onnx_and_exits_quietly(workdir):
    script = "import sys; sys.modules['onnx'] = None; import tilewright as tw; "
    script += f"model = tw.compile({save(dense())!r}); print(model.inputs[0].name)"
    environment = {**os.environ, "PYTHONPATH": str(Path(tw.__file__).parents[1])}
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"x\n", b"")
