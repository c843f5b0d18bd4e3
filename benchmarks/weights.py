"""What narrow weights gain and cost, and the memory that compiling a large model takes."""

import tempfile
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import tilewright as tw
from benchmarks.deployed import export_missing
from benchmarks.measure import compare, elapsed_ms, isolated, memory_mb
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Settings, Tensor, read_feeds

DEPTH, COLUMNS = 4096, 12288  # 201 MB of float32.
LAYERS, WIDTH = 60, 4096  # 4.03 GB.
REQUESTS: tuple[Literal["float16", "int8", "int4"], ...] = ("float16", "int8", "int4")


def save_model(
    path: Path, nodes: Sequence[onnx.NodeProto], weights: Sequence[TensorProto], depth: int
) -> Path:
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, depth])
    y = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    graph = helper.make_graph(nodes, path.stem, [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
    return path


def library_bytes(model: tw.Model, folder: Path) -> int:
    model.save(folder / "library.so")
    return (folder / "library.so").stat().st_size


def one_row(settings: Settings, folder: Path) -> bool:
    """Every form holds the same numbers exactly."""
    random = np.random.default_rng(0)
    levels = random.integers(-127, 128, (DEPTH, COLUMNS), np.int8)
    scales = np.exp2(random.integers(-9, -5, COLUMNS)).astype(np.float32)
    floats = levels * scales
    node = helper.make_node
    forms: dict[str, tuple[list[onnx.NodeProto], dict[str, Tensor]]] = {
        "float32": ([], {"w": floats}),
        "float16": (
            [node("Cast", ["q"], ["w"], to=TensorProto.FLOAT)],
            {"q": floats.astype(np.float16)},
        ),
        "int8": ([node("DequantizeLinear", ["q", "s"], ["w"])], {"q": levels, "s": scales}),
    }
    files = {
        name: save_model(
            folder / f"{name}.onnx",
            [*nodes, node("MatMul", ["x", "w"], ["y"])],
            [numpy_helper.from_array(array, key) for key, array in arrays.items()],
            DEPTH,
        )
        for name, (nodes, arrays) in forms.items()
    }
    feeds = {"x": random.standard_normal((1, DEPTH), np.float32)}
    columns = ("threads", "error", "library / file", "ms", "float32 ms", "speedup")
    table = Table(f"One row against {DEPTH} x {COLUMNS} weights", "in the file", *columns)
    agreed = True
    for threads in settings.threads:
        wide = tw.compile(files["float32"], threads=threads)
        for name in ("float16", "int8"):
            model = tw.compile(files[name], threads=threads)
            error = relative_error(model.run(feeds), [feeds["x"] @ floats])
            agreed &= error <= TOLERANCE
            size = library_bytes(model, folder) / files[name].stat().st_size
            times = compare(partial(model.run, feeds), partial(wide.run, feeds), settings.rounds)
            table.row(name, threads, f"{error:.0e}", size, *times, times.speedup)
    return agreed


def network(settings: Settings, folder: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    (path,) = settings.model_files("minilm")
    halves = folder / "halves.onnx"
    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), halves)
    feeds = read_feeds(path)
    threads = max(settings.threads)
    wide = tw.compile(path, threads=threads)
    columns = ("error", "kernels", "library MB", "library / file", "ms", "float32 ms", "speedup")
    table = Table(f"MiniLM on {threads} threads", "weights", *columns)

    def report(name: str, model: tw.Model, file: Path) -> None:
        error = relative_error(model.run(feeds), wide.run(feeds))
        size = library_bytes(model, folder)
        times = compare(partial(model.run, feeds), partial(wide.run, feeds), settings.rounds)
        sizes = (size / 1e6, size / file.stat().st_size)
        table.row(name, f"{error:.0e}", len(model.kernels), *sizes, *times, times.speedup)

    report("float32 file", wide, path)
    report("float16 file", tw.compile(halves, threads=threads), halves)
    for request in REQUESTS:
        report(f'"{request}"', tw.compile(path, weights=request, threads=threads), path)


def accuracy(settings: Settings, folder: Path) -> None:
    """Of the pretrained MiniLM's sentence embeddings, beside those of its float32 file."""
    from transformers import AutoTokenizer

    models = settings.models.absolute() / "deployed"
    export_missing(models, ["minilm_fp16"])
    words = (Path(__file__).parents[1] / "LICENSE").read_text().split()
    texts = [" ".join(words[at : at + 15]) for at in range(0, 1500, 15)]
    tokenizer = AutoTokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2")
    feeds = dict(tokenizer(texts, padding=True, return_tensors="np"))
    mask = feeds["attention_mask"][..., None]

    def embed(model: tw.Model) -> tuple[Tensor, Tensor]:
        tokens = model.run(feeds)[0].astype(np.float64) * mask
        sums = tokens.sum(1)
        return tokens, sums / np.linalg.norm(sums, axis=1, keepdims=True)

    builds = {
        "float32 file": tw.compile(models / "minilm.onnx"),
        "float16 file": tw.compile(models / "minilm_fp16.onnx"),
        **{f'"{each}"': tw.compile(models / "minilm.onnx", weights=each) for each in REQUESTS},
    }
    exact, directions = embed(builds["float32 file"])
    columns = ("library MB", "error", "mean cosine", "lowest cosine")
    table = Table("The pretrained MiniLM on 100 texts", "weights", *columns)
    for name, model in builds.items():
        tokens, own = embed(model)
        cosines = (own * directions).sum(1)
        error = f"{relative_error([tokens], [exact]):.0e}"
        size = library_bytes(model, folder) / 1e6
        table.row(name, size, error, f"{cosines.mean():.7f}", f"{cosines.min():.7f}")


def write_large_model(folder: Path) -> Path:
    """Its weights are external data, at offsets that are not aligned, so each must be copied."""
    matrix = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / 64
    nodes, weights = [], []
    with (folder / "large.data").open("wb") as data:
        data.write(b"\0")
        for layer in range(LAYERS):
            tensor = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=matrix.shape)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="large.data")
            tensor.external_data.add(key="offset", value=str(data.tell()))
            weights.append(tensor)
            np.roll(matrix, layer, 0).tofile(data)
            operands = [f"y{layer - 1}" if layer else "x", tensor.name]
            nodes.append(helper.make_node("Gemm", operands, [f"y{layer}"], transB=layer % 2))
    return save_model(folder / "large.onnx", nodes, weights, WIDTH)


def compile_cost(path: Path) -> tuple[float, float]:
    """Seconds to compile, save and run once, and the most memory that no file on a disk backs."""
    samples = [0.0]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            samples.append(memory_mb("RssAnon") + memory_mb("RssShmem"))

    def work() -> None:
        model = tw.compile(path)
        model.save(path.with_suffix(".so"))
        model.run({"x": np.ones((1, WIDTH), np.float32)})

    threading.Thread(target=watch, daemon=True).start()
    seconds = elapsed_ms(work) / 1000
    done.set()
    return seconds, max(samples)


def large_model(folder: Path) -> None:
    path = write_large_model(folder)
    table = Table("Compiling a large model", "model", "seconds", "MB not mapped from a file")
    gigabytes = (folder / "large.data").stat().st_size / 1e9
    table.row(f"{gigabytes:.1f} GB", *isolated(compile_cost, path))


def run(settings: Settings) -> bool:
    with tempfile.TemporaryDirectory() as name:
        agreed = one_row(settings, Path(name))
        network(settings, Path(name))
        accuracy(settings, Path(name))
        large_model(Path(name))
    return agreed
