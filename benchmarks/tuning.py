"""What tuning gains on whole networks, on users' kernels and on image pipelines."""

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import tilewright as tw
from benchmarks.measure import Round, compare
from benchmarks.networks import MAIN
from benchmarks.pipelines import PIPELINES
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Feeds, Settings, Tensor, read_feeds
from benchmarks.user_kernels import KERNELS
from tilewright import te

NETWORK_SECONDS = 120
KERNEL_SECONDS = 60


class Subject(NamedTuple):
    inputs: list[te.Tensor]
    outputs: list[te.Tensor]
    arrays: list[Tensor]

    @property
    def feeds(self) -> Feeds:
        return {tensor.name: array for tensor, array in zip(self.inputs, self.arrays, strict=True)}

    def default(self) -> tw.Model:
        return tw.build(tw.auto_schedule(self.inputs, self.outputs), threads=1)

    def tuned(self, settings: Settings, **options: Any) -> tuple[tw.Model, int]:
        """After tuning on one thread, with the number of trials."""
        schedule = tw.Schedule(self.inputs, self.outputs)
        seconds = settings.seconds or KERNEL_SECONDS
        with new_records() as records:
            report = tw.tune(
                schedule, records=records, seconds=seconds, threads=1, inputs=self.feeds, **options
            )
            return tw.build(schedule, records=records, threads=1), report.trials


def chosen(subjects: Mapping[str, Callable[[], Any]], settings: Settings) -> list[str]:
    if unknown := set(settings.kernels or ()) - KERNELS.keys() - PIPELINES.keys():
        raise SystemExit(f"{', '.join(unknown)} is not one of {', '.join([*KERNELS, *PIPELINES])}")
    return [name for name in subjects if name in (settings.kernels or subjects)]


def user_kernels(settings: Settings) -> Iterator[tuple[str, Subject]]:
    for name in chosen(KERNELS, settings):
        kernel = KERNELS[name]()
        yield name, Subject(kernel.inputs, [kernel.result], kernel.arrays)


@contextlib.contextmanager
def new_records() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        yield Path(folder, "records.jsonl")


def race(tuned: tw.Model, other: tw.Model, feeds: Feeds, rounds: int) -> Round:
    out = other.run(feeds)
    if relative_error(tuned.run(feeds), out) > TOLERANCE:
        raise RuntimeError("tuning changed a result")
    return compare(partial(tuned.run, feeds, out), partial(other.run, feeds, out), rounds)


def run_networks(settings: Settings) -> bool:
    """`reported` is the gain that the tuner states, and `gain` is measured here."""
    threads, seconds = max(settings.threads), settings.seconds or NETWORK_SECONDS
    columns = ("seconds", "trials", "reported", "tuned ms", "default ms", "gain")
    table = Table(f"Networks tuned for {seconds:g} s, on {threads} thread(s)", "network", *columns)
    for path in settings.model_files(*(settings.networks or MAIN)):
        with new_records() as records:
            report = tw.tune(path, records=records, seconds=seconds, threads=threads)
            tuned = tw.compile(path, records=records, threads=threads)
        times = race(tuned, tw.compile(path, threads=threads), read_feeds(path), settings.rounds)
        table.row(path.stem, report.seconds, report.trials, report.gain, *times, times.speedup)
    return True


def run_kernels(settings: Settings) -> bool:
    """With the rules off. The best known schedule is the faster of the default and this one."""
    title = f"Kernels tuned from plain loops for {settings.seconds or KERNEL_SECONDS:g} s"
    columns = ("trials", "tuned ms", "default ms", "speedup", "of the best")
    table = Table(f"{title}, on one thread", "kernel".ljust(24), *columns)
    for name, subject in user_kernels(settings):
        tuned, trials = subject.tuned(settings, rules=False)
        times = race(tuned, subject.default(), subject.feeds, settings.rounds)
        table.row(name, trials, *times, times.speedup, min(times.speedup, 1.0))
    return True


def run_pipelines(settings: Settings) -> bool:
    """With the rules on. `floor ms` only reads the inputs and fills the outputs, with NumPy."""
    title = f"Pipelines tuned for {settings.seconds or KERNEL_SECONDS:g} s, on one thread"
    columns = ("trials", "tuned ms", "default ms", "gain", "floor ms", "of the floor")
    table = Table(title, "pipeline", *columns)
    gains = []
    for name in chosen(PIPELINES, settings):
        subject = Subject(*PIPELINES[name]())
        tuned, trials = subject.tuned(settings)
        feeds = subject.feeds
        times = race(tuned, subject.default(), feeds, settings.rounds)
        out = tuned.run(feeds)
        move = partial(move_bytes, subject.arrays, out)
        floor = compare(partial(tuned.run, feeds, out), move, settings.rounds)
        table.row(name, trials, *times, times.speedup, floor.theirs_ms, floor.speedup)
        gains.append(times.speedup)
    if len(gains) > 1:
        table.row("geometric mean", "", "", "", geometric_mean(gains))
    return True


def move_bytes(inputs: list[Tensor], outputs: list[Tensor]) -> None:
    for array in inputs:
        array.view("uint8").max()
    for array in outputs:
        array.view("uint8").fill(0)


def run_search(settings: Settings) -> bool:
    """Both searches start from plain loops and get the same time."""
    title = f"Speed over the default after {settings.seconds or KERNEL_SECONDS:g} s"
    table = Table(f"{title}, on one thread", "kernel".ljust(24), "guided", "random")
    for name, subject in user_kernels(settings):
        default = subject.default()
        models = [subject.tuned(settings, rules=False, search=s)[0] for s in ("guided", "random")]
        table.row(name, *(race(m, default, subject.feeds, settings.rounds).speedup for m in models))
    return True
