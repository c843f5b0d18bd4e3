"""What OpenCL lets a device lack: float64, exact division, large buffers and many arguments."""

import math
import re

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import tilewright as tw
from gpus import grind
from onnx_models import assert_agree, floats, make_model, parse, reference_session
from programs import call
from tilewright import te


def operands(count=3000):
    """Pairs of any bits, of like sizes, of small whole numbers and of every special value."""
    random = np.random.default_rng(0)
    special = [0, 1, 0.5, 1.5, 2.5, 3, 5e-324, 2.2e-308, 1e-45, 3.4028235e38, 2.0**52, 1.79e308]
    special = [sign * x for x in [*special, math.inf, math.nan] for sign in (1.0, -1.0)]
    near = random.standard_normal((2, count)) * 10.0 ** random.integers(-3, 3, (2, count))
    parts = [
        random.integers(0, 2**64, (2, count), np.uint64).view(np.float64),
        near,
        [near[0], np.nextafter(-near[0], 0)],
        random.integers(-40, 40, (2, count)) / 4,
        np.reshape(np.meshgrid(special, special), (2, -1)),
    ]
    return np.concatenate(parts, axis=1)


def on_bits(formulas, x, y):
    """Applies each to float64 in one kernel, which takes and gives only their bits."""
    a, b = (te.placeholder(x.shape, "uint64", name=name) for name in "ab")

    def element(row, i):
        values = [f(te.bitcast(a[i], "float64"), te.bitcast(b[i], "float64")) for f in formulas]
        result = values[0]
        for number, value in enumerate(values[1:], 1):
            result = te.select(row == number, value, result)
        return te.bitcast(result, "uint64")

    result = te.compute((len(formulas), len(x)), element)
    model = tw.build(tw.auto_schedule([a, b], [result], target="opencl"), target="opencl")
    assert "double" not in model.source("device")
    return model.run({"a": x.view(np.uint64), "b": y.view(np.uint64)})[0].view(np.float64)


def test_float64_by_integers_rounds_as_the_hardware_does():
    def via(dtype):
        return lambda x, y: x.astype(dtype).astype("float64")

    def from_bits(dtype):
        return lambda x, y: te.bitcast(x, dtype).astype("float64")

    x, y = operands()
    with np.errstate(all="ignore"):
        small = np.abs(x) < 2.0**63
        cases = [
            (lambda x, y: x + y, x + y),
            (lambda x, y: x - y, x - y),
            (lambda x, y: x * y, x * y),
            (lambda x, y: x / y, x / y),
            (lambda x, y: te.sqrt(x), np.sqrt(x)),
            (lambda x, y: te.floor(x), np.floor(x)),
            (lambda x, y: te.ceil(x), np.ceil(x)),
            (lambda x, y: te.round(x), np.rint(x)),
            (lambda x, y: te.select(x < y, x, y), np.where(x < y, x, y)),
            (lambda x, y: te.select(x <= y, x, y), np.where(x <= y, x, y)),
            (lambda x, y: te.select(x != y, 1, y), np.where(x != y, 1, y)),
            (lambda x, y: te.abs(te.maximum(x, y)), np.abs(np.maximum(x, y))),
            (via("float32"), x.astype(np.float32).astype(np.float64)),
            (from_bits("int64"), x.view(np.int64).astype(np.float64)),
            (from_bits("uint64"), x.view(np.uint64).astype(np.float64)),
            (
                lambda x, y: te.select(te.abs(x) < 2.0**63, via("int64")(x, y), 0),
                np.where(small, np.trunc(x) + 0, 0),
            ),
        ]
    formulas, expected = zip(*cases, strict=True)
    results, expected = on_bits(formulas, x, y), np.array(expected)
    np.testing.assert_array_equal(results, expected)
    assert (np.signbit(results) == np.signbit(expected))[~np.isnan(expected)].all()


