"""The most that a network can gain from many cores: a simulation, from one core's timings.

The library's entry function is given a parallel loop that times each iteration alone. The
iterations are then dealt out to ideal cores, each taking the next as it comes free. Memory
bandwidth is ignored, so a real machine gains less.
"""

import ctypes as c
import heapq
import statistics
import tempfile
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from benchmarks.networks import MAIN
from benchmarks.report import Table
from benchmarks.settings import Feeds, Settings, Tensor, read_feeds

CORES = (2, 4, 8, 16, 32)
RUNS = 5  # Each time is the least of so many, after one more that warms up.
PIECES = 256  # A longer loop is timed in this many pieces.
HAND_OFF = 2e-6  # The seconds that the cores take to start and end a loop.
LOOP_OVERHEAD, MAX_PIECE_OVERHEAD = 3e-6, 1e-6  # This script's own, which are taken off.

Integer, Pointer = c.c_int64, c.c_void_p
Task = c.CFUNCTYPE(None, Pointer, Integer, Integer, Integer)
ParallelFor = c.CFUNCTYPE(None, Pointer, Task, Pointer, Integer)
Reserve = c.CFUNCTYPE(Pointer, Pointer, Integer, Integer, Integer)
Output = c.CFUNCTYPE(Pointer, Pointer, Integer, Pointer)
clock = time.thread_time


class Context(c.Structure):
    """The start of `abi::Context`. The rest stays null."""

    _fields_ = (
        ("threads", Integer),
        ("fault", Pointer),
        ("parallel_for", ParallelFor),
        ("reserve", Reserve),
        ("output", Output),
        ("rest", Pointer * 64),
    )


class Run(NamedTuple):
    serial: float  # The seconds outside parallel loops.
    loops: list[Tensor]  # Those of each piece of each loop.


class Recorder:
    """Serves a library of fixed sizes and no state, and times the pieces of its loops."""

    def __init__(self, library: Path, feeds: Feeds) -> None:
        model = tw.load(library, threads=1)
        self.outputs = model.run(feeds)
        self.inputs = [np.ascontiguousarray(feeds[tensor.name]) for tensor in model.inputs]
        self.entry = c.CDLL(str(library)).tw_entry
        self.slots: dict[int, Tensor] = {}
        self.loops: list[Tensor] = []
        self.inside = 0.0

    def parallel_for(self, _: int, task: Any, closure: int, count: int) -> None:
        entered, times = clock(), []
        edges = np.linspace(0, count, min(max(count, 0), PIECES) + 1).astype(int).tolist()
        for begin, end in pairwise(edges):
            start = clock()
            task(closure, begin, end, 0)
            times.append(clock() - start)
        self.loops.append(np.array(times))
        self.inside += clock() - entered

    def reserve(self, _: int, slot: int, size: int, keep: int) -> int:
        if slot not in self.slots or len(self.slots[slot]) < size:
            raw = np.zeros(size + 64, np.uint8)
            grown = raw[-raw.ctypes.data % 64 :]
            grown[:keep] = self.slots.get(slot, grown)[:keep]
            self.slots[slot] = grown
        return self.slots[slot].ctypes.data

    def record(self, threads: int) -> Run:
        output = Output(lambda _, index, shape: self.outputs[index].ctypes.data)
        context = Context(
            threads, None, ParallelFor(self.parallel_for), Reserve(self.reserve), output
        )
        inputs = (Pointer * len(self.inputs))(*(array.ctypes.data for array in self.inputs))
        self.loops, self.inside, start = [], 0.0, clock()
        if self.entry(c.byref(context), inputs, None) != 0:
            raise RuntimeError("the run failed")
        return Run(clock() - start - self.inside, self.loops)


def finish_time(pieces: Tensor, cores: int) -> float:
    free = [0.0] * cores
    for piece in pieces:
        heapq.heappush(free, heapq.heappop(free) + piece)
    return max(free) + (HAND_OFF if cores > 1 else 0)


def total_time(runs: Sequence[Run], cores: int) -> float:
    serials, loops = zip(*runs, strict=True)
    shortest = (loop.min() for run in loops for loop in run if len(loop))
    overhead = min(min(shortest, default=0), MAX_PIECE_OVERHEAD)
    serial: float = max(min(serials) - LOOP_OVERHEAD * len(loops[0]), 0)
    pieces = (np.min(same, axis=0) - overhead for same in zip(*loops, strict=True))
    return serial + sum(finish_time(each, cores) for each in pieces)


def gains_of(recorder: Recorder) -> list[float]:
    """The counts of cores take turns, so that a change in the machine's speed reaches them all."""
    counts = (1, *CORES)
    rounds = [[recorder.record(cores) for cores in counts] for _ in range(RUNS + 1)]
    alone, *times = map(total_time, zip(*rounds[1:], strict=True), counts)
    return [float(alone / time) for time in times]


def run(settings: Settings) -> bool:
    table = Table("Gain on ideal cores, simulated", "network", *map(str, CORES))
    gains = []
    for model in settings.model_files(*(settings.networks or MAIN)):
        with tempfile.TemporaryDirectory() as scratch:
            library = Path(scratch, "model.so")
            tw.compile(model).save(library)
            gains.append(gains_of(Recorder(library, read_feeds(model))))
        table.row(model.stem, *gains[-1])
    for label, summary in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
        table.row(label, *map(summary, zip(*gains, strict=True)))
    return True
