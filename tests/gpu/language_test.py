"""Language models on a device: prompts by tiles, a few tokens and single ones by their variants."""

import copy
import re

import numpy as np
import pytest

import genai_folders
import tilewright as tw
from checkpoints import VOCABULARY, error_of, logits_at_once, their_logits, tiny, with_random_blocks
from encoded_weights import weight_bytes
from families import FAMILIES
from gguf_files import TYPES, plain_llama, random_blocks, write_gguf
from gpus import assert_no_spills, grind, require
from programs import tilewright
from standin import Standin
from text_models import plain_bytes, write_folder

CUDA = "cuda -arch=sm_80"
TOKENS = np.random.RandomState(0).randint(0, VOCABULARY, 24).tolist()
PIECES = [TOKENS[:18], TOKENS[18:22], TOKENS[22:23], TOKENS[23:]]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def fed_in_pieces(path):
    session = tw.LanguageModel(path, target="opencl").session()
    return np.concatenate([session.feed(piece, all_logits=True) for piece in PIECES])


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_the_logits_of_the_cpu_and_of_transformers(family, tmp_path):
    network = tiny(family, **FAMILIES[family])
    network.save_pretrained(tmp_path)
    ours = fed_in_pieces(tmp_path)
    assert error_of(ours, logits_at_once(tmp_path, TOKENS)) < 3e-3
    assert error_of(ours, their_logits(network, TOKENS)) < 1e-2


@pytest.mark.slow
def test_every_weight_type_stays_narrow_and_a_tied_embedding_is_stored_once(workdir):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
    network = tiny("qwen3", tie_word_embeddings=True, **sizes)
    path = with_random_blocks(network, workdir / "m.gguf", reversed(TYPES))
    assert error_of(fed_in_pieces(path), their_logits(network, TOKENS)) < 3e-3
    model = tw.compile(path, target="opencl")
    assert weight_bytes(model) - len(model.source("device")) < 1.04 * path.stat().st_size


def quantized_llama(kind, width=32, experts=0):
    """Writes a file of one layer, and another with the same weights as floats."""
    keys, tensors = plain_llama(width, VOCABULARY)
    keys["context_length"] = len(TOKENS)
    if experts:
        keys |= {"expert_count": experts, "expert_used_count": 2}
        for role in ("gate", "up", "down"):
            del tensors[f"blk.0.ffn_{role}.weight"]
            tensors[f"blk.0.ffn_{role}_exps.weight"] = np.empty((experts, width, width))
    narrow = dict(tensors)
    for name, weights in tensors.items():
        if weights.ndim > 1:
            narrow[name], tensors[name] = random_blocks(kind, weights.shape, width**-0.5)
    if experts:
        router = np.float32(np.random.randn(experts, width))
        narrow["blk.0.ffn_gate_inp.weight"] = tensors["blk.0.ffn_gate_inp.weight"] = router
    files = {"narrow.gguf": narrow, "floats.gguf": tensors}
    return [write_gguf(name, "llama", keys, contents) for name, contents in files.items()]


@pytest.mark.parametrize(
    ("kind", "width", "experts", "count"),
    [("Q4_1", 32, 3, 1), slow("Q5_0", 32, 0, 3), slow("Q6_K", 256, 0, 1), slow("F16", 32, 0, 17)],
)
def test_oclgrind_finds_no_race_or_bad_access(kind, width, experts, count, workdir):
    narrow, floats = quantized_llama(kind, width, experts)
    model = tw.compile(narrow, target="opencl", dims={"n": count, "k": count})
    feeds = {"tokens": np.int32(TOKENS[:count]), "wanted": np.arange(count, dtype=np.int32)}
    (logits,), complaints = grind(model, feeds)
    assert complaints == ""
    assert error_of(logits, logits_at_once(floats, TOKENS[:count])) < 2e-3


def feed_pieces(model, pieces):
    session = model.session()
    logits = []
    for piece in pieces:
        open("log", "w").close()  # It then holds the last token's calls.
        feeds = {"tokens": np.int32(piece), "wanted": np.arange(len(piece), dtype=np.int32)}
        logits += session.run(feeds)
    np.save("logits.npy", np.concatenate(logits))