def test_the_functions_of_float64_by_integers_are_accurate():
    x, y = operands()
    names = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
    names += ["exp", "expm1", "log", "log1p", *(f"a{name}" for name in names)]
    functions = [lambda x, y, name=name: getattr(te, name)(x) for name in [*names, "erf"]]
    results = on_bits([*functions, te.fmod, te.pow], x, y)
    with np.errstate(all="ignore"):
        expected = [getattr(np, re.sub("^a", "arc", name))(x) for name in names]
        expected += [list(map(math.erf, x)), np.fmod(x, y), x**y]
    np.testing.assert_allclose(results, expected, rtol=1e-12, atol=1e-307)
    is_whole = (expected[-1] == np.rint(expected[-1])) & (np.abs(expected[-1]) < 1e9)
    np.testing.assert_array_equal(results[-1][is_whole], expected[-1][is_whole])


def test_a_model_without_float64_needs_none():
    """Each of these operators computes in it."""
    integers = np.int32([[[[2**30 + 1, -7], [3, 2**24 + 1]]]])
    feeds = {"x": np.abs(floats(8)), "n": np.arange(-4, 4), "image": integers, "size": np.int64(9)}
    feeds["i"] = np.int32([0, 1, 3, 4, 9, 16, 7, 2])
    feeds["halves"] = np.float32([0, 9, 2, 1.5, 0.5, 0.25, 3, 20])
    feeds |= {"a": np.float32(0.1), "b": np.float32(1.6), "c": np.float32(0.3)}
    nodes = [
        make_node("Pow", ["x", "n"], ["powers"]),
        make_node("Pow", ["i", "halves"], ["roots"]),
        make_node("Range", ["a", "b", "c"], ["range"]),
        make_node("HannWindow", ["size"], ["window"]),
        make_node("ReduceL2", ["i"], ["norm"]),
        make_node("Shrink", ["image"], ["shrunk"], bias=2.0),
        make_node("RandomUniformLike", ["x"], ["uniform"], seed=1.0),
        make_node("Bernoulli", ["x"], ["coins"], seed=1.0, dtype=TensorProto.INT32),
        make_node("Resize", ["image", "", "scales"], ["resized"], mode="linear"),
    ]
    outputs = [node.output[0] for node in nodes]
    model = make_model(nodes, feeds, outputs, {"scales": np.float32([1, 1, 2, 2])})
    compiled = tw.compile(model, target="opencl")
    assert "double" not in compiled.source("device")
    assert_agree(compiled.run(feeds), tw.compile(model).run(feeds), 1e-6)


def test_a_model_with_float64_uses_the_devices():
    model = parse("m (double[4] x) => (double y) { y = Exp(x) }")
    assert "f64_" not in tw.compile(model, target="opencl").source("device")


def test_a_quotient_or_root_that_becomes_an_integer_is_rounded_correctly():
    with np.errstate(all="ignore"):
        x, y = operands().astype(np.float32)
        x[:3000], y[:3000] = np.random.randint(0, 2**32, (2, 3000), np.uint32).view(np.float32)
        expected = [x / y, np.sqrt(x)]
    a, b = (te.placeholder(x.shape, name=name) for name in "ab")
    quotients = te.compute(x.shape, lambda i: te.bitcast(a[i] / b[i], "int32"))
    roots = te.compute(x.shape, lambda i: te.bitcast(te.sqrt(a[i]), "int32"))
    schedule = tw.auto_schedule([a, b], [quotients, roots], target="opencl")
    model = tw.build(schedule, target="opencl")
    assert float_divisions(model) == []
    assert "= sqrt(" not in model.source("device")
    results = [bits.view(np.float32) for bits in model.run({"a": x, "b": y})]
    np.testing.assert_array_equal(results, expected)


def float_divisions(model):
    """Has Clang find them, since the source does not say what it divides."""
    options = ["-x", "cl", "-cl-std=CL1.2", "-S", "-emit-llvm", "-O1", "-o", "-", "-"]
    return re.findall(r"fdiv .*", call("clang-19", *options, input=model.source("device")))


