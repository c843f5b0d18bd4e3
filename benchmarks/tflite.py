"""TFLite models beside LiteRT's default path, which is XNNPACK."""

import os
import tempfile
from pathlib import Path

import numpy as np

import tilewright as tw
from benchmarks.measure import Round, compare, isolated
from benchmarks.peers import Runner
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Feeds, Settings, Tensor

# Of an integer output, from the reference kernels.
MAX_STEPS = 4


def load_litert(model: Path, threads: int, reference: bool = False) -> tuple[Runner, Feeds]:
    """Also gives random inputs, of the shapes that the file declares."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(
        str(model), num_threads=threads, experimental_op_resolver_type=resolver
    )
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run(feeds: Feeds) -> list[Tensor]:
        for tensor in inputs:
            interpreter.set_tensor(tensor["index"], feeds[tensor["name"]])
        interpreter.invoke()
        return [interpreter.get_tensor(tensor["index"]) for tensor in outputs]

    rng = np.random.default_rng(0)
    feeds = {}
    for tensor in inputs:
        noise = rng.integers(256, size=tensor["shape"])
        is_real = np.issubdtype(tensor["dtype"], np.floating)
        feeds[tensor["name"]] = (noise / 128 - 1 if is_real else noise).astype(tensor["dtype"])
    return run, feeds


def differences(model: Path, library: Path) -> tuple[float, int]:
    """From the reference kernels: the error of the float outputs, and the steps of the others."""
    reference, feeds = load_litert(model, 1, reference=True)
    error, steps = 0.0, 0
    for ours, theirs in zip(tw.load(library).run(feeds), reference(feeds), strict=True):
        if ours.dtype.kind == "f":
            error = max(error, relative_error([ours], [theirs]))
        else:
            steps = max(steps, int(np.abs(ours.astype(np.int64) - theirs).max()))
    return error, steps


def duel(model: Path, library: Path, threads: int, rounds: int) -> Round:
    ours = tw.load(library, threads=threads).run
    theirs, feeds = load_litert(model, threads)
    return compare(lambda: ours(feeds), lambda: theirs(feeds), rounds)


def files(settings: Settings) -> list[Path]:
    folder = os.environ.get("TILEWRIGHT_TEST_MODELS") or settings.models
    models = sorted(Path(folder).glob("*.tflite"))
    if not models:
        print(f"\nThere is no TFLite model in {folder}; set TILEWRIGHT_TEST_MODELS to a folder.")
    return models


def run(settings: Settings) -> bool:
    models = files(settings)
    if not models:
        return True
    table = Table("TFLite", "model", "threads", "error", "steps", "ms", "LiteRT ms", "speedup")
    agreed = True
    for model in models:
        if settings.networks and model.stem not in settings.networks:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            library = Path(scratch, "model.so")
            tw.compile(model).save(library)
            error, steps = isolated(differences, model, library)
            agreed &= error <= TOLERANCE and steps <= MAX_STEPS
            for threads in settings.threads:
                times = isolated(duel, model, library, threads, settings.rounds)
                table.row(model.stem, threads, f"{error:.0e}", steps, *times, times.speedup)
    return agreed
