"""Models on tensor cores: compiled by NVRTC, disassembled, and run on the stand-in driver."""

import importlib.util
import os
import re
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from onnxruntime import quantization

import small_networks
import tilewright as tw
from attention_cases import Case
from encoded_weights import model_of, stored, weight_bytes
from gpus import assert_no_spills, require
from onnx_models import assert_agree, floats, make_model, parse, reference_session, with_constants
from programs import call
from quantized_models import convolve, random_product
from standin import Standin
from watched import count, run_watched

# Of the largest output, as docs/gpu.md states them.
TOLERANCES = {"tf32": 5e-3, "float16": 5e-3, "bfloat16": 4e-2, "int8": 2e-2}
HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _nvrtc(workdir):
    require("nvrtc")


def for_cuda(model, arch=80, **options):
    return tw.compile(model, target=f"cuda -arch=sm_{arch}", **options)


def implementations(model):
    return [kernel.implementation for kernel in model.kernels]


def rounded(x, precision):
    if precision in HALVES:
        return x.astype(HALVES[precision]).astype(np.float64)
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32).astype(np.float64)


@pytest.mark.parametrize(
    ("precision", "arch", "sizes", "is_known"),
    [
        ("tf32", 80, (70, 72, 40), True),
        ("float16", 90, (33, 50, 19), False),
        ("bfloat16", 80, (16, 1024, 16), True),
        pytest.param("float16", 75, (70, 72, 40), True, marks=slow),
        pytest.param("tf32", 90, (64, 64, 64), False, marks=slow),
    ],
)
def test_a_product_rounds_its_operands_and_nothing_else(precision, arch, sizes, is_known):
    rows, depth, columns = sizes
    feeds = {"x": floats(rows, depth), "w": floats(depth, columns), "r": floats(rows, columns)}
    expected = np.maximum(
        rounded(feeds["x"], precision) @ rounded(feeds["w"], precision) + feeds["r"], 0
    )
    nodes = [
        make_node("MatMul", "xw", "p"),
        make_node("Add", "pr", "s"),
        make_node("Relu", "s", "y"),
    ]
    constants = {"w": feeds.pop("w")} if is_known else {}
    model = for_cuda(make_model(nodes, feeds, "y", constants), arch, precision=precision)
    assert implementations(model) == [f"matmul, {precision}"]
    assert_agree(run_watched(model, feeds), [expected.astype(np.float32)], 2e-6)
    assert count("conflicts") == 0


def test_an_open_batch_and_length_choose_among_tiles_when_they_run():
    w = floats(16, 250)
    model = parse("m (float[b, n, 16] x, float[16, 250] w) => (float y) { y = MatMul(x, w) }")
    model = for_cuda(with_constants(model, {"w": w}), 75, precision="float16")
    device = Standin(model)
    for shape in [(1, 1), (3, 11), (2, 2100)]:
        x = floats(*shape, 16).astype(np.float16).astype(np.float32)
        assert_agree(device.run({"x": x}), [(x @ rounded(w, "float16")).astype(np.float32)], 2e-6)
    source = model.source("device")
    assert source.count("__global__") == 4
    assert len(set(re.findall(r"float totals_\d+\[(\d+)\]", source))) == 2


def test_few_tiles_divide_a_long_depth_among_blocks():
    feeds, w = {"x": floats(8, 4000)}, floats(4000, 12)
    model = make_model([make_node("MatMul", "xw", "y")], feeds, "y", {"w": w})
    model = for_cuda(model, precision="tf32")
    assert model.source("device").count("__global__") == 2
    expected = rounded(feeds["x"], "tf32") @ rounded(w, "tf32")
    assert_agree(run_watched(model, feeds), [expected.astype(np.float32)], 2e-6)


