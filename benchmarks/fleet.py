"""What one library for several CPUs costs in size and speed, and what the compile cache saves."""

import os
import platform
import statistics
import tempfile
from functools import partial
from pathlib import Path

import tilewright as tw
from benchmarks.measure import compare, elapsed_ms, isolated
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Settings, read_feeds

NETWORKS = ("minilm", "resnet50", "mobilenet_v2")
V2, V3, V4 = (f"llvm -mcpu=x86-64-v{level}" for level in (2, 3, 4))

# No CPU has both AVX-512 and TBM. This packs the weights as V4 does, and leaves the run to V3.
UNRUNNABLE = f"{V4} -mattr=+tbm"

REPEATS = 5


def race(path: Path, listed: list[str], alone: str, settings: Settings, table: Table) -> bool:
    feeds = read_feeds(path)
    agrees = True
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, name) for name in ("listed.so", "alone.so")]
        for file, target in zip(files, (listed, alone), strict=True):
            tw.compile(path, target=target).save(file)
        size, own_size = (file.stat().st_size for file in files)
        for threads in settings.threads:
            models = [tw.load(file, threads) for file in files]
            ours, theirs = (partial(model.run, feeds) for model in models)
            agrees &= relative_error(ours(), theirs()) < TOLERANCE
            result = compare(ours, theirs, settings.rounds)
            taken = models[0].target.partition("-mcpu=")[2]
            sizes = (size / 1e6, size / own_size)
            table.row(path.stem, threads, taken, *sizes, result.ours_ms, result.speedup)
    return agrees


def run_lists(settings: Settings) -> bool:
    if platform.machine() != "x86_64":
        print("\nThe lists of targets are x86's, so they are skipped.")
        return True
    paths = settings.model_files(*(settings.networks or NETWORKS))
    columns = ("network", "threads", "code taken", "MB", "size ratio", "ms", "speed ratio")
    table = Table("A library for x86-64-v2, v3 and v4, beside the host's own", *columns)
    results = [race(path, [V2, V3, V4], "host", settings, table) for path in paths]
    if "avx2" in Path("/proc/cpuinfo").read_text().split():
        table = Table("x86-64-v3 on the weights of v4, beside its own library", *columns)
        results += [race(path, [V3, UNRUNNABLE], V3, settings, table) for path in paths]
    if not all(results):
        print("\nThe outputs DIFFER.")
    return all(results)


def first_result_ms(path: Path, threads: int, cache: str | None) -> float:
    """From the call of `compile` to the end of the first run."""
    if cache:
        os.environ["XDG_CACHE_HOME"] = cache
    feeds = read_feeds(path)
    return elapsed_ms(lambda: tw.compile(path, threads=threads, cache=bool(cache)).run(feeds))


def run_cache(settings: Settings) -> bool:
    columns = ("network", "no cache ms", "filling it ms", "cached ms", "cached / none")
    table = Table(f"The first result, median of {REPEATS} processes", *columns)
    for path in settings.model_files(*(settings.networks or ["resnet50"])):
        threads = max(settings.threads)
        rounds = []
        for _ in range(REPEATS):
            with tempfile.TemporaryDirectory() as cache:
                folders = (None, cache, cache)
                rounds.append([isolated(first_result_ms, path, threads, one) for one in folders])
        without, filling, cached = map(statistics.median, zip(*rounds, strict=True))
        table.row(path.stem, without, filling, cached, cached / without)
    return True
