"""Tiny tokenizers from the tokenizers package, and one-layer Llamas to carry them."""

import json
import random

import gguf
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

CONTROLS = ["<s>", "</s>", "<unk>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
FRAGMENTS = [
    *("the", "The", "THE", "then", "model", "aaa", "a", "I'm", "we'LL", "'s", "camelCase", "x/y"),
    *(" ", " ", " ", "  ", "   ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u180e", "\u3000", "\x85"),
    *("1", "12", "2024", "3.14159", "\u0663", "\u00bd", ".", ",", "!?", "--", "<", "|>", "\0"),
    *("\u00e9", "e\u0301", "a\u0323\u0307\u0316", "\u212b", "\ufb01", "\u1112\u1161\u11ab"),
    *("模型", "мир", "😀", "\u2581", "\u0120", "<think>", "<s", "<0x41>", *CONTROLS),
]


def random_texts(count, seed):
    dice = random.Random(seed)

    def fragment():
        return chr(dice.randrange(0x500)) if dice.random() < 0.1 else dice.choice(FRAGMENTS)

    return ["".join(fragment() for _ in range(dice.randrange(30))) for _ in range(count)]


def trained(normalizer, pre_tokenizer, decoder, size=600, **settings):
    """It is byte-level unless it has an unknown token."""
    tokenizer = Tokenizer(models.BPE(**settings))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder = decoder
    alphabet = [] if "unk_token" in settings else pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=CONTROLS,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    text = "".join(random.Random(0).choices(FRAGMENTS[: FRAGMENTS.index("<0x41>")], k=3000))
    tokenizer.train_from_iterator([text[at : at + 50] for at in range(0, len(text), 50)], trainer)
    if not settings.get("byte_fallback"):
        return tokenizer
    file = json.loads(tokenizer.to_str())
    ids = file["model"]["vocab"]
    for byte in range(256):
        ids.setdefault(f"<0x{byte:02X}>", len(ids))
    return Tokenizer.from_str(json.dumps(file))


def plain_bytes():
    """A token for each byte, and no merges."""
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return trained(None, splitter, decoders.ByteLevel(), size=0)


def weights_of(vocabulary, follows=None):
    """By their names in GGUF. With `follows`, a token's logits are just its row of that matrix."""
    width = 32 if follows is None else 32 * -(-vocabulary // 32)
    dice = np.random.default_rng(0)
    roles = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    weights = {f"blk.0.{role}": dice.normal(size=(width, width)) / width**0.5 for role in roles}
    weights |= {r: np.ones(width) for r in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")}
    weights |= {r: dice.normal(size=(vocabulary, width)) for r in ("token_embd", "output")}
    if follows is not None:
        weights["blk.0.attn_output"] *= 0
        weights["blk.0.ffn_down"] *= 0
        weights["token_embd"] = np.eye(vocabulary, width) * width**0.5
        weights["output"] = np.pad(follows.T, ((0, 0), (0, width - vocabulary))) / width**0.5
    return {role: np.ascontiguousarray(array, np.float32) for role, array in weights.items()}


CHECKPOINT_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "blk.0.attn_norm": "model.layers.0.input_layernorm",
    "blk.0.ffn_norm": "model.layers.0.post_attention_layernorm",
    "blk.0.attn_output": "model.layers.0.self_attn.o_proj",
    **{f"blk.0.attn_{part}": f"model.layers.0.self_attn.{part}_proj" for part in "qkv"},
    **{f"blk.0.ffn_{part}": f"model.layers.0.mlp.{part}_proj" for part in ("gate", "up", "down")},
}


def write_folder(folder, tokenizer, follows=None, context=600, **files):
    """Each of `files` is what a further JSON file of that name holds."""
    folder.mkdir(exist_ok=True)
    vocabulary = tokenizer.get_vocab_size() if follows is None else len(follows)
    weights = weights_of(vocabulary, follows)
    tensors = {f"{CHECKPOINT_NAMES[role]}.weight": array for role, array in weights.items()}
    save_file(tensors, folder / "model.safetensors")
    width = len(weights["output_norm"])
    config = {
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": context,
    }
    usual = {"config": config, "tokenizer_config": {"eos_token": "</s>", "chat_template": CHATML}}
    for name, contents in (usual | files).items():
        (folder / f"{name}.json").write_text(json.dumps(contents))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def tokenizer_keys(tokenizer, pre=None):
    """As llama.cpp's converter writes them. Without `pre` they are SentencePiece's."""
    file = json.loads(tokenizer.to_str())
    tokens = [tokenizer.id_to_token(token) for token in range(tokenizer.get_vocab_size())]
    kinds = {} if pre else {f"<0x{byte:02X}>": 6 for byte in range(256)}
    kinds |= {added["content"]: 3 if added["special"] else 4 for added in file["added_tokens"]}
    keys = {"tokens": tokens, "token_type": [kinds.get(token, 1) for token in tokens]}
    keys |= {"bos_token_id": 0, "eos_token_id": 1, "unknown_token_id": 2}
    if pre:
        merges = [" ".join(merge) for merge in file["model"]["merges"]]
        keys |= {"model": "gpt2", "pre": pre, "merges": merges}
    else:
        keys |= {"model": "llama", "scores": [-float(token) for token in range(len(tokens))]}
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def write_text_gguf(path, keys, has_weights=True):
    writer = gguf.GGUFWriter(path, "llama")
    sizes = {"block_count": 1, "context_length": 600, "attention.head_count": 2}
    sizes |= {"embedding_length": 32, "feed_forward_length": 32}
    sizes |= {"attention.layer_norm_rms_epsilon": 1e-5}
    for key, value in ({f"llama.{key}": size for key, size in sizes.items()} | keys).items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for role, array in weights_of(len(keys["tokenizer.ggml.tokens"])).items():
        if has_weights:
            writer.add_tensor(f"{role}.weight", array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
