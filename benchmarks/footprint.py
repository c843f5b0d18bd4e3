"""The time and memory that it takes to compile, load and run ResNet-50."""

import filecmp
import importlib
import statistics
import tempfile
import time
from pathlib import Path

import tilewright as tw
from benchmarks.measure import elapsed_ms, isolated, memory_mb
from benchmarks.peers import load_onnxruntime
from benchmarks.report import Table
from benchmarks.settings import Settings, read_feeds

REPEATS = 5


def compile_cost(model: Path, library: Path) -> tuple[float, float]:
    """Seconds, and the peak memory of the whole process."""
    return elapsed_ms(lambda: tw.compile(model).save(library)) / 1000, memory_mb("VmHWM")


def load_cost(model: Path, library: Path | None, threads: int) -> tuple[float, ...]:
    """Of our library, or without one of ONNX Runtime. Memory is counted from after the imports."""
    importlib.import_module("onnxruntime")
    feeds = read_feeds(model)
    before = memory_mb("VmRSS")
    start = time.perf_counter()
    run = tw.load(library, threads).run if library else load_onnxruntime(model, threads, Path())
    load_ms = 1000 * (time.perf_counter() - start)
    first_ms, *_ = [elapsed_ms(lambda: run(feeds)) for _ in range(REPEATS)]
    return load_ms, first_ms, memory_mb("VmRSS") - before, memory_mb("VmHWM") - before


def run(settings: Settings) -> bool:
    (model,) = settings.model_files("resnet50")
    with tempfile.TemporaryDirectory() as scratch:
        first, second = Path(scratch, "first.so"), Path(scratch, "second.so")
        table = Table("Compiling ResNet-50", "process", "seconds", "peak MB", "library MB")
        for library in (first, second):
            cost = isolated(compile_cost, model, library)
            table.row(library.stem, *cost, library.stat().st_size / 1e6)
        same = filecmp.cmp(first, second, shallow=False)
        print(f"\nThe two libraries {'have the same bytes' if same else 'DIFFER'}.")

        columns = ("load ms", "first run ms", "running MB", "peak MB")
        table = Table(f"Loading ResNet-50, median of {REPEATS} processes", "runtime", *columns)
        threads = max(settings.threads)
        for name, compiled in (("tilewright", first), ("onnxruntime", None)):
            costs = [isolated(load_cost, model, compiled, threads) for _ in range(REPEATS)]
            table.row(name, *map(statistics.median, zip(*costs, strict=True)))
    return same
