"""A half-precision model computes in float32, and rounds only at its outputs and its casts."""

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import tflite_models
import tilewright as tw
from onnx_models import assert_agree, floats, parse, reference_session
from tilewright import ops, te

HALF = np.float16


def build(text, dtype, **weights):
    """`real` in the text stands for the type."""
    name = np.dtype(dtype).name.replace("float32", "float")
    model = parse(text.replace("real", name), opset=23)
    for key, values in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.array(values, dtype), key))
    return model


def convert(arrays, dtype):
    return {
        k: np.asarray(x, dtype) if np.asarray(x).dtype.kind == "f" else x for k, x in arrays.items()
    }


def check(text, feeds, weights=None, dtype=HALF, **options):
    """The outputs are those of the same numbers in float32, rounded once."""
    feeds, weights = convert(feeds, dtype), convert(weights or {}, dtype)
    single = {k: x.astype(np.float32) if x.dtype == dtype else x for k, x in feeds.items()}
    expected = reference_session(build(text, np.float32, **weights)).run(None, single)
    compiled = tw.compile(build(text, dtype, **weights), **options)
    step = float(ml_dtypes.finfo(dtype).eps)
    for actual, wanted in zip(compiled.run(feeds), expected, strict=True):
        assert actual.dtype == dtype
        assert np.isfinite(wanted).all()
        np.testing.assert_allclose(
            actual.astype(float), wanted, 0.51 * step, 1e-5 * abs(wanted).max()
        )
    return compiled


NORM = """g (real[n, 64] x) => (real[n, 64] y) {
    last = Constant<value_ints = [-1]>()
    mean = ReduceMean(x, last)
    centered = Sub(x, mean)
    squares = Mul(centered, centered)
    variance = ReduceMean(squares, last)
    deviation = Sqrt(variance)
    divisor = Add(deviation, epsilon)
    y = Div(centered, divisor)
}"""


@pytest.mark.parametrize("dtype", [HALF, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "options", [{}, {"dims": {"n": 4}}, {"optimize": "none"}, {"target": "opencl"}], ids=str
)
def test_the_squares_of_a_norm_do_not_overflow(options, dtype):
    check(NORM, {"x": floats(4, 64) * 400}, {"epsilon": 1e-3}, dtype, **options)


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_scores_that_the_scale_brings_back_do_not_overflow(target):
    text = """g (real[2, 4, 64] q, real[2, 4, 8] v) => (real[2, 4, 8] y) {
        k = Transpose<perm = [0, 2, 1]>(q)
        raw = MatMul(q, k)
        scores = Div(raw, scale)
        weights = Softmax(scores)
        y = MatMul(weights, v)
    }"""
    feeds = {"q": floats(2, 4, 64) + 40, "v": floats(2, 4, 8)}
    compiled = check(text, feeds, {"scale": 4096.0}, target=target)
    assert [kernel.implementation for kernel in compiled.kernels] == ["attention"]


def test_moves_between_computations_do_not_round():
    text = """g (real[3, 4] x) => (real[4, 6] y) {
        squares = Mul(x, x)
        both = Concat<axis = 0>(x, squares)
        turned = Transpose(both)
        y = Sqrt(turned)
    }"""
    check(text, {"x": abs(floats(3, 4)) * 1000})


@pytest.mark.parametrize("dims", [{}, {"n": 300}], ids=str)
def test_what_is_folded_when_compiling_is_not_rounded(dims):
    text = """g (real[n, 2] x) => (real[n, 2] y, real[n, 2] z) {
        size = Shape<end = 1>(x)
        side = CastLike(size, x)
        area = Mul(side, side)
        y = Div(x, area)
        angles = Mul(positions, rate)
        sines = Sin(angles)
        z = Mul(x, sines)
    }"""
    weights = {"positions": np.arange(300.0)[:, None], "rate": 0.777}
    check(text, {"x": floats(300, 2) * 1000}, weights, dims=dims)


def test_sizes_that_are_worked_out_in_halves_stay_known():
    text = """g (real[8] x) => (real[n] y) {
        size = Shape(x)
        length = CastLike(size, x)
        scaled = Mul(length, factor)
        whole = Floor(scaled)
        count = Cast<to = 7>(whole)
        start = Constant<value_ints = [0]>()
        y = Slice(x, start, count)
    }"""
    assert check(text, {"x": floats(8)}, {"factor": 0.7}).outputs[0].shape == (5,)


def test_the_count_of_a_large_window_does_not_overflow():
    text = """g (real[1, 1, 260, 260] x) => (real[1, 1, 1, 1] y) {
        y = AveragePool<kernel_shape = [260, 260]>(x)
    }"""
    check(text, {"x": np.full((1, 1, 260, 260), 3.0)})


@pytest.mark.parametrize("optimize", ["speed", "none"])
def test_branches_and_loops_pass_on_float32(optimize):
    text = """g (real[4] x, bool flag) => (real[4] y, real[3, 4] rows, real[4] same) {
        squares = Mul(x, x)
        count = Constant<value_int = 3>()
        going = Constant<value = bool {1}>()
        total, rows = Loop(count, going, x) <body = step (int64 i, bool on, real[4] sum)
            => (bool still, real[4] next, real[4] row) {
            still = Identity(on)
            next = Add(sum, squares)
            row = Sqrt(next)
        }>
        chosen, same = If(flag) <
            then_branch = yes () => (real[4] a, real[4] b) { a = Add(total, squares) b = Neg(x) },
            else_branch = no () => (real[4] c, real[4] d) { c = Identity(x) d = Identity(x) }>
        y = Sqrt(chosen)
    }"""
    for flag in (True, False):
        check(text, {"x": abs(floats(4)) * 100 + 300, "flag": np.array(flag)}, optimize=optimize)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("code", "dtype"), [(10, HALF), (16, ml_dtypes.bfloat16)])
