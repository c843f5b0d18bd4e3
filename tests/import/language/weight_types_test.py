"""GGUF's weight types mean what the gguf package says, and stay as narrow as they are."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType

import tilewright as tw
from checkpoints import (
    VOCABULARY,
    error_of,
    feed,
    logits_at_once,
    our_logits,
    their_logits,
    tiny,
    with_random_blocks,
)
from encoded_weights import weight_bytes
from gguf_files import TYPES, plain_llama, random_blocks, write_gguf

TOKENS = [5, VOCABULARY - 1, 0, 17, 60, 33, 8, 71, 9, 2]
SINGLE = {"n": 1, "k": 1}
WIDE = {"hidden_size": 256, "intermediate_size": 256, "tie_word_embeddings": True}


@pytest.mark.parametrize("name", TYPES)
def test_every_weight_of_a_type(name, tmp_path):
    """A layer that adds nothing, and an identity after it, show the normalized embeddings."""
    keys, tensors = plain_llama(width=512)
    tensors["token_embd.weight"], floats = random_blocks(name, (512, 512))
    tensors["output.weight"] = np.eye(512, dtype=np.float32)
    tensors["blk.0.attn_output.weight"] *= 0
    tensors["blk.0.ffn_down.weight"] *= 0
    logits = logits_at_once(
        write_gguf(tmp_path / "m.gguf", "llama", keys, tensors), range(0, 512, 34)
    )
    rows = floats[::34]
    expected = rows / np.sqrt(np.mean(rows**2, axis=1, keepdims=True) + 1e-5)
    assert error_of(logits, expected) < 1e-5


def test_products_of_every_type_and_a_tied_embedding(workdir):
    network = tiny("qwen3", head_dim=64, **WIDE)
    path = with_random_blocks(network, workdir / "m.gguf", reversed(TYPES))
    for count in (1, len(TOKENS)):
        model = tw.compile(path, dims={"n": count, "k": count})
        # Products may round their rows to 8 bits.
        assert error_of(our_logits(model, TOKENS, count), their_logits(network, TOKENS)) < 5e-2
        # The padding of panels depends on the CPU, and could hide a second embedding.
        model = tw.compile(path, dims={"n": count, "k": count}, target="llvm -mcpu=haswell")
        assert weight_bytes(model) < 1.04 * path.stat().st_size


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_experts_stay_narrow_and_only_the_chosen_are_read(target, workdir):
    sizes = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
    network = tiny("qwen3_moe", num_hidden_layers=1, norm_topk_prob=True, **sizes, **WIDE)
    # Nothing is rounded before the router, whose choice that could change.
    types = ["Q6_K", *["F16"] * 4, "IQ4_XS", "Q4_K", "Q5_0"]
    path = with_random_blocks(network, workdir / "m.gguf", types)
    model = tw.compile(path, target=target, dims={"n": 5, "k": 5})
    session = model.session()
    logits = [feed(session, TOKENS[:5]), feed(session, TOKENS[5:])]
    assert error_of(np.concatenate(logits), their_logits(network, TOKENS)) < 5e-2
    code = 0 if target == "host" else len(model.source("device"))
    assert weight_bytes(model) - code < 1.04 * path.stat().st_size
    gathers = [kernel for kernel in model.kernels if "exps" in " ".join(kernel.nodes)]
    assert [
        kernel for kernel in gathers if "gather" in kernel.ops and "matmul" not in kernel.ops
    ] == []


@pytest.mark.parametrize(
    ("family", "settings"), [("llama", {}), ("mixtral", {"num_local_experts": 2})]
)
def test_weights_quantizes_a_checkpoint(family, settings, workdir):
    import torch

    network = tiny(family, num_hidden_layers=1, **settings, **WIDE)
    for weights in network.parameters():
        weights.data = (weights.data * (0.4 if weights.ndim > 1 else 1)).to(torch.bfloat16)
    network.save_pretrained(workdir)
    model = tw.compile(workdir, weights="int8", dims=SINGLE)
    assert error_of(our_logits(model, TOKENS, 1), their_logits(network.float(), TOKENS)) < 5e-2
    assert weight_bytes(model) < 0.53 * (workdir / "model.safetensors").stat().st_size


def test_another_type_is_refused_by_name(tmp_path):
    keys, tensors = plain_llama(width=256)
    tensors["blk.0.attn_q.weight"] = np.zeros((256, 66), np.uint8), GGMLQuantizationType.IQ2_XXS
    with pytest.raises(tw.Unsupported, match=r'm\.gguf: tensor "blk\.0\.attn_q\.weight".*IQ2_XXS'):
        tw.import_model(write_gguf(tmp_path / "m.gguf", "llama", keys, tensors))
