"""The thread pool on a machine that does not give it the cores that it asked for."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import tilewright as tw
from benchmarks.measure import Round, compare, isolated
from benchmarks.report import Table
from benchmarks.settings import Settings, read_feeds

RUNS = 10  # Timed together, so that a burst's minimum cannot pick out an undisturbed moment.
SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"

# The threads, the cores that they are confined to, and the busy processes on those cores.
CASES = {
    "alone": (2, 2, 0),
    "confined": (8, 1, 0),
    "beside a busy process": (2, 2, 1),
    "beside two": (2, 2, 2),
}


def duel(model: Path, library: Path, threads: int, cores: int, busy: int, rounds: int) -> Round:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    feeds = read_feeds(model)

    def repeat(loaded: tw.Model) -> None:
        for _ in range(RUNS):
            loaded.run(feeds)

    many, one = (partial(repeat, tw.load(library, count)) for count in (threads, 1))
    spinners = [subprocess.Popen([sys.executable, "-c", SPIN]) for _ in range(busy)]
    try:
        return Round(*(ms / RUNS for ms in compare(many, one, rounds)))
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def run(settings: Settings) -> bool:
    (model,) = settings.model_files("mobilenet_v2")
    columns = ("threads", "cores", "ms", "one thread ms", "speedup")
    table = Table("MobileNetV2 on a crowded machine", "case".ljust(21), *columns)
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "model.so")
        tw.compile(model).save(library)
        for name, (threads, cores, busy) in CASES.items():
            times = isolated(duel, model, library, threads, cores, busy, settings.rounds)
            table.row(name, threads, cores, *times, times.speedup)
    return True
