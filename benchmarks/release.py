"""This build beside an earlier release: the speed of their libraries, and of compiling."""

import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import tilewright as tw
from benchmarks import networks, quantized, tflite
from benchmarks.measure import Round, compare, isolated
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Settings, read_feeds

COMMAND = Path(__file__).parent.parent / "build/bin/tilewright"
COMPILE_ROUNDS = 5


def compile_with(command: Path, model: Path, library: Path) -> None:
    subprocess.run([command, "compile", model, "-o", library], check=True, capture_output=True)


def duel(model: Path, ours: Path, theirs: Path, threads: int, rounds: int) -> tuple[float, Round]:
    feeds = tflite.load_litert(model, 1)[1] if model.suffix == ".tflite" else read_feeds(model)
    new, old = (partial(tw.load(path, threads=threads).run, feeds) for path in (ours, theirs))
    return relative_error(new(), old()), compare(new, old, rounds)


def race(title: str, models: list[Path], release: Path, settings: Settings) -> float:
    """Prints a table, and gives the largest difference between the outputs."""
    table = Table(title, "model", "threads", "difference", "ms", "release ms", "speedup")
    speedups, worst = [], 0.0
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            ours, theirs = Path(scratch, "ours.so"), Path(scratch, "theirs.so")
            compile_with(COMMAND, model, ours)
            compile_with(release, model, theirs)
            for threads in settings.threads:
                error, times = isolated(duel, model, ours, theirs, threads, settings.rounds)
                speedups.append(times.speedup)
                worst = max(worst, error)
                table.row(model.stem, threads, f"{error:.0e}", *times, times.speedup)
    table.row("geometric mean", *[""] * 4, statistics.geometric_mean(speedups))
    table.row("lowest", *[""] * 4, min(speedups))
    return worst


def run(settings: Settings) -> bool:
    release = settings.release
    if not release:
        print("\nNo release to race: give its `tilewright` command as --release.")
        return True
    models = settings.model_files(*(settings.networks or networks.MAIN))
    agreed = race("Networks over the release", models, release, settings) <= TOLERANCE
    if settings.networks:
        return agreed
    others = [
        quantized.quantized_file(settings.model_files(name)[0], form)
        for name, forms in quantized.FORMS.items()
        for form in forms
    ]
    race("Int8 and TFLite over the release", others + tflite.files(settings), release, settings)

    (model,) = settings.model_files("resnet50")
    with tempfile.TemporaryDirectory() as scratch:
        new, old = (
            partial(compile_with, command, model, Path(scratch, "model.so"))
            for command in (COMMAND, release)
        )
        times = compare(new, old, COMPILE_ROUNDS)
    table = Table("Compiling", "model", "ms", "release ms", "ratio")
    table.row(model.stem, *times, 1 / times.speedup)
    return agreed
