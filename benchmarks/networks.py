"""Whole networks beside the peers."""

import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import tilewright as tw
from benchmarks import chart
from benchmarks.measure import Round, compare, elapsed_ms, isolated
from benchmarks.peers import PEERS
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Settings, read_feeds
from tilewright._core import measure_peak

MAIN = (
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "efficientnet_b0",
    "minilm",
    "vit_s16",
    "distilgpt2",
)
OTHERS = ("regnet_y_800mf", "densenet121", "shufflenet_v2_x1_0", "swin_t", "llama")
CHARTED = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}

# A peer this many times slower gets one round: noise cannot hide that, and 21 would take an hour.
HOPELESS = 10


def duel(
    model: Path, library: Path, peer: str, threads: int, rounds: int
) -> tuple[float, Round | None]:
    """How far the outputs differ, and the times if they agree."""
    feeds = read_feeds(model)
    ours = tw.load(library, threads=threads).run
    theirs = PEERS[peer](model, threads, library.parent)
    error = relative_error(ours(feeds), theirs(feeds))
    if rounds == 0 or error > TOLERANCE:
        return error, None
    if elapsed_ms(lambda: theirs(feeds)) > HOPELESS * elapsed_ms(lambda: ours(feeds)):
        rounds = 1
    return error, compare(lambda: ours(feeds), lambda: theirs(feeds), rounds)


class Comparison:
    """One table: a row for each network and thread count, and two columns for each peer."""

    def __init__(self, title: str, settings: Settings) -> None:
        self.settings = settings
        self.peaks = {threads: measure_peak(threads) for threads in settings.threads}
        self.speedups: dict[str, list[float]] = {peer: [] for peer in settings.peers}
        self.notes: list[str] = []
        self.agreed = True
        columns = [name for peer in settings.peers for name in (f"{peer} ms", "speedup")]
        self.table = Table(
            title, "network", "threads", "error", "ms", "of FMA peak", "of bandwidth", *columns
        )

    def add_network(self, model: Path, scratch: Path) -> None:
        library = scratch / "model.so"
        try:
            tw.compile(model).save(library)
            kernels = tw.load(library).profile(read_feeds(model)) if self.settings.rounds else []
        except tw.Error as error:
            self.table.row(model.stem, "", "failed")
            self.notes.append(f"Tilewright failed on {model.stem}: {error}")
            self.agreed = False
            return
        for threads in self.settings.threads:
            self.add_row(model, library, threads, sum(kernel.flops for kernel in kernels))

    def add_row(self, model: Path, library: Path, threads: int, flops: int) -> None:
        """Our own columns come from the duel with the first peer that ran."""
        own: list[object] = []
        cells: list[object] = []
        for peer in self.settings.peers:
            try:
                error, times = isolated(duel, model, library, peer, threads, self.settings.rounds)
            except Exception as failure:
                reason = f"{type(failure).__name__}: {failure}".splitlines()[0]
                self.notes.append(f"The run beside {peer} failed on {model.stem}: {reason[:200]}")
                cells += ["failed", ""]
                continue
            if not own:
                own = [f"{error:.0e}", *self.own_cells(times, threads, flops, library)]
                self.agreed &= error <= TOLERANCE
            if times:
                self.speedups[peer].append(times.speedup)
                cells += [times.theirs_ms, times.speedup]
            else:
                cells += ["agrees" if error <= TOLERANCE else f"differs by {error:.0e}", ""]
        self.agreed &= bool(own)
        self.table.row(model.stem, threads, *(own or [""] * 4), *cells)

    def own_cells(
        self, times: Round | None, threads: int, flops: int, library: Path
    ) -> list[object]:
        if not times:
            return [""] * 3
        work = (flops, library.stat().st_size)  # Every run streams the weights.
        shares = [
            a / times.ours_ms / 1e6 / b for a, b in zip(work, self.peaks[threads], strict=True)
        ]
        return [times.ours_ms, *(f"{share:.0%}" for share in shares)]

    def finish(self) -> None:
        for label, summary in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
            cells = [
                cell
                for ratios in self.speedups.values()
                for cell in ((f"of {len(ratios)}", summary(ratios)) if ratios else ("", ""))
            ]
            self.table.row(label, *[""] * 5, *cells)
        print()
        for threads, (gflops, bandwidth) in self.peaks.items():
            print(f"Peak on {threads} thread(s): {gflops:.0f} GFLOP/s, {bandwidth:.0f} GB/s.")
        for note in dict.fromkeys(self.notes):
            print(note)


def compare_all(title: str, names: Sequence[str], settings: Settings) -> Comparison:
    models = settings.model_files(*(settings.networks or names))
    comparison = Comparison(title, settings)
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            comparison.add_network(model, Path(scratch))
    comparison.finish()
    return comparison


def run_main(settings: Settings) -> bool:
    comparison = compare_all("Networks", MAIN, settings)
    bars = {label: comparison.speedups.get(peer, []) for peer, label in CHARTED.items()}
    is_whole = all(len(ratios) == len(MAIN) * len(settings.threads) for ratios in bars.values())
    if comparison.agreed and is_whole:
        chart.record("networks", bars, settings)
    return comparison.agreed


def run_others(settings: Settings) -> bool:
    return compare_all("Networks of other families", OTHERS, settings).agreed
