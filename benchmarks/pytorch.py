"""The seven networks as PyTorch modules, beside Inductor and eager mode.

Each measurement has a process of its own, since freezing is a setting of the whole process.
"""

import copy
import os
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import tilewright as tw
from benchmarks import chart
from benchmarks.measure import Round, burst_ms, compare, elapsed_ms, isolated
from benchmarks.networks import MAIN
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Settings

Run = Callable[[], Any]

# The bursts that choose the fastest form of each peer.
TRIALS = 3


class Result(NamedTuple):
    error: float
    times: Round | None
    peer: str = ""
    peers_ms: tuple[float, ...] = ()  # Of the best forms of eager mode and of Inductor.


def network(name: str, threads: int) -> tuple[Any, dict[str, Any]]:
    import torch

    from benchmarks.export import create, imitate_training

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    module, inputs = create(name)
    imitate_training(module)
    return module.eval(), inputs


def configure(frozen: bool, cache: Path) -> None:
    """Inductor reads these when it is imported."""
    os.environ["TORCHINDUCTOR_FREEZING"] = os.environ["TORCHINDUCTOR_CPP_WRAPPER"] = f"{frozen:d}"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)


def runner(
    module: Any, inputs: dict[str, Any], backend: str | None, mode: str | None = None
) -> Run:
    import torch

    function = torch.compile(module, backend=backend, mode=mode) if backend else module
    arguments = tuple(inputs.values())
    return lambda: function(*arguments)


def peers_of(module: Any, inputs: dict[str, Any], frozen: bool) -> dict[str, Run]:
    import torch

    forms = {"": (module, inputs)}
    if any(tensor.dim() == 4 for tensor in inputs.values()):
        last = torch.channels_last
        forms[", channels last"] = (
            copy.deepcopy(module).to(memory_format=last),
            {name: tensor.to(memory_format=last) for name, tensor in inputs.items()},
        )
    peers = {"eager": (None, None), "Inductor": ("inductor", None)}
    tuned = {"Inductor, max-autotune": ("inductor", "max-autotune")}  # It needs frozen weights.
    return {
        peer + form: runner(*forms[form], *setting)
        for peer, setting in [*peers.items(), *(tuned.items() if frozen else ())]
        for form in forms
    }


def duel(name: str, frozen: bool, threads: int, rounds: int, cache: Path) -> Result:
    """Our backend, on the module as it is, beside the fastest form of either peer."""
    configure(frozen, cache)
    module, inputs = network(name, threads)
    ours = runner(module, inputs, "tilewright")
    peers = peers_of(module, inputs, frozen)
    found = ours().numpy()
    error = max(relative_error([found], [run().numpy()]) for run in peers.values())
    if rounds == 0 or error > TOLERANCE:
        return Result(error, None)
    trials = [{peer: burst_ms(run) for peer, run in peers.items()} for _ in range(TRIALS)]
    times = {peer: min(trial[peer] for trial in trials) for peer in peers}
    best = [
        min((peer for peer in peers if peer.startswith(kind)), key=times.__getitem__)
        for kind in ("eager", "Inductor")
    ]
    duels = {peer: compare(ours, peers[peer], rounds) for peer in best}
    faster = min(best, key=lambda peer: duels[peer].speedup)
    return Result(error, duels[faster], faster, tuple(duels[peer].theirs_ms for peer in best))


def beside_onnx(name: str, model: Path, threads: int, rounds: int) -> Result:
    module, inputs = network(name, threads)
    ours = tw.compile(module, example_inputs=tuple(inputs.values()), threads=threads)
    theirs = tw.compile(model, threads=threads)
    arrays = [tensor.numpy() for tensor in inputs.values()]
    our_feeds, their_feeds = (
        dict(zip((port.name for port in side.inputs), arrays, strict=True))
        for side in (ours, theirs)
    )
    error = relative_error(ours.run(our_feeds), [module(*inputs.values()).numpy()])
    if rounds == 0 or error > TOLERANCE:
        return Result(error, None)
    return Result(
        error, compare(lambda: ours.run(our_feeds), lambda: theirs.run(their_feeds), rounds)
    )


def first_result_seconds(name: str, backend: str, threads: int, cache: Path) -> float:
    """From `torch.compile` to its first result, with both sides' caches in that folder."""
    configure(False, cache)
    os.environ["XDG_CACHE_HOME"] = str(cache)
    module, inputs = network(name, threads)
    return elapsed_ms(lambda: runner(module, inputs, backend)()) / 1000


def summarize(table: Table, speedups: list[float], column: int) -> None:
    for label, summary in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
        if speedups:
            table.row(label, *[""] * (column - 1), summary(speedups))


def run_backend(settings: Settings, frozen: bool) -> list[Result]:
    title = "torch.compile, " + ("frozen" if frozen else "default")
    columns = ("error", "ms", "eager ms", "Inductor ms", "speedup", "over the faster peer")
    table = Table(title, "network", *columns)
    threads, cache = max(settings.threads), settings.models.absolute() / "inductor"
    results = []
    for name in settings.networks or MAIN:
        result = isolated(duel, name, frozen, threads, settings.rounds, cache)
        times = result.times
        cells = (times.ours_ms, *result.peers_ms, times.speedup, result.peer) if times else ()
        table.row(name, f"{result.error:.0e}", *cells)
        results.append(result)
    summarize(table, [result.times.speedup for result in results if result.times], 5)
    return results


def run_backends(settings: Settings) -> bool:
    results = {
        "Inductor, default": run_backend(settings, frozen=False),
        "Inductor, frozen weights": run_backend(settings, frozen=True),
    }
    agreed = all(result.error <= TOLERANCE for rows in results.values() for result in rows)
    if agreed:
        bars = {
            label: [result.times.speedup for result in rows if result.times]
            for label, rows in results.items()
        }
        chart.record("pytorch", bars, settings)
    return agreed


def run_modules(settings: Settings) -> bool:
    table = Table("tw.compile of a module", "network", "error", "ms", "from ONNX ms", "speedup")
    names = settings.networks or MAIN
    results = []
    for name, model in zip(names, settings.model_files(*names), strict=True):
        result = isolated(beside_onnx, name, model, max(settings.threads), settings.rounds)
        cells = (*result.times, result.times.speedup) if result.times else ()
        table.row(name, f"{result.error:.0e}", *cells)
        results.append(result)
    summarize(table, [result.times.speedup for result in results if result.times], 4)
    return all(result.error <= TOLERANCE for result in results)


def run_first_results(settings: Settings) -> bool:
    backends = ("tilewright", "inductor")
    table = Table("Seconds to the first result, with empty caches", "network", *backends)
    for name in settings.networks or MAIN:
        cells = []
        for backend in backends:
            with tempfile.TemporaryDirectory() as cache:
                job = (name, backend, max(settings.threads), Path(cache))
                cells.append(isolated(first_result_seconds, *job))
        table.row(name, *cells)
    return True


def run(settings: Settings) -> bool:
    parts = (run_backends, run_modules, run_first_results)
    results = [part(settings) for part in parts[: 3 if settings.rounds else 2]]
    return all(results)
