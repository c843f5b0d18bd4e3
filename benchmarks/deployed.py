"""Pretrained models as people export them, with open sizes, beside ONNX Runtime.

Each is NAME.onnx in the folder of models, with sets of inputs NAME.LABEL.npz.
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import tilewright as tw
from benchmarks.measure import Round, compare, isolated
from benchmarks.peers import load_onnxruntime
from benchmarks.report import Table, relative_error
from benchmarks.settings import Settings

# Wider than elsewhere, since it also serves float16 and long chains of convolutions.
TOLERANCE = 1e-2


def duel(
    model: Path, inputs: Path, library: Path, threads: int, rounds: int
) -> tuple[float, Round]:
    with np.load(inputs) as archive:
        feeds = dict(archive)
    ours = partial(tw.load(library, threads=threads).run, feeds)
    theirs = partial(load_onnxruntime(model, threads, library.parent), feeds)
    return relative_error(ours(), theirs()), compare(ours, theirs, rounds)


def run(settings: Settings) -> bool:
    names = settings.networks or [path.stem for path in sorted(settings.models.glob("*.onnx"))]
    sets = {name: sorted(settings.models.glob(f"{name}.*.npz")) for name in names}
    if not any(sets.values()):
        print(f"\nThere is no model with sets of inputs in {settings.models}.")
        return True
    columns = ("inputs", "threads", "error", "ms", "onnxruntime ms", "speedup")
    table = Table("Deployed models", "model", *columns)
    agreed = True
    for name in filter(sets.get, names):
        model, speedups = settings.models / f"{name}.onnx", []
        with tempfile.TemporaryDirectory() as scratch:
            library = Path(scratch, "model.so")
            tw.compile(model).save(library)
            for inputs in sets[name]:
                for threads in settings.threads:
                    error, times = isolated(duel, model, inputs, library, threads, settings.rounds)
                    agreed &= error <= TOLERANCE
                    speedups.append(times.speedup)
                    label = inputs.suffixes[-2][1:]
                    table.row(name, label, threads, f"{error:.0e}", *times, times.speedup)
        table.row(name, "all", *[""] * 4, statistics.geometric_mean(speedups))
    return agreed
