"""Models on the first OpenCL device, which is PoCL on a machine without a GPU."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streams
import tilewright as tw
from gpus import CASES
from onnx_models import assert_agree, floats, parse, reference_session
from programs import tilewright, tilewright_run
from samples import X, dense, dense_of, save
from tilewright import te


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_each_schedule_gives_the_right_result(name):
    case = CASES[name]
    case.check(case.compile("opencl").run(case.feeds))


@pytest.mark.parametrize("case", streams.CASES)
def test_streams_keep_their_state(case):
    source, combine = streams.CASES[case]
    streams.check_streams(tw.compile(source(), state=streams.STATE, target="opencl"), combine)


@pytest.fixture(scope="module")
def model():
    return tw.compile(dense(), target="opencl")


def test_one_library_serves_every_size_from_several_threads(model):
    batches = [floats(rows, 3) for rows in (5, 0, 700, 1, 64, 300)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda x: model.run({"x": x})[0], batches))
    assert_agree(results, [dense_of(x) for x in batches])


def test_outputs_may_overlap_inputs(model):
    x = X.copy()
    (y,) = model.run({"x": x}, out=[x.reshape(-1)[:4].reshape(2, 2)])
    np.testing.assert_array_equal(y, dense_of(X))


def test_the_profile_waits_for_each_kernel(model):
    (row,) = model.profile({"x": floats(1000, 3)})
    assert (row.device, row.calls, row.flops) == ("opencl", 1, 14_000)
    assert row.ms > 0


def test_the_commands_compile_show_and_run(workdir):
    path = save(dense())
    source = tilewright("compile", path, "--target", "opencl", "-o", "m.so", "--emit", "device")
    assert "__kernel" in source
    assert "threadIdx.x for" in tilewright("compile", path, "--target", "opencl", "--emit", "loops")
    assert "no device code" in tilewright("compile", path, "--emit", "device", status=1)
    np.save("x.npy", X)
    run = ("run", "m.so", "--input", "x=x.npy", "--output", "y.npz")
    tilewright_run(*run)
    np.testing.assert_array_equal(np.load("y.npz")["y"], dense_of(X))

    nothing = os.environ | {"OCL_ICD_VENDORS": str(workdir)}
    assert "there is no OpenCL device" in tilewright_run(*run, env=nothing, status=1)
    other = os.environ | {"TILEWRIGHT_DEVICE": "99"}
    assert 'TILEWRIGHT_DEVICE is "99"' in tilewright_run(*run, env=other, status=1)


@pytest.mark.parametrize(
    ("target", "message"),
    [("cuda -arch=80", "like sm_80"), ("opencl -arch=sm_80", "option"), ("opncl", "opencl")],
)
def test_a_bad_target_is_refused(target, message):
    with pytest.raises(tw.InvalidInput, match=message):
        tw.compile(dense(), target=target)


def test_a_failed_run_leaves_the_model_usable():
    model = parse("""m (float[4] x, int64[2] i, int64[2] shape) => (float y) {
        [pick] picked = Gather(x, i)
        [grow] y = Expand(picked, shape)
    }""")
    compiled = tw.compile(model, target="opencl")
    feeds = {"x": floats(4), "i": np.array([3, -4]), "shape": np.array([3, 2])}
    with pytest.raises(tw.InvalidInput, match="an index is out of range"):
        compiled.run(feeds | {"i": np.array([1, 4])})
    with pytest.raises(tw.InvalidInput, match=r"cannot allocate|too little memory"):
        compiled.run(feeds | {"shape": np.array([2**36, 2])})
    assert_agree(compiled.run(feeds), reference_session(model).run(None, feeds))


def test_a_loop_carries_and_stacks_values_on_the_device():
    model = parse("""m (int64 n, bool go, float[3] x) => (float last, float all) {
        last, all = Loop(n, go, x) <body = b (int64 i, bool c, float[3] v)
                                          => (bool d, float[3] w, float[3] row) {
            d = Identity(c)
            w = Add(v, x)
            row = Mul(v, w)
        }>
    }""")
    feeds = {"n": np.array(9), "go": np.array(True), "x": floats(3)}
    rows = np.arange(1, 10, dtype=np.float32)[:, None]
    expected = [10 * feeds["x"], rows * (rows + 1) * feeds["x"] ** 2]
    assert_agree(tw.compile(model, target="opencl").run(feeds), expected)


def test_a_forked_child_gets_an_error_and_does_not_hang(model):
    model.run({"x": X})
    child = os.fork()
    if child == 0:
        try:
            model.run({"x": X})
        except tw.Unsupported as error:
            os._exit(0 if "fork" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_loop_appends_items_that_are_read_from_either_end():
    indices = (1, 2, 3, -1, -2, -3)
    rows = " ".join(
        f"at{i} = Constant<value_int = {index}>() r{i} = Gather(y, at{i})"
        for i, index in enumerate(indices)
    )
    model = parse(f"""g (int64 n, float[3] x) => (r0, r1, r2, r3, r4, r5) {{
        none = SequenceEmpty()
        s = Loop(n, "", none) <body = step (int64 i, bool go, p) => (bool more, q) {{
            more = Identity(go)
            number = Cast<to = 1>(i)
            item = Add(x, number)
            q = SequenceInsert(p, item)
        }}>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(s)
        {rows}
    }}""")
    x = floats(3)
    outputs = tw.compile(model, target="opencl").run({"n": np.array(9), "x": x})
    assert_agree(outputs, [x + index % 9 for index in indices])


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_a_softmax_of_large_products_is_not_spoilt_by_a_fused_multiply_add(target):
    """The first row is masked throughout, and in the others one element takes all."""
    model = parse("m (float[5, 40] x) => (y) <float c = {0.3}> { s = Mul(x, c) y = Softmax(s) }")
    x = 1e12 * floats(5, 40)
    x[0] = np.finfo(np.float32).min
    expected = np.float32(x == x.max(1, keepdims=True))
    expected[0] /= 40
    assert_agree(tw.compile(model, target=target).run({"x": x}), [expected])


@pytest.mark.parametrize("target", ["host", "opencl"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_is_rounded_before_it_is_subtracted(target, dtype):
    A, B = (te.placeholder((5, 40), dtype, name=name) for name in "ab")
    k = te.reduce_axis(40)
    below = te.compute(A.shape, lambda i, j: A[i, j] * 0.3 - te.max(A[i, k] * 0.3, axis=k))
    cross = te.compute(A.shape, lambda i, j: A[i, j] * B[i, 39 - j] - A[i, 39 - j] * B[i, j])
    a = 1e12 * floats(5, 40).astype(dtype) / 3
    found = tw.build(tw.auto_schedule([A, B], [below, cross], target)).run({"a": a, "b": a})
    np.testing.assert_array_equal(found[0], a * 0.3 - (a * 0.3).max(1, keepdims=True))
    np.testing.assert_array_equal(found[1], 0)