@pytest.mark.parametrize(
    ("data", "weights", "stride", "group"),
    [
        ((2, 16, 7, 9), (24, 16, 3, 3), 1, 1),
        pytest.param((1, 3, 17, 15), (8, 3, 5, 5), 2, 1, marks=slow),
        pytest.param((1, 20, 30), (18, 10, 3), 1, 2, marks=slow),
    ],
)
def test_a_convolution_of_an_open_batch(data, weights, stride, group):
    rank = len(data) - 2
    attributes = {"strides": [stride] * rank, "dilations": [1] * rank, "pads": [1] * 2 * rank}
    feeds, w = {"x": floats(*data)}, floats(*weights)
    node = make_node("Conv", "xw", "y", group=group, **attributes)
    model = make_model([node], feeds, "y", {"w": w})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    model = for_cuda(model, precision="float16")
    assert "implicit matmul, float16" in implementations(model)
    expected = convolve(
        rounded(feeds["x"], "float16"), rounded(w, "float16"), group=group, **attributes
    )
    assert_agree(run_watched(model, feeds), [expected.astype(np.float32)], 2e-6)


@pytest.mark.parametrize(
    "seed", [pytest.param(i, marks=[slow] * (i > 4)) for i in range(60) if i % 4 != 2]
)
def test_integer_products_are_exact(seed):
    model, feeds, expected = random_product(seed)
    np.testing.assert_array_equal(
        run_watched(for_cuda(model, [80, 80, 75][seed % 3]), feeds), [expected]
    )


@pytest.mark.parametrize("seed", [3, 6, *(pytest.param(seed, marks=slow) for seed in (1, 5, 7))])
def test_weights_with_zero_points_are_multiplied_as_bytes(seed):
    source, feeds, expected = random_product(seed, off_centre=True)
    model = for_cuda(source)
    assert any(name.endswith(", int8") for name in implementations(model))
    np.testing.assert_array_equal(run_watched(model, feeds), [expected])


@pytest.mark.parametrize(("precision", "is_open"), [("float16", True), ("bfloat16", False)])
def test_a_tied_table_is_stored_once_and_rounded_only_for_the_product(precision, is_open):
    table = stored("float32", "table", (2048, 64))
    nodes = [
        make_node("Gather", ["table", "ids"], ["e"]),
        make_node("Gemm", ["e", "table"], ["p"], transB=1),
        make_node("Concat", ["e", "p"], ["y"], axis=1),
    ]
    source = model_of([table], nodes, {"ids": np.arange(20)}, open_rows=is_open)
    model = for_cuda(source, precision=precision)
    assert f"matmul, {precision}" in implementations(model)
    assert weight_bytes(model) < 1.3 * table.bytes  # With the device's code.
    device, narrow = Standin(model), rounded(table.floats, precision)
    for height in (20, 1) if is_open else (20,):
        ids = np.random.randint(0, 2048, height)
        rows, product = np.split(device.run({"ids": ids})[0], [64], axis=1)
        np.testing.assert_array_equal(rows, table.floats[ids])
        assert_agree(
            [product],
            [(narrow[ids] @ narrow.T).astype(np.float32)],
            2e-6 if height > 1 else TOLERANCES[precision],
        )


@pytest.mark.parametrize(
    ("kind", "precision"), [("float32", "tf32"), ("float32", "float16"), ("float16", "float16")]
)
def test_one_row_reads_the_weights_of_tensor_cores(kind, precision):
    w = stored(kind, "w", (500, 1000))
    nodes = [make_node("MatMul", [x, "w"], [f"{x}w"]) for x in "xv"]
    nodes.append(make_node("Concat", ["xw", "vw"], ["y"], axis=0))
    feeds = {"x": floats(16, 500), "v": floats(1, 500)}
    model = for_cuda(model_of([w], nodes, feeds), precision=precision)
    assert implementations(model) == [f"matmul, {precision}", "matrix-vector"]
    assert weight_bytes(model) < 1.3 * w.bytes
    expected = [
        rounded(feeds["x"], precision) @ rounded(w.floats, precision),
        feeds["v"] @ w.floats,
    ]
    assert_agree(Standin(model).run(feeds), [np.concatenate(expected).astype(np.float32)], 1e-5)