@pytest.mark.parametrize("mode", ["half_pixel", "asymmetric"])
def test_resize_finds_its_pixels_without_a_float_division(mode):
    points = f'coordinate_transformation_mode = "{mode}"'
    model = parse(
        f"""m (float[1, 1, h, w] x) => (float near, float linear)
               <float[4] scales = {{1, 1, 0.6, 1.7}}> {{
        near = Resize<{points}, nearest_mode = "floor">(x, , scales)
        linear = Resize<{points}, mode = "linear">(x, , scales) }}"""
    )
    compiled = tw.compile(model, target="opencl")
    assert float_divisions(compiled) == []
    feeds = {"x": floats(1, 1, 35, 30)}
    assert_agree(compiled.run(feeds), reference_session(model).run(None, feeds))


def test_other_divisions_are_the_devices_own():
    model = parse("m (float16[9] a, float16[9] b) => (float16 y) { y = Div(a, b) }")
    assert float_divisions(tw.compile(model, target="opencl")) != []


def test_weights_are_split_among_buffers_that_the_device_allows(workdir):
    constants = {f"w{i}": floats(size) for i, size in enumerate([900, 900, 900, 2000, 5, 900])}
    nodes = [make_node("Gather", [name, "i"], [f"y{name}"]) for name in constants]
    feeds = {"i": np.array([0, -1, 3])}
    model = make_model(nodes, feeds, [node.output[0] for node in nodes], constants)
    compiled = tw.compile(model, target="opencl")
    outputs, complaints = grind(compiled, feeds, "--global-mem-size", "8192")
    assert complaints == ""
    assert_agree(outputs, [weights[feeds["i"]] for weights in constants.values()])
    with pytest.raises(AssertionError, match=r"the weights: .* 4096 bytes, and not 8000"):
        grind(compiled, feeds, "--global-mem-size", "4096")


def test_a_kernel_takes_any_number_of_operands(workdir):
    """Oclgrind allows the least that OpenCL does. The sum fuses with the parts that it reads."""
    feeds = {f"x{i}": floats(2, 1 + i % 3) for i in range(144)}
    names = list(feeds)
    nodes = [make_node("Concat", names[i : i + 12], [f"c{i}"], axis=1) for i in range(0, 144, 12)]
    nodes += [
        make_node("Sum", [node.output[0] for node in nodes], ["sum"]),
        make_node("Concat", names, ["flat"], axis=1),
    ]
    model = make_model(nodes, feeds, ["sum", "flat"])
    compiled = tw.compile(model, target="opencl")
    assert "packed_0" in compiled.source("device")
    outputs, complaints = grind(compiled, feeds)
    assert complaints == ""
    assert_agree(outputs, reference_session(model).run(None, feeds))


def test_a_kernel_takes_any_number_of_sizes_and_writes_any_number_of_tensors(workdir):
    dtypes = ["float32", "int8", "int64"]
    inputs = [te.placeholder((te.var(f"n{i}"),), dtypes[i % 3], name=f"x{i}") for i in range(140)]
    builder = te.Builder(())
    for x, other in zip(inputs[::2], inputs[1::2], strict=True):
        result = builder.output(x.shape, x.dtype, name=f"y{x.name}")
        with builder.loop(x.shape[0]) as k:
            result[k] = x[k] + other[other.shape[0] - 1].astype(x.dtype)
    schedule = tw.auto_schedule(inputs, builder.finish(), target="opencl")
    feeds = {x.name: np.arange(1, 2 + i % 5).astype(x.dtype) for i, x in enumerate(inputs)}
    arrays = list(feeds.values())
    outputs, complaints = grind(tw.build(schedule, target="opencl"), feeds)
    assert complaints == ""
    pairs = zip(arrays[::2], arrays[1::2], strict=True)
    assert_agree(outputs, [x + other[-1].astype(x.dtype) for x, other in pairs])
