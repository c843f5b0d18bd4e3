"""Timing two things against each other on a noisy machine, and measuring memory."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar

BURST_SECONDS = 0.06
BURST_RUNS = 3
PAUSE_SECONDS = 0.03  # Lets the other side's threads stop spinning.

Action = Callable[[], object]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Burst(NamedTuple):
    seconds: float
    pause_seconds: float


USUAL_BURST = Burst(BURST_SECONDS, PAUSE_SECONDS)


class Round(NamedTuple):
    ours_ms: float
    theirs_ms: float

    @property
    def speedup(self) -> float:
        return self.theirs_ms / self.ours_ms


def elapsed_ms(action: Action) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def burst_ms(action: Action, burst: Burst = USUAL_BURST) -> float:
    time.sleep(burst.pause_seconds)
    times: list[float] = []
    while len(times) < BURST_RUNS or sum(times) < 1000 * burst.seconds:
        times.append(elapsed_ms(action))
    return min(times)


def compare(ours: Action, theirs: Action, rounds: int, burst: Burst = USUAL_BURST) -> Round:
    """The round with the median ratio. The sides take turns to go first."""
    results = []
    for index in range(rounds):
        if index % 2 == 0:
            results.append(Round(ours_ms=burst_ms(ours, burst), theirs_ms=burst_ms(theirs, burst)))
        else:
            results.append(Round(theirs_ms=burst_ms(theirs, burst), ours_ms=burst_ms(ours, burst)))
    return sorted(results, key=lambda result: result.speedup)[(rounds - 1) // 2]


def isolated(
    function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """Calls the function in a new process, whose crashes, threads and memory affect no other."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args, **kwargs).result()


def memory_mb(field: str) -> float:
    """One of this process's sizes in /proc: VmRSS now, VmHWM at its peak, RssAnon less files."""
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE)[0]) * 1024 / 1e6
