"""What it costs to leave the batch and the length open until run time."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import tilewright as tw
from benchmarks.measure import compare
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Settings

SIZES = ((1, 1), (1, 4), (1, 16), (1, 50), (1, 128), (1, 500), (4, 32), (24, 11))


def run(settings: Settings) -> bool:
    (model,) = settings.model_files("minilm_symbolic")
    columns = ("threads", "error", "symbolic ms", "fixed ms", "speed")
    table = Table("MiniLM with a symbolic batch and length", "batch x length", *columns)
    agreed = True
    with tempfile.TemporaryDirectory() as scratch:
        paths = Path(scratch, "symbolic.so"), Path(scratch, "fixed.so")
        tw.compile(model).save(paths[0])
        for batch, length in SIZES:
            tokens = np.random.default_rng(0).integers(5, 20000, (batch, length))
            feeds = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
            tw.compile(model, dims={"batch": batch, "length": length}).save(paths[1])
            for threads in settings.threads:
                symbolic, fixed = (partial(tw.load(path, threads).run, feeds) for path in paths)
                error = relative_error(symbolic(), fixed())
                agreed &= error <= TOLERANCE
                times = compare(symbolic, fixed, settings.rounds)
                table.row(f"{batch}x{length}", threads, f"{error:.0e}", *times, times.speedup)
    return agreed