def test_a_convolution_of_one_pixel_reads_the_filters_of_tensor_cores():
    w, feeds = floats(120, 128, 3, 3), {"x": floats(1, 128, 3, 3), "v": floats(1, 128, 1, 1)}
    nodes = [make_node("Conv", [x, "w"], [f"{x}w"], pads=[1] * 4) for x in feeds]
    source = make_model(nodes, feeds, ["xw", "vw"], {"w": w})
    model = for_cuda(source, precision="float16")
    assert weight_bytes(model) < 0.8 * w.nbytes
    expected = reference_session(source).run(None, feeds)
    assert_agree(Standin(model).run(feeds), expected, TOLERANCES["float16"])


def test_only_what_the_model_multiplies_in_half_precision_is_rounded_by_default():
    """The second product has weights that are stored as halves, and the third has such data."""
    model = parse("""m (float16[32, 64] x, float[32, 64] z, float16[64, 32] u, float16[64, 32] v,
                        float[64, 32] w) => (float16 a, float b, float c) {
        a = MatMul(x, u)
        wide_v = Cast<to = 1>(v)
        b = MatMul(z, wide_v)
        wide_x = Cast<to = 1>(x)
        c = MatMul(wide_x, w) }""")
    halves = {name: floats(64, 32).astype(np.float16) for name in "uv"}
    model = with_constants(model, {"w": floats(64, 32), **halves})
    assert implementations(for_cuda(model)) == ["matmul, float16", "matmul", "matmul"]
    assert (
        implementations(for_cuda(model, precision="tf32"))
        == ["matmul, float16"] + ["matmul, tf32"] * 2
    )
    assert implementations(for_cuda(model, 75, precision="tf32"))[1:] == ["matmul"] * 2
    assert implementations(tw.compile(model, target="opencl")) == ["matmul"] * 3


@pytest.mark.parametrize("weights", ["float16", pytest.param("int8", marks=slow), "int4"])
def test_narrow_weights_stay_narrow(weights):
    feeds = {"x": floats(40, 64)}
    model = make_model([make_node("MatMul", "xw", "y")], feeds, "y", {"w": floats(64, 48)})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    compiled = for_cuda(model, precision="float16", weights=weights)
    assert implementations(compiled) == ["matmul, float16"]
    plain = tw.compile(model, weights=weights, optimize="none")
    for some in (feeds, {"x": floats(1, 64)}):
        assert_agree(run_watched(compiled, some), plain.run(some), 1e-3)


@pytest.mark.parametrize(
    ("precision", "arch", "queries", "keys", "depth", "causal"),
    [
        ("float16", 80, 70, 70, 32, 1),
        pytest.param("tf32", 80, 19, 40, 24, 0, marks=slow),
        pytest.param("bfloat16", 90, 40, 150, 64, 0, marks=slow),
        pytest.param("float16", 75, 150, 150, 20, 1, marks=slow),
        pytest.param("float16", 80, 3, 50, 128, 0, marks=slow),
    ],
)
def test_attention_with_shared_heads_a_mask_and_open_lengths(
    precision, arch, queries, keys, depth, causal
):
    feeds = {
        "q": floats(1, 2, queries, depth),
        "k": floats(1, 1, keys, depth),
        "v": floats(1, 1, keys, depth),
        "m": np.random.random((queries, keys)) < 0.9,
    }
    feeds["m"][:, 0] = True
    model = make_model(
        [make_node("Attention", "qkvm", "y", is_causal=causal)], feeds, "y", opset=23
    )
    expected = reference_session(model).run(None, feeds)
    for index, axis, name in [(0, 2, "m"), (1, 2, "n"), (2, 2, "n"), (3, 0, "m"), (3, 1, "n")]:
        model.graph.input[index].type.tensor_type.shape.dim[axis].dim_param = name
    compiled = for_cuda(model, arch, precision=precision)
    assert implementations(compiled) == [f"attention, {precision}"]
    assert_agree(run_watched(compiled, feeds), expected, TOLERANCES[precision])
    assert re.search(r"\n +float products_0\[", compiled.source("device"))  # In registers.
    assert_no_spills(compiled)


