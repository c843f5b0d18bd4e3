"""Updating one row of a tensor in place, and counting a histogram."""

from functools import partial

import numpy as np

import tilewright as tw
from benchmarks.measure import compare
from benchmarks.report import Table
from benchmarks.settings import Settings
from tilewright import te

COLUMNS = 1024
ROWS = (16, 1024, 65536)
IMAGE = (2160, 3840)


def row_writer() -> tw.Model:
    X = te.placeholder((te.var("rows"), COLUMNS), name="X")
    V, row = te.placeholder(COLUMNS, name="V"), te.scalar("row", "int64")
    b = te.Builder()
    out = b.update(X)
    with b.loop(COLUMNS, independent=True) as j:
        out[row, j] = V[j]
    return tw.build(tw.auto_schedule([X, V, row], b.finish()), threads=1)


def run_updates(settings: Settings) -> bool:
    table = Table(f"One row of {COLUMNS} floats", "rows", "MB", "in place µs", "copied µs")
    model, agreed = row_writer(), True
    for rows in ROWS:
        x, copy = np.ones((2, rows, COLUMNS), np.float32)
        feeds = {"X": x, "V": np.zeros(COLUMNS, np.float32), "row": rows // 2}
        in_place, copied = (partial(model.run, feeds, [out]) for out in (x, copy))
        times = compare(in_place, copied, settings.rounds)
        agreed &= np.array_equal(x, copy) and np.flatnonzero(x[:, 0] == 0).tolist() == [rows // 2]
        table.row(str(rows), x.nbytes / 1e6, *(1000 * ms for ms in times))
    return agreed


def run_histograms(settings: Settings) -> bool:
    table = Table("A histogram of a 4K image", "pixels", "threads", "our ms", "numpy ms", "speedup")
    X = te.placeholder((te.var("height"), te.var("width")), "uint8", name="X")
    noise = np.random.default_rng(0).integers(0, 256, IMAGE, np.uint8)
    agreed = True
    for threads in settings.threads:
        model = tw.build(tw.auto_schedule([X], [te.histogram(X, 256)]), threads=threads)
        for name, image in {"random": noise, "all equal": np.full_like(noise, 7)}.items():
            ours = partial(model.run, {"X": image})
            theirs = partial(np.bincount, image.ravel(), minlength=256)
            agreed &= np.array_equal(ours()[0], theirs())
            times = compare(ours, theirs, settings.rounds)
            table.row(name, threads, *times, times.speedup)
    return agreed
