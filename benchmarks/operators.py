"""Single operators beside ONNX Runtime, at sizes from the networks that use them."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

import tilewright as tw
from benchmarks.measure import compare
from benchmarks.peers import load_onnxruntime
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Feeds, Settings

# The operands, and nodes that make y. Those named x or i are fed; all others are weights.
CASES = {
    "conv1d": ("x[1,256,400] w[256,256,5]", "y = Conv<pads=[2,2]>(x, w)"),
    "conv1d_dilated": ("x[1,32,8000] w[32,32,7]", "y = Conv<pads=[9,9], dilations=[3]>(x, w)"),
    "conv3d": ("x[1,32,16,28,28] w[64,32,3,3,3]", "y = Conv<pads=[1,1,1,1,1,1]>(x, w)"),
    "transposed_1d": (
        "x[1,256,200] w[256,128,16] b[128]",
        "y = ConvTranspose<strides=[8], pads=[4,4]>(x, w, b)",
    ),
    "transposed_2x2": (
        "x[1,128,56,56] w[128,64,2,2] b[64]",
        "y = ConvTranspose<strides=[2,2]>(x, w, b)",
    ),
    "transposed_4x4": (
        "x[1,256,16,16] w[256,128,4,4] b[128]",
        "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w, b)",
    ),
    "resize_nearest": (
        "x[1,128,40,40]",
        's = Constant<value_floats=[1.0,1.0,2.0,2.0]>() y = Resize(x, "", s)',
    ),
    "resize_linear": (
        "x[1,21,65,65]",
        's = Constant<value_ints=[1,21,513,513]>() y = Resize<mode="linear">(x, "", "", s)',
    ),
    "resize_cubic": (
        "x[1,3,480,640]",
        's = Constant<value_ints=[1,3,224,224]>() y = Resize<mode="cubic">(x, "", "", s)',
    ),
    "max_pool": (
        "x[1,64,112,112]",
        "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
    ),
    "average_pool": ("x[1,192,35,35]", "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    "max_pool_3d": ("x[1,32,16,56,56]", "y = MaxPool<kernel_shape=[2,2,2], strides=[2,2,2]>(x)"),
    "instance_norm": ("x[1,64,128,128] s[64] b[64]", "y = InstanceNormalization(x, s, b)"),
    "group_norm": (
        "x[1,320,32,32] s[320] b[320]",
        "y = GroupNormalization<num_groups=32>(x, s, b)",
    ),
    "lstm": (
        "x[100,1,256] w[2,1024,256] r[2,1024,256] b[2,2048]",
        'y = LSTM<hidden_size=256, direction="bidirectional">(x, w, r, b)',
    ),
    "lstm_small": (
        "x[500,1,40] w[1,256,40] r[1,256,64] b[1,512]",
        "y = LSTM<hidden_size=64>(x, w, r, b)",
    ),
    "gru_batch": (
        "x[50,16,128] w[1,768,128] r[1,768,256] b[1,1536]",
        "y = GRU<hidden_size=256, linear_before_reset=1>(x, w, r, b)",
    ),
    "gather_rows": ("w[30000,384] i[8,128]", "y = Gather(w, i)"),
    "gather_elements": ("x[256,1000] i[256,1000]", "y = GatherElements<axis=1>(x, i)"),
    "scatter_rows": ("x[4000,128] i[500,1] u[500,128]", 'y = ScatterND<reduction="add">(x, i, u)'),
    "top_k": ("x[4,32000]", "k = Constant<value_ints=[50]>() y, at = TopK(x, k)"),
    "arg_max": ("x[1,21,256,256]", "y = ArgMax<axis=1>(x)"),
    "cumulative_sum": ("x[512,512]", "a = Constant<value_int=0>() y = CumSum(x, a)"),
    "grid_sample": ("x[1,32,64,64] x2[1,64,64,2]", "y = GridSample(x, x2)"),
    "einsum": ("x[8,128,64] x2[8,128,64]", 'y = Einsum<equation="bid,bjd->bij">(x, x2)'),
}


def operands(text: str) -> Iterator[tuple[str, np.ndarray]]:
    random = np.random.default_rng(0)
    for name, sizes in re.findall(r"(\w+)\[(.*?)\]", text):
        shape = [int(size) for size in sizes.split(",")]
        if name == "i":
            yield name, random.integers(0, 1000, shape)
        else:
            scale = 1 if name.startswith("x") else 0.05
            yield name, random.uniform(-scale, scale, shape).astype(np.float32)


def write_model(name: str, path: Path) -> Feeds:
    arrays = dict(operands(CASES[name][0]))
    header = '<ir_version: 10, opset_import: ["": 21]>'
    model = onnx.parser.parse_model(f"{header} g () => (y) {{ {CASES[name][1]} }}")
    feeds = {key: array for key, array in arrays.items() if key[0] in "xi"}
    for key, array in arrays.items():
        if key in feeds:
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(key, element, array.shape))
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, key))
    onnx.save(model, path)
    return feeds


def add_row(table: Table, model: Path, feeds: Feeds, threads: int, rounds: int) -> bool:
    ours = tw.compile(model, threads=threads).run
    theirs = load_onnxruntime(model, threads, model.parent)
    error = relative_error(ours(feeds), theirs(feeds))
    times = compare(lambda: ours(feeds), lambda: theirs(feeds), rounds)
    table.row(model.stem, threads, f"{error:.0e}", *times, times.speedup)
    return error <= TOLERANCE


def run(settings: Settings) -> bool:
    columns = ("threads", "error", "ms", "onnxruntime ms", "speedup")
    table = Table("Single operators", "operator", *columns)
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in settings.networks or CASES:
            model = Path(scratch, f"{name}.onnx")
            feeds = write_model(name, model)
            results += [add_row(table, model, feeds, n, settings.rounds) for n in settings.threads]
    return all(results)
