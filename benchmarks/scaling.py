"""How costs grow with ten times the batch, and with ten times the nodes."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tilewright as tw
from benchmarks.measure import compare, elapsed_ms, isolated, memory_mb
from benchmarks.report import Table
from benchmarks.settings import Feeds, Settings, read_feeds

FACTOR = 10
REPEATS = 3


def batch_of(model: Path, size: int) -> Feeds:
    return {name: np.repeat(feed[:1], size, axis=0) for name, feed in read_feeds(model).items()}


def working_memory_mb(library: Path, feeds: Feeds, threads: int) -> float:
    """The arena and the outputs. The weights are pages of the file, so they do not count."""
    model = tw.load(library, threads)
    before = memory_mb("RssAnon")
    outputs = model.run(feeds)
    after = memory_mb("RssAnon")
    del outputs
    return after - before


def batches(settings: Settings) -> None:
    models = settings.model_files("resnet18_symbolic", "mobilenet_v2_symbolic", "minilm_symbolic")
    columns = ("threads", "ms at 1", "ms at 10", "growth", "MB at 1", "MB at 10", "growth")
    table = Table("Ten times the batch, from one library", "network", *columns)
    for path in models:
        small, large = batch_of(path, 1), batch_of(path, FACTOR)
        with tempfile.TemporaryDirectory() as scratch:
            library = Path(scratch, "model.so")
            tw.compile(path).save(library)
            for threads in settings.threads:
                run = tw.load(library, threads).run
                times = compare(partial(run, small), partial(run, large), settings.rounds)
                less, more = (
                    isolated(working_memory_mb, library, x, threads) for x in (small, large)
                )
                table.row(path.stem, threads, *times, times.speedup, less, more, more / less)


def chain(nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto]) -> onnx.ModelProto:
    """The model from "v0", which is float32 [16, 64], to the last node's result."""
    first = helper.make_tensor_value_info("v0", onnx.TensorProto.FLOAT, [16, 64])
    last = helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def dense_layers(count: int) -> onnx.ModelProto:
    """Layers of random widths, so that hardly any two can share a kernel."""
    random = np.random.default_rng(0)
    widths = [64, *random.integers(16, 256, count // 2)]
    nodes, weights = [], []
    for i in range(count // 2):
        matrix = random.standard_normal(widths[i : i + 2], np.float32)
        weights.append(numpy_helper.from_array(matrix, f"w{i}"))
        nodes.append(helper.make_node("MatMul", [f"v{i}", f"w{i}"], [f"p{i}"]))
        nodes.append(helper.make_node("Relu", [f"p{i}"], [f"v{i + 1}"]))
    return chain(nodes, weights)


def elementwise_chain(count: int) -> onnx.ModelProto:
    """Each node reads its predecessor, and a binary one also an earlier value."""
    random = np.random.default_rng(0)
    nodes = []
    for i in range(count):
        op = str(random.choice(["Add", "Mul", "Sub", "Tanh", "Relu"]))
        earlier = [] if op in ("Tanh", "Relu") else [f"v{random.integers(max(0, i - 8), i + 1)}"]
        nodes.append(helper.make_node(op, [f"v{i}", *earlier], [f"v{i + 1}"]))
    return chain(nodes, [])


def graph_sizes() -> None:
    columns = ("nodes", "seconds", "nodes", "seconds", "growth")
    table = Table(f"Compiling ten times the nodes, best of {REPEATS}", "graph", *columns)
    cases = [(dense_layers, 60), (elementwise_chain, 500)]
    for build, count in cases:
        short, long = (
            min(elapsed_ms(partial(tw.compile, model)) for _ in range(REPEATS)) / 1000
            for model in (build(count), build(FACTOR * count))
        )
        table.row(build.__name__, count, short, FACTOR * count, long, long / short)


def run(settings: Settings) -> bool:
    batches(settings)
    graph_sizes()
    return True
