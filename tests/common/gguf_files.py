"""GGUF files, written with the gguf package."""

import math

import gguf
import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

TYPES = ["F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"]
TYPES += ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "IQ4_NL", "IQ4_XS", "MXFP4", "Q6_K"]


def write_gguf(path, architecture, keys, tensors, **options):
    """A tensor is an array of floats, or a pair of its bytes and their type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, np.ascontiguousarray(data), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _scale_offsets(name, size):
    """Where a block has its float16 numbers."""
    at_end = {"Q2_K": [size - 4, size - 2], "Q3_K": [size - 2], "Q6_K": [size - 2]}
    return at_end.get(name, [0, 2] if name in ("Q4_1", "Q5_1", "Q4_K", "Q5_K") else [0])


def random_blocks(name, shape, deviation=1.0):
    """Random bytes of a weight type, with scales for about that deviation, and their floats."""
    kind = GGMLQuantizationType[name]
    values, size = GGML_QUANT_SIZES[kind]
    if values == 1:
        data = gguf.quants.quantize(np.float32(np.random.randn(*shape) * deviation), kind)
        return (data, kind), gguf.quants.dequantize(data, kind)
    blocks = np.random.randint(0, 256, (math.prod(shape) // values, size), np.uint8)
    scales = np.random.uniform(0.5, 1.5, (2, len(blocks), 1))
    scales *= np.random.choice([-1, 1], scales.shape)

    def scaled(factor):
        if name == "MXFP4":
            blocks[:, :1] = 127 + np.round(np.log2(abs(scales[0]) * factor))
        else:
            for offset, scale in zip(_scale_offsets(name, size), scales, strict=False):
                blocks[:, offset : offset + 2] = np.float16(scale * factor).view(np.uint8)
        return gguf.quants.dequantize(blocks.reshape(*shape[:-1], -1), kind)

    floats = scaled(deviation / scaled(1).std())
    return (blocks.reshape(*shape[:-1], -1), kind), floats


def plain_llama(width=32, vocabulary=40):
    """The keys and the tensors of one layer, made without transformers."""
    keys = {
        "block_count": 1,
        "context_length": 16,
        "embedding_length": width,
        "feed_forward_length": width,
        "attention.head_count": 2,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    tensors = {"token_embd.weight": np.random.randn(vocabulary, width).astype(np.float32)}
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[f"{name}.weight"] = np.ones(width, np.float32)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}.weight"] = np.float32(np.random.randn(width, width) / width**0.5)
    return keys, tensors