def multiplications(model, feeds):
    """The outputs, and how many `mma` instructions all warps ran together."""
    counter = """
        extern "C" int dprintf(int, const char*, ...);
        extern "C" int open(const char*, int, ...);
        UNWATCHED void count_mma() {
          static int file = open("mma", 1);
          if (own_lane() == 0) dprintf(file, ".");
        }
        #define multiply_matrices(...) (count_mma(), multiply_matrices(__VA_ARGS__))
    """
    Path("mma").write_text("")
    return run_watched(model, feeds, lambda source: counter + source), len(Path("mma").read_text())


def test_attention_computes_each_score_once_and_none_in_hidden_steps():
    case = Case((1, 1), (32, 16), causal=1)
    model = case.compile(192, 192, target="cuda -arch=sm_80", precision="float16")
    feeds = case.feeds(192, 192)
    (result,), instructions = multiplications(model, feeds)
    np.testing.assert_allclose(result, case.expected(feeds), atol=5e-3)
    # Two items have six tiles of 64x64 scores that are not above the diagonal. A score is a sum of
    # 32 products, and weighs 16 features and the 8 ones that give the total.
    assert instructions * (16 * 8 * 16) == 2 * 6 * 64 * 64 * (32 + 16 + 8)
    assert count("conflicts") == 0


@pytest.mark.parametrize("features", [16, *(pytest.param(n, marks=slow) for n in (8, 12, 24, 40))])
def test_narrow_heads_in_tf32_have_no_bank_conflict(features):
    case = Case((1, 1), (features, features))
    model = case.compile(16, 70, target="cuda -arch=sm_80", precision="tf32")
    feeds = case.feeds(16, 70)
    np.testing.assert_allclose(run_watched(model, feeds)[0], case.expected(feeds), atol=5e-3)
    assert count("accesses") > 0 == count("conflicts")


@pytest.mark.parametrize(
    ("precision", "arch", "layout", "zeros"),
    [
        ("float16", 80, "heads", "masked"),
        pytest.param("tf32", 80, "heads", "undefined", marks=slow),
        pytest.param("tf32", 80, "features", "masked", marks=slow),
        pytest.param("float16", 75, "features", "never", marks=slow),
    ],
)
def test_attention_follows_peaks_that_rise_fall_or_are_missing(precision, arch, layout, zeros):
    fill = float(np.finfo(np.float32).min) if zeros == "never" else -np.inf
    case = Case((1, 1), (16, 32), layout, extras=("mask", "bias"), zeros=zeros, fill=fill)
    model = case.compile(12, 200, target=f"cuda -arch=sm_{arch}", precision=precision)
    assert implementations(model) == [f"attention, {precision}"]
    plain = case.compile(12, 200, optimize="none")
    for slope in (3, 300, -300):
        feeds = case.feeds(12, 200)
        feeds["bias"] += np.linspace(-slope, slope, 200, dtype=np.float32)
        feeds["mask"][:, :, 0] = False
        feeds["mask"][:, :, 1, :170] = feeds["mask"][:, :, 2, 30:] = False
        feeds["q"][0, 0, 3, 0], feeds["q"][1, 0, 4, 0] = np.nan, np.inf
        np.testing.assert_allclose(run_watched(model, feeds)[0], plain.run(feeds)[0], atol=5e-3)
    assert count("conflicts") == 0
    assert re.search(r"\n +float products_0\[", model.source("device"))  # In registers.


@slow
def test_attention_gives_a_warp_twice_the_rows_where_blocks_are_many():
    case = Case((8, 1), (16, 16), extras=("mask",))
    model = case.compile(2200, 70, target="cuda -arch=sm_80", precision="float16")
    assert re.search(r"float peaks_\d+\[4\]", model.source("device"))  # Of one lane's rows.
    feeds = case.feeds(2200, 70)
    np.testing.assert_allclose(run_watched(model, feeds)[0], case.expected(feeds), atol=5e-3)


