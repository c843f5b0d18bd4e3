"""The default schedule of five image pipelines, beside the best of Halide's autoschedulers."""

import os
import sys
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import tilewright as tw
from benchmarks.measure import Round, burst_ms, compare, isolated
from benchmarks.pipelines import PIPELINES
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Settings


def race(name: str, threads: int, rounds: int, cache: Path) -> tuple[str, Round]:
    os.environ["HL_NUM_THREADS"] = str(threads)
    from halide import HalideError

    from benchmarks.pipelines_halide import AUTOSCHEDULERS, autoscheduled

    inputs, outputs, arrays = PIPELINES[name]()
    model = tw.build(tw.auto_schedule(inputs, outputs), threads=threads)
    feeds = {tensor.name: array for tensor, array in zip(inputs, arrays, strict=True)}
    (ours,) = model.run(feeds)
    theirs = np.empty_like(ours)
    # Eight-bit results may be rounded to either side.
    tolerance = 1.5 / 255 if ours.dtype == np.uint8 else TOLERANCE
    peers = {}
    for autoscheduler in AUTOSCHEDULERS:
        theirs.fill(0)
        peer = autoscheduled(name, autoscheduler, threads, arrays, theirs, cache)
        try:
            peer()
        except HalideError as error:  # A schedule may read beyond the input.
            print(f"{autoscheduler} fails on {name}: {str(error).strip()}", file=sys.stderr)
            continue
        peers[autoscheduler] = peer
        if relative_error([ours], [theirs]) > tolerance:
            raise RuntimeError(f"{name} differs from Halide's result under {autoscheduler}")
    best = min(peers, key=lambda peer: min(burst_ms(peers[peer]) for _ in range(3)))
    return best, compare(partial(model.run, feeds, [ours]), peers[best], rounds)


def run(settings: Settings) -> bool:
    columns = ("threads", "autoscheduler", "ms", "Halide ms", "speedup")
    table = Table("Image pipelines at 1920x1080", "pipeline", *columns)
    for threads in settings.threads:
        speedups = []
        for name in PIPELINES:
            best, times = isolated(race, name, threads, settings.rounds, settings.models / "halide")
            table.row(name, threads, best, *times, times.speedup)
            speedups.append(times.speedup)
        table.row("geometric mean", threads, "", "", "", geometric_mean(speedups))
    return True