def test_an_explicit_cast_rounds(code, dtype, constant):
    x = np.float32([1.0001, 0.1, -3e-6, 1e5])
    text = f"""g ({"" if constant else "float[4] x"}) => (float[4] y) {{
        narrow = Cast<to = {code}>(x)
        y = Cast<to = 1>(narrow)
    }}"""
    model = build(text, np.float32, **({"x": x} if constant else {}))
    with np.errstate(over="ignore"):
        expected = x.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(tw.compile(model).run({} if constant else {"x": x})[0], expected)


def test_an_operator_of_the_users_gets_the_stated_type():
    @tw.register_op("HalfBits")
    def bits(x):
        assert x.dtype == HALF
        return te.compute(x.shape, lambda i: te.bitcast(x[i], "uint16"))

    graph = tw.Graph()
    x = graph.input("x", (9,), "float16")
    graph.output("bits", ops.HalfBits(x * x / x))
    graph.output("cast", ops.bitcast(x * x / x, dtype="uint16"))
    data = HALF(floats(9) * 1000)
    assert_agree(tw.compile(graph).run({"x": data}), [data.view(np.uint16)] * 2)


def test_a_table_and_a_cache_stay_narrow():
    text = """g (int64[3] ids, real[5, 128] past) => (real[8, 128] present, real[1, 1] y) {
        rows = Gather(table, ids)
        fresh = Add(rows, rows)
        present = Concat<axis = 0>(past, fresh)
        y = ReduceMax(present)
    }"""
    feeds = {"ids": np.int64([7, 0, 99]), "past": floats(5, 128)}
    graph = check(text, feeds, {"table": floats(100, 128)}).source("graph")
    moves = [line for line in graph.splitlines() if "gather(" in line or "concat(" in line]
    assert len(moves) == 2
    assert not any("float32" in line for line in moves)


def test_a_tflite_model_keeps_float32_between_its_operators():
    half, writer = tflite_models.Tensor("float16"), tflite_models.Writer()
    squares = writer.add("SQUARE", [tflite_models.Tensor("float16", (9,))], half)
    writer.add("SQRT", [squares], half)
    x = HALF(floats(9) * 1000)
    np.testing.assert_array_equal(tw.compile(writer.finish()).run({"t0": x})[0], abs(x))


TRANSFORMER = """g (real[1, 12, 32] x) => (real[1, 12, 32] y) {
    split = Constant<value_ints = [1, 12, 4, 8]>()
    whole = Constant<value_ints = [1, 12, 32]>()
    n = LayerNormalization(x, gain, bias)
    q0 = MatMul(n, wq) q1 = Reshape(q0, split) q = Transpose<perm = [0, 2, 1, 3]>(q1)
    k0 = MatMul(n, wk) k1 = Reshape(k0, split) k = Transpose<perm = [0, 2, 3, 1]>(k1)
    v0 = MatMul(n, wv) v1 = Reshape(v0, split) v = Transpose<perm = [0, 2, 1, 3]>(v1)
    scores = MatMul(q, k)
    weights = Softmax(scores)
    m0 = MatMul(weights, v) m1 = Transpose<perm = [0, 2, 1, 3]>(m0) mixed = Reshape(m1, whole)
    r = Add(mixed, x)
    h0 = MatMul(r, up) h = Gelu(h0)
    d = MatMul(h, down)
    s = Add(d, r)
    y = LayerNormalization(s, gain, bias)
}"""
CONVOLUTIONS = """g (real[1, 3, 12, 12] x) => (real[1, 10] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, first)
    n = BatchNormalization(c, gain, bias, bias, variance)
    r = Relu(n)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    d = Conv<group = 32, pads = [1, 1, 1, 1]>(p, second)
    h = HardSwish(d)
    s = Add(h, p)
    a = GlobalAveragePool(s)
    f = Flatten(a)
    y = Gemm<transB = 1>(f, classes)
}"""
NETWORKS = {
    "transformer": (
        TRANSFORMER,
        {"wq": (32, 32), "wk": (32, 32), "wv": (32, 32), "up": (32, 64), "down": (64, 32)},
    ),
    "convolutions": (
        CONVOLUTIONS,
        {"first": (32, 3, 3, 3), "second": (32, 1, 3, 3), "classes": (10, 32)},
    ),
}


@pytest.mark.parametrize("network", NETWORKS)
def test_a_network_is_fused_as_its_original_and_is_as_close_to_it_as_in_onnxruntime(network):
    text, shapes = NETWORKS[network]
    weights = {name: floats(*shape) / 5 for name, shape in shapes.items()}
    weights |= {"gain": floats(32), "bias": floats(32), "variance": abs(floats(32)) + 1}
    single, half = (build(text, dtype, **weights) for dtype in (np.float32, HALF))
    original = tw.compile(single)
    x = HALF(floats(*original.inputs[0].shape))
    compiled = check(text, {"x": x}, weights)
    assert [k.implementation for k in compiled.kernels] == [
        k.implementation for k in original.kernels
    ]
    (exact,) = reference_session(single).run(None, {"x": np.float32(x)})
    ours, theirs = compiled.run({"x": x})[0], reference_session(half).run(None, {"x": x})[0]
    assert np.linalg.norm(ours - exact) <= 1.02 * np.linalg.norm(theirs - exact)