@slow
@pytest.mark.parametrize(
    ("precision", "arch", "depth"),
    [("float16", 80, 64), ("bfloat16", 90, 128), ("float16", 90, 256), ("tf32", 80, 128)],
)
def test_attention_keeps_its_scores_and_sums_in_registers(precision, arch, depth):
    case = Case((32, 8), (depth, depth), "positions", causal=1)
    model = case.compile(2048, 2048, target=f"cuda -arch=sm_{arch}", precision=precision)
    for array in ("products", "running"):
        assert re.search(rf"\n +\w+ {array}_0\[", model.source("device"))
    (used,) = disassemble(model)
    assert {"HMMA", "LDSM", "SHFL", "MUFU"} <= used
    assert not {"LDL", "STL"} & used


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.left = [feeds]

    def get_next(self):
        return self.left.pop() if self.left else None


def quantized(model, feeds):
    """Products and convolutions get bytes, as ONNX Runtime's quantizer chooses them."""
    onnx.save(model, "float.onnx")
    quantization.quantize_static(
        "float.onnx",
        "int8.onnx",
        Samples(feeds),
        op_types_to_quantize=["Conv", "MatMul"],
        per_channel=True,
    )
    return onnx.load("int8.onnx")


QUICK = [("resnet", "float16 model"), ("minilm", "bfloat16 model")]
OPEN = [
    ("resnet", "bfloat16"),
    ("vit", "float16 model"),
    ("minilm", "float16 model"),
    ("minilm", "int8"),
]


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        pytest.param(name, precision, marks=[slow] * ((name, precision) not in QUICK))
        for name in ("resnet", "vit", "minilm")
        for precision in (*TOLERANCES, "float16 model", "bfloat16 model")
    ],
)
def test_a_shrunken_network_agrees_with_the_cpu(name, precision):
    kind, *is_own = precision.split()
    dtype = HALVES[kind] if is_own else np.float32
    model, feeds = getattr(small_networks, name)(dtype, is_open=(name, precision) in OPEN)
    if kind == "int8":
        model = quantized(model, feeds)
    compiled = for_cuda(model, precision=None if is_own or kind == "int8" else kind)
    products = [one for one in implementations(compiled) if re.search("matmul|attention", one)]
    # The quantizer gives both operands of attention's two products a zero point. Over an open
    # length, the second has a further kernel in floats, for sums that could overflow.
    others = {"resnet": 0, "vit": 2, "minilm": 3}[name] if kind == "int8" else 0
    assert sum(one.endswith(f", {kind}") for one in products) == len(products) - others >= 4
    assert_agree(run_watched(compiled, feeds), tw.compile(model).run(feeds), TOLERANCES[kind])
    assert count("conflicts") == 0 or others
    assert_no_spills(compiled)


def disassemble(model):
    """The instructions of each kernel, with the tools of the toolkit or else of NVIDIA's wheels."""
    wheels = importlib.util.find_spec("nvidia")
    folders = (
        [f"{folder}/cu13/bin" for folder in wheels.submodule_search_locations] if wheels else []
    )
    nvdisasm = shutil.which("nvdisasm", path=os.pathsep.join([os.environ["PATH"], *folders]))
    if not nvdisasm:
        pytest.skip("nvdisasm is missing")
    assert_no_spills(model)
    text = call(nvdisasm, "--print-code", "model.cubin")
    return [
        set(re.findall(r"\*/\s+(?:@!?U?P\d )?(\w+)", part))
        for part in text.split(".section\t.text")[1:]
    ]


@pytest.mark.parametrize(
    ("arch", "element"),
    [
        pytest.param(
            arch, element, marks=[slow] * ((arch, element) not in [(80, "int8"), (90, "float16")])
        )
        for arch in (80, 90)
        for element in ("float16", "bfloat16", "float", "int8")
    ],
)
def test_a_large_product_is_made_of_tensor_core_instructions(arch, element):
    op, result = ("MatMulInteger", "int32") if element == "int8" else ("MatMul", element)
    shape = f"{element}[4096, 4096]"
    model = parse(f"""m ({shape} a, {shape} b) => ({result} c) {{
        t = Transpose(b)
        c = {op}(a, t) }}""")
    (used,) = disassemble(for_cuda(model, arch, precision="tf32"))
    assert {"IMMA" if element == "int8" else "HMMA", "LDSM", "LDGSTS"} <= used
    assert not {"LDL", "STL", "LDS", "STS", "LDG"} & used
