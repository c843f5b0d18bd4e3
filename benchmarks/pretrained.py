"""Pretrained models, and the files of both of PyTorch's exporters, beside ONNX Runtime."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np

import tilewright as tw
from benchmarks import networks
from benchmarks.measure import Round, compare, isolated
from benchmarks.peers import Runner, load_onnxruntime
from benchmarks.report import Table
from benchmarks.settings import Feeds, Settings, read_feeds

NETWORKS = (
    "all_minilm_l6_v2",
    "whisper_tiny_encoder",
    "whisper_tiny_encoder_dynamo",
    "resnet18_symbolic_dynamo",
    "minilm_symbolic_dynamo",
)
DECODERS = ("distilgpt2_cached", "distilgpt2_cached_dynamo")
TOKENS = 20


def generate(run: Runner, prompt: Feeds) -> list[int]:
    """The most likely token, again and again. Each step feeds the cache of the one before."""
    feeds = prompt
    tokens = []
    for _ in range(TOKENS):
        logits, *cache = run(feeds)
        tokens.append(int(logits[0, -1].argmax()))
        seen = cache[0].shape[2]
        feeds = {
            "input_ids": np.array([tokens[-1:]]),
            "attention_mask": np.ones((1, seen + 1), np.int64),
            "position_ids": np.array([[seen]]),
            **{f"past_{i}": tensor for i, tensor in enumerate(cache)},
        }
    return tokens


def duel(model: Path, library: Path, threads: int, rounds: int) -> tuple[bool, Round | None]:
    prompt = read_feeds(model)
    ours = tw.load(library, threads=threads).run
    theirs = load_onnxruntime(model, threads, library.parent)
    agreed = generate(ours, prompt) == generate(theirs, prompt)
    if rounds == 0 or not agreed:
        return agreed, None
    return True, compare(lambda: generate(ours, prompt), lambda: generate(theirs, prompt), rounds)


def run_decoders(settings: Settings) -> bool:
    models = settings.model_files(*DECODERS)
    columns = ("threads", "same tokens", "ms", "onnxruntime ms", "speedup")
    table = Table(f"{TOKENS} greedy tokens with a key-value cache", "network", *columns)
    results = []
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            library = Path(scratch, "model.so")
            tw.compile(model).save(library)
            for threads in settings.threads:
                agreed, times = isolated(duel, model, library, threads, settings.rounds)
                cells = (*times, times.speedup) if times else ()
                table.row(model.stem, threads, "yes" if agreed else "no", *cells)
                results.append(agreed)
    return all(results)


def run(settings: Settings) -> bool:
    settings = dataclasses.replace(settings, peers=["onnxruntime"])
    title = "Pretrained models, and the newer exporter"
    agreed = networks.compare_all(title, NETWORKS, settings).agreed
    return run_decoders(settings) and agreed
