"""Pretrained models as people export them, with open sizes, beside ONNX Runtime.

Each is NAME.onnx in the folder `deployed` of the models, with sets of inputs NAME.LABEL.npz.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

import tilewright as tw
from benchmarks import chart
from benchmarks.measure import Round, compare, isolated
from benchmarks.peers import load_onnxruntime
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Settings, Tensor

ROUNDED = {"minilm_fp16": "minilm", "minilm_quantized": "minilm"}  # With their float originals.
DETECTORS = ("faster_rcnn", "ssdlite")
MODELS = (
    *("minilm", "minilm_optimized", *ROUNDED, "piper", "kokoro_stable", "wav2vec2"),
    *("whisper_encoder", "whisper_decoder", "smollm2", *DETECTORS),
)
TOLERANCES = {"kokoro_stable": 1e-2}  # Its pitch is summed to a phase.


def in_order_of(expected: Sequence[Tensor], found: Sequence[Tensor]) -> list[Tensor]:
    """Boxes of nearly equal score may swap, so each expected one is paired with its nearest."""
    ours, theirs = (np.column_stack(outputs) for outputs in (found, expected))
    if ours.shape != theirs.shape or ours.size == 0:
        return list(found)
    nearest = np.abs(theirs[:, None] - ours).sum(-1).argmin(1)
    return [output[nearest] for output in found]


def mean_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    return float(np.sqrt(np.mean((found[0].astype(np.float64) - expected[0]) ** 2)))


def duel(
    model: Path, inputs: Path, library: Path, threads: int, rounds: int
) -> tuple[bool, str, Round]:
    with np.load(inputs) as archive:
        feeds = dict(archive)
    ours = partial(tw.load(library, threads=threads).run, feeds)
    theirs = partial(load_onnxruntime(model, threads, library.parent), feeds)
    found, expected = ours(), theirs()
    if original := ROUNDED.get(model.stem):
        exact = load_onnxruntime(model.with_stem(original), threads, library.parent)(feeds)
        ratio = mean_error(found, exact) / mean_error(expected, exact)
        agreed, error = ratio <= 1.1, f"{ratio:.2f}x"  # Two roundings of one model differ so.
    else:
        found = in_order_of(expected, found) if model.stem in DETECTORS else found
        largest = relative_error(found, expected)
        agreed, error = largest <= TOLERANCES.get(model.stem, TOLERANCE), f"{largest:.0e}"
    return agreed, error, compare(ours, theirs, rounds)


def export_missing(folder: Path, names: Sequence[str]) -> None:
    needed = {*names, *(ROUNDED[name] for name in names if name in ROUNDED)}
    if missing := sorted(name for name in needed if not any(folder.glob(f"{name}.*.npz"))):
        script = Path(__file__).with_name("export_deployed.py")
        # Isolated, or the modules beside the script would hide packages of the same name.
        subprocess.run([sys.executable, "-I", script, folder, *missing], check=True)


def run(settings: Settings) -> bool:
    folder, names = settings.models.absolute() / "deployed", settings.networks or MODELS
    export_missing(folder, names)
    columns = ("inputs", "threads", "error", "ms", "onnxruntime ms", "speedup")
    table = Table("Deployed models", "model", *columns)
    results, rows = [], {}
    for name in names:
        model = folder / f"{name}.onnx"
        speedups: dict[int, list[float]] = {threads: [] for threads in settings.threads}
        with tempfile.TemporaryDirectory() as scratch:
            library, start = Path(scratch, "model.so"), time.perf_counter()
            tw.compile(model).save(library)
            seconds = time.perf_counter() - start
            for inputs in sorted(folder.glob(f"{name}.*.npz")):
                for threads in settings.threads:
                    agreed, error, times = isolated(
                        duel, model, inputs, library, threads, settings.rounds
                    )
                    results.append(agreed)
                    speedups[threads].append(times.speedup)
                    table.row(name, inputs.suffixes[-2][1:], threads, error, *times, times.speedup)
        rows[name] = [seconds, *map(statistics.geometric_mean, speedups.values())]
    counts = [f"speedup on {threads}" for threads in settings.threads]
    table = Table("Deployed models, over their inputs", "model", "s to compile", *counts)
    for name, row in rows.items():
        table.row(name, *row)
    _, *by_threads = zip(*rows.values(), strict=True)
    for label, summary in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
        table.row(label, "", *map(summary, by_threads))
    if all(results):
        labels = [f"ONNX Runtime, {n} thread{'s' * (n > 1)}" for n in settings.threads]
        chart.record("deployed", dict(zip(labels, by_threads, strict=True)), settings)
    return all(results)
