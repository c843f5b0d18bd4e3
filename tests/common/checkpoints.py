"""Tiny language models from transformers, and GGUF files of them as llama.cpp has them."""

import json
import math
import re
import sys

import gguf
import numpy as np
import pytest

import tilewright as tw
from gguf_files import random_blocks, write_gguf

VOCABULARY = 96
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "qwen3_moe": "qwen3moe",
    "gemma3_text": "gemma3",
}


def import_transformers():
    """It would take our kernels.py for the package of that name, where that is installed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "kernels", None)
        import transformers.modeling_utils
    return transformers


def seeded(network):
    """Weights large enough that every part matters, which the usual start does not give."""
    import torch

    generator = torch.Generator().manual_seed(0)
    for name, weights in network.named_parameters():
        noise = torch.randn(weights.shape, generator=generator)
        is_gain = weights.ndim == 1 and not name.endswith("bias")
        weights.data = weights.data + 0.3 * noise if is_gain else 0.15 * noise
    return network.eval()


def tiny(model_type, **settings):
    transformers = import_transformers()
    sizes = dict(SIZES)
    if model_type == "gpt2":
        del sizes["intermediate_size"], sizes["num_key_value_heads"]
    config = transformers.AutoConfig.for_model(model_type, **(sizes | settings))
    return seeded(
        transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    )


def their_logits(network, tokens):
    import torch

    with torch.no_grad():
        return network(torch.tensor([list(tokens)])).logits[0].float().numpy()


def feed(session, tokens, wanted=None):
    wanted = range(len(tokens)) if wanted is None else wanted
    return session.run({"tokens": np.int32(tokens), "wanted": np.int32(wanted)})[0]


def our_logits(model, tokens, prompt):
    """For a prompt of that length, and then single tokens."""
    session = model.session()
    pieces = [tokens[:prompt], *([token] for token in tokens[prompt:])]
    return np.concatenate([feed(session, piece) for piece in pieces])


def logits_at_once(path, tokens, **options):
    """From a model that takes just so many tokens, which compiles several times faster."""
    model = tw.compile(path, dims={"n": len(tokens), "k": len(tokens)}, **options)
    return feed(model.session(), tokens)


def error_of(ours, theirs):
    assert ours.shape == theirs.shape
    return np.abs(ours - theirs).max() / np.abs(theirs).max()


def edit_config(folder, *removed, **settings):
    config = json.loads((folder / "config.json").read_text()) | settings
    kept = {key: value for key, value in config.items() if key not in removed}
    (folder / "config.json").write_text(json.dumps(kept))


def rotary_of(network):
    """The keys and the tensors that state the rotary embedding."""
    config = network.config
    rope = getattr(config, "rope_parameters", None)
    if rope is None:
        return {}, {}
    keys = {"rope.freq_base_swa": rope.get("sliding_attention", {}).get("rope_theta")}
    rope = rope.get("full_attention", rope)
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    turned = int(head * rope.get("partial_rotary_factor", 1))
    original = rope.get("original_max_position_embeddings")
    keys |= {"rope.freq_base": float(rope["rope_theta"]), "rope.dimension_count": turned}
    if rope["rope_type"] == "llama3":
        unscaled = rope["rope_theta"] ** -(np.arange(0, turned, 2) / turned)
        scaled = network.model.rotary_emb.inv_freq.numpy()
        return keys, {"rope_freqs.weight": np.float32(unscaled / scaled)}
    keys["rope.scaling.original_context_length"] = original
    if rope["rope_type"] == "longrope":
        stretch = config.max_position_embeddings / original
        keys["rope.scaling.attn_factor"] = math.sqrt(1 + math.log(stretch) / math.log(original))
        lengths = ("short", "long")
        return keys, {f"rope_factors_{n}.weight": np.float32(rope[f"{n}_factor"]) for n in lengths}
    if rope["rope_type"] != "default":
        keys |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
    return keys, {}


def keys_of(config):
    def setting(name):
        return getattr(config, name, None)

    return {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": setting("intermediate_size") or 4 * config.hidden_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": setting("num_key_value_heads"),
        "attention.key_length": setting("head_dim"),
        "attention.layer_norm_rms_epsilon": setting("rms_norm_eps"),
        "attention.layer_norm_epsilon": setting("layer_norm_epsilon"),
        "attention.sliding_window": setting("sliding_window"),
        "attn_logit_softcapping": setting("attn_logit_softcapping"),
        "final_logit_softcapping": setting("final_logit_softcapping"),
        "expert_count": setting("num_experts"),
        "expert_used_count": setting("num_experts_per_tok"),
        "expert_feed_forward_length": setting("moe_intermediate_size"),
    }


def tensors_of(network, architecture):
    config = network.config
    kind = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}[architecture]
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    tensors = {}
    for name, parameter in network.named_parameters():
        weights = parameter.detach().float().numpy()
        if experts := re.search(r"(\d+)\.mlp\.experts\.(gate_up|down)", name):
            roles = experts[2].split("_")
            for role, stack in zip(roles, np.split(weights, len(roles), 1), strict=True):
                tensors[f"blk.{experts[1]}.ffn_{role}_exps.weight"] = stack
            continue
        if architecture in ("llama", "smollm3") and re.search("[qk]_proj", name):
            heads = config.num_attention_heads if "q_proj" in name else config.num_key_value_heads
            weights = weights[np.arange(len(weights)).reshape(heads, 2, -1).swapaxes(1, 2).ravel()]
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            weights = weights + 1
        if architecture == "gpt2" and ".h." in name:
            weights = weights.T
        # The converter knows no dense layer in a mixture of experts.
        name = re.sub(r"model\.layers\.(\d+)\.mlp\.(gate|up|down)_proj", r"blk.\1.ffn_\2", name)
        tensors[names.get_name(name, try_suffixes=(".weight", ".bias")) or name] = weights
    return tensors


def gguf_of(network, path, convert=lambda name, weights: weights, **options):
    """`convert` gives what the file holds of each matrix, which is a view of the network's."""
    architecture = ARCHITECTURES.get(network.config.model_type, network.config.model_type)
    keys, tensors = rotary_of(network)
    for name, weights in tensors_of(network, architecture).items():
        tensors[name] = convert(name, weights) if weights.ndim > 1 else weights
    return write_gguf(path, architecture, keys_of(network.config) | keys, tensors, **options)


def with_random_blocks(network, path, types):
    """Gives the network's matrices random blocks of these types in turn, and writes its file."""
    types = iter(types)

    def convert(name, weights):
        if "gate_inp" in name:
            return weights
        stored, floats = random_blocks(next(types), weights.shape, deviation=0.06)
        weights[...] = floats
        return stored

    return gguf_of(network, path, convert)
