"""What it costs to leave the batch and the length open until run time."""

from functools import partial

import numpy as np

import tilewright as tw
from benchmarks.measure import compare
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Settings

LENGTHS = (16, 128, 384)


def run(settings: Settings) -> bool:
    (model,) = settings.model_files("minilm_symbolic")
    columns = ("threads", "error", "symbolic ms", "fixed ms", "ratio")
    table = Table("MiniLM with a symbolic batch and length", "length", *columns)
    agreed = True
    for threads in settings.threads:
        symbolic = tw.compile(model, threads=threads)
        for length in LENGTHS:
            tokens = np.random.default_rng(0).integers(5, 20000, (1, length))
            feeds = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
            fixed = tw.compile(model, dims={"batch": 1, "length": length}, threads=threads)
            error = relative_error(symbolic.run(feeds), fixed.run(feeds))
            agreed &= error <= TOLERANCE
            times = compare(
                partial(symbolic.run, feeds), partial(fixed.run, feeds), settings.rounds
            )
            table.row(str(length), threads, f"{error:.0e}", *times, 1 / times.speedup)
    return agreed
