"""How far a language model's logits are from exact arithmetic on the same weights."""

from pathlib import Path

import numpy as np

from benchmarks.settings import Tensor


def softmax(x: Tensor) -> Tensor:
    powers: Tensor = np.exp(x - x.max(-1, keepdims=True))
    powers /= powers.sum(-1, keepdims=True)
    return powers


def divergence(exact: Tensor, found: Tensor) -> float:
    """The mean KL divergence between two sets of logits."""
    p, q = softmax(exact), softmax(found.astype(np.float64))
    return float((p * np.log((p + 1e-30) / (q + 1e-30))).sum(-1).mean())


def exact_logits(path: Path, ids: list[int]) -> Tensor:
    """A Llama's GGUF file, in float64."""
    import gguf

    file = gguf.GGUFReader(path)
    stored = {tensor.name.removesuffix(".weight"): tensor for tensor in file.tensors}
    keys = "block_count attention.head_count attention.layer_norm_rms_epsilon rope.freq_base"
    layers, heads, epsilon, base = (file.fields[f"llama.{key}"].contents() for key in keys.split())

    def weights(name: str) -> Tensor:
        return np.asarray(gguf.dequantize(stored[name].data, stored[name].tensor_type), np.float64)

    def norm(x: Tensor, name: str) -> Tensor:
        return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weights(name))

    x = weights("token_embd")[ids]
    count, size = len(ids), x.shape[1] // heads
    angles = np.outer(np.arange(count), base ** (-np.arange(0, size, 2) / size))
    mask = np.triu(np.full((count, count), -np.inf), 1)
    for layer in (f"blk.{index}." for index in range(layers)):
        h = norm(x, layer + "attn_norm")
        q, k, v = ((h @ weights(f"{layer}attn_{n}").T).reshape(count, -1, size) for n in "qkv")
        q, k = ((t.view(complex) * np.exp(1j * angles)[:, None]).view(float) for t in (q, k))
        q, k, v = (np.repeat(t, heads // t.shape[1], 1).swapaxes(0, 1) for t in (q, k, v))
        mixed = softmax(q @ k.swapaxes(1, 2) / size**0.5 + mask) @ v
        x = x + mixed.swapaxes(0, 1).reshape(count, -1) @ weights(layer + "attn_output").T
        h = norm(x, layer + "ffn_norm")
        gate, up = (h @ weights(layer + name).T for name in ("ffn_gate", "ffn_up"))
        x = x + (gate * (1 + np.tanh(gate / 2)) / 2 * up) @ weights(layer + "ffn_down").T
    return norm(x, "output_norm") @ weights("output" if "output" in stored else "token_embd").T
