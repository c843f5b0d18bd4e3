"""Generated code beside the same networks under `--libs` and `--offload`."""

import tempfile
from pathlib import Path
from typing import Any

import tilewright as tw
from benchmarks.measure import Round, compare, isolated
from benchmarks.peers import load_onnxruntime
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Settings, read_feeds

NETWORKS = ("resnet50", "mobilenet_v2", "minilm")
VARIANTS: dict[str, dict[str, Any]] = {
    "--libs dnnl": {"libs": "dnnl"},
    "--libs cblas": {"libs": "cblas"},
    "--offload dnnl": {"offload": "dnnl"},
}


def duel(
    model: Path, generated: Path, variant: Path, threads: int, rounds: int
) -> tuple[float, Round | None]:
    """How far the variant is from ONNX Runtime, and the times of both libraries if it agrees."""
    feeds = read_feeds(model)
    ours, theirs = (tw.load(library, threads=threads).run for library in (generated, variant))
    error = relative_error(theirs(feeds), load_onnxruntime(model, 1, variant.parent)(feeds))
    if rounds == 0 or error > TOLERANCE:
        return error, None
    return error, compare(lambda: ours(feeds), lambda: theirs(feeds), rounds)


def add_network(table: Table, model: Path, scratch: Path, settings: Settings) -> bool:
    generated = scratch / "generated.so"
    libraries = [scratch / f"{index}.so" for index in range(len(VARIANTS))]
    steps = []
    for library, options in zip([generated, *libraries], [{}, *VARIANTS.values()], strict=True):
        compiled = tw.compile(model, **options)
        compiled.save(library)
        steps.append(str(len(compiled.kernels)))
    worst = 0.0
    for threads in settings.threads:
        results = [
            isolated(duel, model, generated, library, threads, settings.rounds)
            for library in libraries
        ]
        error = max(error for error, _ in results)
        worst = max(worst, error)
        own = next((times.ours_ms for _, times in results if times), "")
        cells = [
            cell
            for _, times in results
            for cell in ((times.theirs_ms, times.speedup) if times else ("", ""))
        ]
        table.row(model.stem, threads, f"{error:.0e}", own, *cells, " / ".join(steps))
    return worst <= TOLERANCE


def run(settings: Settings) -> bool:
    columns = [name for variant in VARIANTS for name in (f"{variant} ms", "slowdown")]
    table = Table(
        "Outside libraries",
        "network",
        "threads",
        "error",
        "generated ms",
        *columns,
        "steps of each",
    )
    agreed = True
    for model in settings.model_files(*(settings.networks or NETWORKS)):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                agreed &= add_network(table, model, Path(scratch), settings)
            except tw.Error as error:
                table.row(model.stem, "", f"failed: {error}")
                agreed = False
    return agreed
