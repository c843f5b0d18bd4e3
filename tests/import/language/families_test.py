"""Each family gives the logits of transformers, from a checkpoint folder and from GGUF."""

import numpy as np
import pytest

import tilewright as tw
from checkpoints import (
    VOCABULARY,
    edit_config,
    error_of,
    feed,
    gguf_of,
    import_transformers,
    logits_at_once,
    our_logits,
    seeded,
    their_logits,
    tiny,
)
from families import FAMILIES, LONGROPE
from gguf_files import plain_llama, write_gguf

TOKENS = np.random.RandomState(0).randint(0, VOCABULARY, 14).tolist()


def assert_agrees(folder, network):
    assert error_of(logits_at_once(folder, TOKENS), their_logits(network, TOKENS)) < 1e-2


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_in_both_formats(family, tmp_path):
    network = tiny(family, **FAMILIES[family])
    network.save_pretrained(tmp_path, max_shard_size="100KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_agrees(tmp_path, network)

    # Open sizes are slow to compile, so most families take their prompt a token at a time.
    is_open = family in ("llama", "qwen3_moe", "phi3")
    dims = {} if is_open else {"n": 1, "k": 1}
    model = tw.compile(gguf_of(network, tmp_path / "m.gguf"), dims=dims)
    # Within its original context, Phi-3 has other frequencies.
    for tokens in (TOKENS, TOKENS[:8]):
        ours = our_logits(model, tokens, len(tokens) - 3 if is_open else 1)
        assert error_of(ours, their_logits(network, tokens)) < 1e-2


def test_a_text_that_passes_the_original_context_takes_the_long_frequencies_throughout(tmp_path):
    sizes = {"original_max_position_embeddings": 300, "max_position_embeddings": 1200}
    network = tiny("phi3", rope_parameters=dict(LONGROPE), num_hidden_layers=1, **sizes)
    network.save_pretrained(tmp_path)
    tokens = np.random.RandomState(0).randint(0, VOCABULARY, 600).tolist()
    session = tw.LanguageModel(tmp_path).session()
    for start, end in [(0, 600), (299, 300), (300, 301), (301, 303), (5, 400), (5, 9)]:
        session.truncate(start)
        ours = session.feed(tokens[start:end], all_logits=True)
        assert error_of(ours, their_logits(network, tokens[:end])[start:]) < 1e-2


def test_rotation_stays_accurate_at_large_angles(tmp_path):
    """Scores depend only on distances, so a window gives the same logits anywhere."""
    keys, tensors = plain_llama()
    # Position 255 then turns as far as position 2,550,000 usually does.
    keys |= {"context_length": 256, "attention.sliding_window": 8, "rope.scaling.factor": 1e-4}
    tensors["blk.0.attn_q.weight"] *= 2
    model = tw.compile(
        write_gguf(tmp_path / "m.gguf", "llama", keys, tensors), dims={"n": 8, "k": 8}
    )
    session = model.session()
    logits = [feed(session, range(8)) for _ in range(32)]
    assert error_of(logits[-1], logits[1]) < 2e-3


def test_gemma_3_with_images_and_the_settings_of_transformers_4(tmp_path):
    transformers = import_transformers()
    text = tiny(
        "gemma3_text", **FAMILIES["gemma3_text"] | {"num_hidden_layers": 2}
    ).config.to_dict()
    text |= {"layer_types": ["sliding_attention", "full_attention"], "query_pre_attn_scalar": 9}
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 32}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4
    )
    network = seeded(transformers.Gemma3ForConditionalGeneration(config))
    network.save_pretrained(tmp_path)
    del text["rope_parameters"], text["layer_types"]
    text |= {"rope_theta": 1000, "rope_local_base_freq": 50, "sliding_window_pattern": 2}
    edit_config(tmp_path, text_config=text | {"rope_scaling": {"type": "linear", "factor": 4}})
    assert_agrees(tmp_path, network)


def test_stacked_experts_in_bfloat16_whose_shares_are_not_rescaled(tmp_path):
    import torch

    settings = {"norm_topk_prob": False, "use_sliding_window": True, "sliding_window": 3}
    network = tiny("qwen3_moe", **FAMILIES["qwen3_moe"] | settings)
    for weights in network.parameters():
        weights.data = weights.data.to(torch.bfloat16)
    network.save_pretrained(tmp_path, save_original_format=False)
    assert b"experts.gate_up_proj" in (tmp_path / "model.safetensors").read_bytes()
    assert_agrees(tmp_path, network.float())
