"""Language models beside llama.cpp and ONNX Runtime GenAI: speed, error, and the first token."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tilewright as tw
from benchmarks import chart
from benchmarks.language_error import divergence, exact_logits
from benchmarks.language_files import LARGE, MEDIUM, SMALL, genai_folder, gguf_file
from benchmarks.measure import isolated
from benchmarks.report import Table
from benchmarks.settings import Settings
from tilewright._core import measure_peak


class Work(NamedTuple):
    depth: int  # The tokens that the cache holds already.
    step: int  # The tokens in a call.
    calls: int


WORK = {"decode": Work(16, 1, 32), "prompt": Work(0, 512, 1), "deep decode": Work(2048, 1, 16)}
LARGE_WORK = {"decode": WORK["decode"], "prompt": Work(0, 64, 1)}
HEADLINE = [(SMALL, "Q4_0", 1), (SMALL, "Q4_0", 2), (SMALL, "Q8_0", 2), (SMALL, "F16", 2)]
OTHERS = [(SMALL, "Q4_K_M", 2), (LARGE, "Q4_0", 2)]
ROUNDS, CONTEXT, SCORED = 5, 2304, 160

# Forgets the tokens from a position on, appends others, and computes the last one's logits.
Side = Callable[[int, list[int]], None]


def prose(model: tw.LanguageModel) -> list[int]:
    return model.tokenize(" ".join((Path(__file__).parents[1] / "LICENSE").read_text().split() * 2))


def ours(model: tw.LanguageModel) -> Side:
    session = model.session()

    def feed(at: int, ids: list[int]) -> None:
        session.truncate(at)
        session.feed(ids)

    return feed


def llama(path: Path, threads: int, flash: bool) -> Side:
    from llama_cpp import Llama

    options = {"n_ctx": CONTEXT, "n_batch": 512, "n_ubatch": 128, "flash_attn": flash}
    model = Llama(str(path), n_threads=threads, n_threads_batch=threads, verbose=False, **options)

    def feed(at: int, ids: list[int]) -> None:
        model.n_tokens = at
        model.eval(ids)

    return feed


def genai(folder: Path, threads: int) -> Side:
    import onnxruntime_genai as og

    og.disable_telemetry_events()
    config = og.Config(str(folder))
    options = f'{{"session_options": {{"intra_op_num_threads": {threads}}}}}'
    config.overlay(f'{{"model": {{"decoder": {options}}}}}')
    model = og.Model(config)
    parameters = og.GeneratorParams(model)
    parameters.set_search_options(max_length=CONTEXT)
    generator = og.Generator(model, parameters)

    def feed(at: int, ids: list[int]) -> None:
        if at < generator.token_count():
            generator.rewind_to(at)
        generator.append_tokens(np.asarray(ids, np.int32))

    return feed


def tokens_a_second(sides: list[Side], ids: list[int], work: Work) -> list[float]:
    """Each side's speed in its quickest call. The sides take turns."""
    for side in sides:
        side(0, ids[: work.depth or 1])
    least = [np.inf] * len(sides)
    for turn in range(ROUNDS):
        for index, side in list(enumerate(sides))[:: 1 if turn % 2 else -1]:
            time.sleep(0.05)  # Lets the other side's threads go to sleep.
            for at in range(work.depth, work.depth + work.step * work.calls, work.step):
                start = time.perf_counter()
                side(at, ids[at : at + work.step])
                least[index] = min(least[index], time.perf_counter() - start)
    return [work.step / seconds for seconds in least]


def race(
    path: Path, threads: int, works: dict[str, Work], folder: Path | None
) -> dict[str, list[float]]:
    model = tw.LanguageModel(path, threads=threads)
    sides = [ours(model), llama(path, threads, False), llama(path, threads, True)]
    sides += [genai(folder, threads)] if folder else []
    return {name: tokens_a_second(sides, prose(model), work) for name, work in works.items()}


def report_speed(models: Path) -> dict[str, list[float]]:
    """The headline rows' speedups, for each kind of work."""
    columns = ("threads", "work, a second", "ours", "llama.cpp", "speedup", "GenAI int4")
    table = Table("Language models, in tokens", "model", *columns, "of bandwidth", "llama.cpp's")
    headline: dict[str, list[float]] = {name: [] for name in WORK}
    for name, kind, threads in HEADLINE + OTHERS:
        path = gguf_file(models, name, kind)
        folder = genai_folder(models, name) if (name, kind) == (SMALL, "Q4_0") else None
        found = isolated(race, path, threads, LARGE_WORK if name == LARGE else WORK, folder)
        share = path.stat().st_size / 1e9 / measure_peak(threads)[1]
        for work, (own, plain, flash, *others) in found.items():
            peer = max(plain, flash)
            cells = [round(own), round(peer), own / peer, "".join(f"{x:.0f}" for x in others)]
            cells += [f"{speed * share:.0%}" for speed in (own, peer) if work == "decode"]
            table.row(f"{name.removesuffix('-Instruct')} {kind}", threads, work, *cells)
            if (name, kind, threads) in HEADLINE:
                headline[work].append(own / peer)
    for work, speedups in headline.items():
        table.row("the first four", "", work, "", "", statistics.geometric_mean(speedups))
    return headline


def errors(path: Path) -> tuple[float, float, float]:
    from llama_cpp import Llama

    model = tw.LanguageModel(path)
    ids, session = prose(model)[:SCORED], model.session()
    exact, at_once = exact_logits(path, ids), session.feed(ids, all_logits=True)
    session.truncate(0)
    singly = np.stack([session.feed([token]) for token in ids])
    peer = Llama(str(path), n_ctx=SCORED + 1, logits_all=True, verbose=False)
    peer.eval(ids)
    theirs = peer.scores[:SCORED]
    return divergence(exact, at_once), divergence(exact, singly), divergence(exact, theirs)


def report_error(models: Path) -> bool:
    table = Table("KL divergence from exact", "weights", "a prompt", "singly", "llama.cpp")
    agreed = True
    for kind in ("Q4_0", "Q4_K_M", "Q8_0", "F16"):
        found = isolated(errors, gguf_file(models, SMALL, kind))
        agreed &= max(found[:2]) <= max(1.25 * found[2], 1e-4)
        table.row(kind, *(f"{error:.1e}" for error in found))
    return agreed


def first_token(path: Path, scratch: Path) -> float:
    os.environ["XDG_CACHE_HOME"] = str(scratch)
    start = time.perf_counter()
    model = tw.LanguageModel(path)
    next(model.generate("The capital of France is"))
    seconds = time.perf_counter() - start
    model.save(scratch / "model.so")
    return seconds


def report_start(models: Path, scratch: Path) -> None:
    path = gguf_file(models, MEDIUM, "Q4_0")
    seconds = [isolated(first_token, path, scratch) for _ in range(2)]
    table = Table("The first token", "model", "s, compiling", "s, cached", "library over file")
    table.row(path.stem, *seconds, (scratch / "model.so").stat().st_size / path.stat().st_size)


def run(settings: Settings) -> bool:
    models = settings.models.absolute()
    with tempfile.TemporaryDirectory() as scratch:
        report_start(models, Path(scratch))
    speedups = report_speed(models)
    agreed = report_error(models)
    if agreed:
        bars = {f"llama.cpp, {work}": ratios for work, ratios in speedups.items()}
        chart.record("language", bars, settings)
    return agreed
