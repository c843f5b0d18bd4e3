import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import tilewright as tw
from programs import tilewright
from samples import X, dense, dense_of, parse, save


class Foreign:
    """A tensor of some other framework, which offers DLPack alone."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def unaligned(array):
    result = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


# Each gives a new array with the same values.
WRITABLE = {
    "dense": np.copy,
    "column-major": np.asfortranarray,
    "every other": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "backwards": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
}
READABLE = {
    **WRITABLE,
    "read-only": read_only,
    "memoryview": memoryview,
    "dlpack": Foreign,
    "strided dlpack": lambda array: Foreign(np.asfortranarray(array)),
    "read-only dlpack": lambda array: Foreign(read_only(array)),
}


@pytest.fixture(scope="module")
def model():
    return tw.compile(dense())


@pytest.mark.parametrize("layout", READABLE)
def test_an_input_may_have_any_layout(model, layout):
    assert_array_equal(model.run({"x": READABLE[layout](X)})[0], dense_of(X), strict=True)


def test_a_broadcast_input_is_expanded(model):
    x = np.broadcast_to(X[1], (4, 3))
    assert_array_equal(model.run({"x": x})[0], dense_of(x))


@pytest.mark.parametrize("layout", WRITABLE)
def test_an_output_may_have_any_layout(model, layout):
    out = WRITABLE[layout](np.full((2, 2), np.nan, np.float32))
    assert model.run({"x": X}, out=[out])[0] is out
    assert_array_equal(out, dense_of(X))


def test_an_output_may_be_a_dlpack_tensor(model):
    out = np.zeros((2, 2), np.float32)
    model.run({"x": X}, out=[Foreign(out)])
    assert_array_equal(out, dense_of(X))


def test_an_output_may_be_its_own_input():
    model = tw.compile(parse("g (float[n, n] x) => (float[n, n] y) { y = Transpose(x) }"))
    x = np.arange(40 * 40, dtype=np.float32).reshape(40, 40)
    expected = x.T.copy()
    model.run({"x": x}, out=[x])
    assert_array_equal(x, expected)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ([read_only(dense_of(X))], "read-only"),
        ([Foreign(read_only(dense_of(X)))], "read-only"),
        ([np.zeros((2, 2))], "float64"),
        ([np.zeros((1, 2), np.float32)], r"has shape \[2, 2\]"),
        ([], "empty"),
        (dense_of(X), "list of arrays"),
    ],
)
def test_an_unsuitable_output_is_refused(model, out, message):
    with pytest.raises(tw.InvalidInput, match=message):
        model.run({"x": X}, out=out)


@pytest.mark.parametrize("dtype", [*"?bhiqBHIQefd", ml_dtypes.bfloat16], ids=str)
def test_every_type_crosses_python_and_files(workdir, dtype):
    x = np.arange(24).reshape(2, 3, 4).astype(dtype).T
    source = parse("g (float[4, 3, 2] x) => (float[2, 3, 4] y) { y = Transpose(x) }")
    for value in (*source.graph.input, *source.graph.output):
        value.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(x.dtype)
    assert_array_equal(tw.compile(source).run({"x": x})[0], x.T, strict=True)
    np.save("x.npy", x)
    tilewright("run", save(source), "--input", "x=x.npy", "--output", "y.npy")
    assert_array_equal(np.load("y.npy").view(dtype), x.T, strict=True)


def test_a_numpy_scalar_is_a_tensor_of_rank_zero():
    model = tw.compile(parse("g (int64 x) => (int64 y) { y = Neg(x) }"))
    assert_array_equal(model.run({"x": np.int64(5)})[0], np.array(-5), strict=True)


def test_any_nonzero_byte_is_true():
    model = tw.compile(parse("g (bool[3] x) => (bool[3] y) { y = Not(x) }"))
    assert model.run({"x": np.uint8([0, 1, 2]).view(bool)})[0].tolist() == [True, False, False]