def assert_waits_only_at_the_end(workdir):
    calls = re.findall(r"^(launch|download) ", (workdir / "log").read_text(), re.M)
    assert "launch" in calls
    assert "launch" not in calls[calls.index("download") :]


@pytest.mark.parametrize(("kind", "experts"), [("Q4_0", 3), slow("Q8_0", 0)])
def test_cuda_moves_only_tokens_and_logits_and_never_waits_in_mid_token(kind, experts, workdir):
    require("nvrtc")
    narrow, floats = quantized_llama(kind, experts=experts)
    device = Standin(tw.compile(narrow, target=CUDA))
    device.execute(feed_pieces, PIECES)
    assert error_of(np.load("logits.npy"), logits_at_once(floats, TOKENS)) < 2e-3
    assert_waits_only_at_the_end(workdir)
    # A report of faults has 24 bytes, and a token's keys have 64.
    assert set(device.calls("upload")) == {4}
    assert set(device.calls("download")) == {24, 4 * VOCABULARY}
    assert set(device.calls("copy")) == {64}


@pytest.mark.slow
def test_a_genai_folder_gives_the_logits_of_onnx_runtime(workdir):
    genai_folders.write_folder(workdir)
    tokens, expected = genai_folders.TOKENS, genai_folders.reference_logits(workdir)
    pieces = [tokens[:4], tokens[4:5], tokens[5:]]
    session = tw.LanguageModel(workdir, target="opencl").session()
    logits = np.concatenate([session.feed(piece, all_logits=True) for piece in pieces])
    assert error_of(logits, expected) < 1e-4

    require("nvrtc")
    Standin(tw.compile(workdir, target=CUDA)).execute(feed_pieces, pieces)
    assert error_of(np.load("logits.npy"), expected) < 1e-4
    assert_waits_only_at_the_end(workdir)


def test_text_is_that_of_the_cpu_and_sessions_branch_and_survive_bad_tokens(tmp_path):
    folder = write_folder(tmp_path / "model", plain_bytes())
    ours, cpu = (tw.LanguageModel(folder, target=target) for target in ("opencl", "host"))
    text = "".join(cpu.generate("Once", max_tokens=8))
    assert "".join(ours.generate("Once", max_tokens=8)) == text
    messages = [{"role": "user", "content": "Hello"}]
    answer = "".join(cpu.chat(messages, max_tokens=8))
    assert "".join(ours.chat(messages, max_tokens=8)) == answer
    options = ("--target", "opencl", "--max-tokens", "8", "--prompt")
    assert text.strip() in tilewright("generate", folder, *options, "Once")
    assert answer.strip() in tilewright("chat", folder, *options, "Hello")

    expected = cpu.session().feed(TOKENS, all_logits=True)
    session = ours.session()
    session.feed(TOKENS[:20])
    branch = copy.copy(session)
    session.truncate(3)
    assert error_of(session.feed(TOKENS[3:9], all_logits=True), expected[3:9]) < 3e-3
    assert error_of(branch.feed(TOKENS[20:], all_logits=True), expected[20:]) < 3e-3

    raw = ours.model.session()
    for tokens, wanted, message in [([-1], [0], "token is out of range"), ([1], [1], '"wanted"')]:
        with pytest.raises(tw.InvalidInput, match=message):
            raw.run({"tokens": np.int32(tokens), "wanted": np.int32(wanted)})
    (logits,) = raw.run({"tokens": np.int32(TOKENS[:1]), "wanted": np.int32([0])})
    assert error_of(logits, expected[:1]) < 3e-3


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "arch"), [("Q4_K", 90), ("Q6_K", 80), ("Q8_0", 90), ("F16", 80)])
def test_no_register_is_spilled(kind, arch, workdir):
    require("nvrtc")
    keys, tensors = plain_llama(2048)
    keys["attention.head_count"] = 16
    for name, weights in tensors.items():
        if weights.ndim > 1:
            tensors[name], _ = random_blocks(kind, weights.shape)
    path = write_gguf("m.gguf", "llama", keys, tensors)
    model = tw.compile(path, target=f"cuda -arch=sm_{arch}")
    assert_no_spills(model, ("tw_sin", "tw_cos"))  # CUDA's own keep an array for huge angles.
