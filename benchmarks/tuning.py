"""What tuning gains on whole networks and on users' kernels, and what its cost model adds."""

import contextlib
import io
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from benchmarks.measure import Round, burst_ms, compare
from benchmarks.networks import MAIN
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Feeds, Settings, read_feeds
from examples import blur, matmul

NETWORK_SECONDS = 120
KERNEL_SECONDS = 60
SEARCH_TRIALS = 30
SEARCH_REPEATS = 3


@contextlib.contextmanager
def new_records() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        yield Path(folder, "records.jsonl")


def race(tuned: tw.Model, other: tw.Model, feeds: Feeds, rounds: int) -> Round:
    out = other.run(feeds)
    if relative_error(tuned.run(feeds), out) > TOLERANCE:
        raise RuntimeError("tuning changed a result")
    return compare(partial(tuned.run, feeds, out), partial(other.run, feeds, out), rounds)


def run_networks(settings: Settings) -> bool:
    threads = max(settings.threads)
    columns = ("seconds", "trials", "predicted", "tuned ms", "default ms", "gain")
    table = Table(f"Networks tuned for two minutes, on {threads} thread(s)", "network", *columns)
    notes = []
    for path in settings.model_files(*(settings.networks or MAIN)):
        with new_records() as records:
            start = time.monotonic()
            report = tw.tune(path, records=records, seconds=NETWORK_SECONDS, threads=threads)
            seconds = time.monotonic() - start
            tuned = tw.compile(path, records=records, threads=threads)
        times = race(tuned, tw.compile(path, threads=threads), read_feeds(path), settings.rounds)
        before = sum(kernel.uses * kernel.before_ms for kernel in report.kernels)
        after = sum(kernel.uses * kernel.after_ms for kernel in report.kernels)
        table.row(path.stem, seconds, report.trials, before / after, *times, times.speedup)
        notes += [
            f"{path.stem}: {k.before_ms / k.after_ms:.2f}x on {k.name} ({k.implementation}), "
            f"{k.uses * k.before_ms / before:.1%} of its time"
            for k in report.kernels
            if k.before_ms > 1.1 * k.after_ms
        ]
    print("\nKernels that gained over 10%:", *notes or ["none"], sep="\n")
    return True


def poor_schedule(inputs: list[Any], output: Any) -> tw.Schedule:
    """It walks down the columns, in tiny pieces."""
    s = tw.Schedule(inputs, [output])
    row, column, *_ = s.get_loops(output)
    s.reorder(column, row)
    s.split(row, [None, 3])
    return s


def run_kernels(settings: Settings) -> bool:
    threads = max(settings.threads)
    build = partial(tw.build, threads=threads)
    A, B, C = matmul.define(1024)
    a, b = np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32)
    products = {name: build(s) for name, s in matmul.steps(A, B, C) if name != "plain loops"}
    image, sums, blurred = blur.define()
    blurs = {
        "by hand": build(blur.by_hand(image, sums, blurred)),
        "the default": build(tw.auto_schedule([image], [blurred])),
    }
    columns = ("start".rjust(11), "seconds", "trials", "best known".rjust(14), "tuned ms", "its ms")
    table = Table(
        f"Kernels tuned for a minute, on {threads} thread(s)", "kernel", *columns, "speedup"
    )
    for name, inputs, output, feeds, known in (
        ("matmul", [A, B], C, {"A": a, "B": b}, products),
        ("blur", [image], blurred, {"A": blur.random_image()}, blurs),
    ):
        best = min(known, key=lambda key: burst_ms(partial(known[key].run, feeds)))
        starts = {
            "plain loops": tw.Schedule(inputs, [output]),
            "poor": poor_schedule(inputs, output),
        }
        for start, schedule in starts.items():
            with new_records() as records:
                report = tw.tune(schedule, records=records, seconds=KERNEL_SECONDS, threads=threads)
                tuned = build(schedule, records=records)
            times = race(tuned, known[best], feeds, settings.rounds)
            table.row(name, start, report.seconds, report.trials, best, *times, times.speedup)
    return True


def layer(op: Callable[..., tw.Value], data: tuple[int, ...], weights: tuple[int, ...]) -> tw.Graph:
    graph = tw.Graph()
    values = np.random.default_rng(0).standard_normal(weights, np.float32)
    graph.output("y", op(graph.input("x", data), values))
    return graph


def run_search(settings: Settings) -> bool:
    """Gains are as the tuner measured them a second time."""
    threads = max(settings.threads)
    A, B, C = matmul.define(512)
    sources: dict[str, tw.Schedule | tw.Graph] = {
        "user's matmul, 512": tw.Schedule([A, B], [C]),
        "dense 128x384x1536": layer(tw.ops.matmul, (128, 384), (384, 1536)),
        "3x3 conv 30x30x128": layer(tw.ops.conv2d, (1, 128, 30, 30), (128, 128, 3, 3)),
    }
    title = f"The gain from {SEARCH_TRIALS} trials: the median of {SEARCH_REPEATS} runs"
    table = Table(title, "kernel", "guided", "random")

    def gain(source: tw.Schedule | tw.Graph, search: Any) -> float:
        with new_records() as records:
            options = {"trials": SEARCH_TRIALS, "threads": threads, "search": search}
            kernel = tw.tune(source, records=records, **options).kernels[0]
        return kernel.before_ms / kernel.after_ms

    for name, source in sources.items():
        runs = [(gain(source, "guided"), gain(source, "random")) for _ in range(SEARCH_REPEATS)]
        table.row(name, *map(statistics.median, zip(*runs, strict=True)))
    return True
