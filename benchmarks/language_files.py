"""The files that the language benchmark reads. Each is made once, in the folder of models."""

import ctypes
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.settings import Tensor

SMALL, MEDIUM = "SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct"
LARGE = "7B-shape"  # Three layers of random weights, with few tokens so that the layers count.
LARGE_SIZES = {
    "num_hidden_layers": 3,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 2048,
}

Tensors = Iterator[tuple[str, Tensor]]


def checkpoint(name: str) -> Path:
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.safetensors", "merges.txt"]
    return Path(snapshot_download(f"HuggingFaceTB/{name}", allow_patterns=patterns))


def pretrained_tensors(folder: Path, config: dict[str, Any]) -> Tensors:
    import gguf
    from safetensors.torch import load_file

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in load_file(folder / "model.safetensors").items():
        weights = tensor.float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # GGUF's Llama rotates neighbours, and a checkpoint the halves of a head.
            weights = weights.reshape(-1, 2, size // 2, weights.shape[1]).swapaxes(1, 2)
        yield names.get_name(name, (".weight",)), weights.reshape(tensor.shape)


def random_tensors(config: dict[str, Any]) -> Tensors:
    width, inner = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {"attn_norm": [width], "attn_q": [width, width], "attn_output": [width, width]}
    layer |= {"attn_k": [keys, width], "attn_v": [keys, width], "ffn_norm": [width]}
    layer |= {"ffn_gate": [inner, width], "ffn_up": [inner, width], "ffn_down": [width, inner]}
    shapes = {"token_embd": [config["vocab_size"], width], "output_norm": [width]}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = rng.random(shape, np.float32) - 0.5
        yield f"{name}.weight", weights / 32 if len(shape) == 2 else weights + 1


def add_tokenizer(writer: Any, folder: Path, count: int) -> None:
    """Keeps the first `count` tokens."""
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = {token: id_ for token, id_ in tokenizer["model"]["vocab"].items() if id_ < count}
    control = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    merges = [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    tokens = sorted(ids, key=ids.__getitem__)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in control else 1 for token in tokens])
    writer.add_token_merges([merge for merge in merges if merge.replace(" ", "") in ids])
    writer.add_add_bos_token(False)


def write_halves(name: str, path: Path) -> None:
    import gguf

    folder = checkpoint(SMALL if name == LARGE else name)
    config = json.loads((folder / "config.json").read_bytes())
    config |= LARGE_SIZES if name == LARGE else {}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    add_tokenizer(writer, folder, config["vocab_size"])
    tensors = random_tensors(config) if name == LARGE else pretrained_tensors(folder, config)
    for key, weights in tensors:
        writer.add_tensor(key, weights.astype(np.float16 if weights.ndim == 2 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, path: Path, kind: str) -> None:
    import llama_cpp

    llama_cpp._logger.set_verbose(False)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)) != 0:
        raise RuntimeError(f"llama.cpp could not quantize {source}")


def gguf_file(models: Path, name: str, kind: str) -> Path:
    path, draft = models / f"{name}.{kind}.gguf", models / f"{name}.{kind}.draft"
    if not path.exists():
        models.mkdir(parents=True, exist_ok=True)
        if kind == "F16":
            write_halves(name, draft)
        else:
            quantize(gguf_file(models, name, "F16"), draft, kind)
        draft.rename(path)
    return path


def genai_folder(models: Path, name: str) -> Path:
    """The model in 4 bits, as ONNX Runtime GenAI's own tool writes it for a CPU."""
    path, draft = models / f"{name}.genai", models / f"{name}.genai.draft"
    if not path.exists():
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-pint4", "-ecpu"]
        command += [f"-i{checkpoint(name)}", f"-o{draft}", f"-c{draft / 'cache'}"]
        subprocess.run(command, check=True, capture_output=True)
        draft.rename(path)
    return path
