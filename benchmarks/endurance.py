"""Whether a process that runs and loads models for a long time keeps its size."""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

import tilewright as tw
from benchmarks.measure import isolated, memory_mb
from benchmarks.report import Table
from benchmarks.settings import Settings

MODEL = """
    <ir_version: 9, opset_import: ["": 17]>
    small (float[n, 64] x, float[64, 64] w) => (float[n, 64] y) {
        product = MatMul(x, w)
        y = Softmax(product)
    }"""
TIMES = {"runs": 100_000, "loads": 1_000}
FLAT_MB = 0.5


def holdings() -> tuple[float, int, int, int]:
    """Memory, mappings, descriptors and threads."""
    mappings = len(Path("/proc/self/maps").read_text().splitlines())
    descriptors, threads = (len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task"))
    return memory_mb("VmRSS"), mappings, descriptors, threads


def growth(library: Path, action: str, threads: int) -> list[float]:
    """Of each holding, counted from after a hundred calls of warming up."""
    x = np.ones((200, 64), np.float32)
    kept = tw.load(library, threads) if action == "runs" else None
    readings = []
    for times in (100, TIMES[action]):
        for index in range(times):
            (kept or tw.load(library, threads)).run({"x": x[index % 100 :], "w": x[:64]})
        readings.append(holdings())
    return [after - before for before, after in zip(*readings, strict=True)]


def run(settings: Settings) -> bool:
    table = Table("Growth of a process", "over", "MB", "mappings", "descriptors", "threads")
    flat = True
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "model.so")
        tw.compile(onnx.parser.parse_model(MODEL)).save(library)
        for action, times in TIMES.items():
            megabytes, *counts = isolated(growth, library, action, max(settings.threads))
            table.row(f"{times:,} {action}", megabytes, *counts)
            flat &= megabytes < FLAT_MB
    return flat
