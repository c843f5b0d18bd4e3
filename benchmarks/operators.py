"""The sweep: every family of operators alone, pinned and open, beside ONNX Runtime."""

import re
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import tilewright as tw
from benchmarks.measure import PAUSE_SECONDS, Burst, compare
from benchmarks.operator_cases import FAMILIES
from benchmarks.peers import load_onnxruntime
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Feeds, Settings, Tensor

# There are hundreds of rows, and most runs take under a millisecond.
MAX_ROUNDS = 5
BURST_SECONDS = 0.004

OPERAND = re.compile(r"(\w+)(?::(\w+))?\[(.*?)\](?:<(\d+)|=(\S+))?")


def operands(text: str) -> Iterator[tuple[str, list[str], Tensor]]:
    """The name of each, its sizes as they are written, and its elements."""
    random = np.random.default_rng(0)
    for name, dtype, written, limit, listed in OPERAND.findall(text):
        sizes = written.split(",") if written else []
        shape = [int(size.rstrip("?")) for size in sizes]
        if listed:
            elements = np.array(listed.split(","), float).reshape(shape)
        elif limit:
            elements = random.uniform(0, int(limit), shape)
        else:
            elements = random.uniform(-1, 1, shape) * (1 if name.startswith("x") else 0.05)
        array = elements >= 1 if dtype == "bool" else elements.astype(dtype or "float32")
        yield name, sizes, array


def write_model(case: tuple[str, str], is_open: bool, path: Path) -> Feeds:
    outputs = ", ".join(re.findall(r"\b(?:y\d?|at)\b", case[1]))
    header = '<ir_version: 10, opset_import: ["": 21]>'
    model = onnx.parser.parse_model(f"{header} g () => ({outputs}) {{ {case[1]} }}")
    feeds = {}
    for name, sizes, array in operands(case[0]):
        if name[0] not in "xi":
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            continue
        feeds[name] = array
        shape = [
            f"n{size}" if is_open and written.endswith("?") else size
            for written, size in zip(sizes, array.shape, strict=True)
        ]
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
    onnx.save(model, path)
    return feeds


def chosen_cases(wanted: list[str] | None) -> dict[str, tuple[str, str]]:
    """By `family/name`. `wanted` lists families, or cases by that name."""
    cases = {
        f"{family}/{name}": case for family in FAMILIES for name, case in FAMILIES[family].items()
    }
    if unknown := set(wanted or ()) - {*FAMILIES, *cases}:
        raise SystemExit(f"{', '.join(unknown)} is not one of {', '.join(FAMILIES)}")
    return {
        key: case
        for key, case in cases.items()
        if not wanted or {key, key.split("/")[0]} & {*wanted}
    }


def race(model: Path, feeds: Feeds, settings: Settings) -> Iterator[tuple[float, float, float]]:
    """The error, our milliseconds and the speedup, for each thread count."""
    library = model.with_suffix(".so")
    tw.compile(model).save(library)
    for threads in settings.threads:
        ours = partial(tw.load(library, threads=threads).run, feeds)
        theirs = partial(load_onnxruntime(model, threads, model.parent), feeds)
        found, expected = ours(), theirs()
        if expected[0].dtype == np.uint8:  # Rounding may differ by a step.
            found[0] = np.where(abs(found[0].astype(int) - expected[0]) <= 1, expected[0], found[0])
        burst = Burst(BURST_SECONDS, PAUSE_SECONDS if threads > 1 else 0)
        times = compare(ours, theirs, min(settings.rounds, MAX_ROUNDS), burst)
        yield relative_error(found, expected), times.ours_ms, times.speedup


def run(settings: Settings) -> bool:
    builds = [f"{sizes}, {n} thr" for sizes in ("pinned", "open") for n in settings.threads]
    table = Table("Single operators: speedup", "operator".ljust(28), "error", "first ms", *builds)
    speedups = defaultdict(list)
    agrees = True
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in chosen_cases(settings.families).items():
            results: list[tuple[float, float, float]] = []
            for is_open in (False, True):
                model = Path(scratch, f"{name.replace('/', '.')}.{is_open}.onnx")
                results += race(model, write_model(case, is_open, model), settings)
            errors, times, ratios = zip(*results, strict=True)
            table.row(name, f"{max(errors):.0e}", f"{times[0]:.3f}", *ratios)
            speedups[name.split("/")[0]].append(ratios)
            agrees &= max(errors) <= TOLERANCE
    table = Table("Families: geometric mean of the speedups", "family".ljust(28), *builds, "least")
    for family, rows in speedups.items():
        means = map(statistics.geometric_mean, zip(*rows, strict=True))
        table.row(family, *means, min(map(min, rows)))
    return agrees
