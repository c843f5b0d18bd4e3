"""Products with weights in blocks, which may round their rows, and their exact results."""

import numpy as np
from onnx.helper import make_node, make_opsetid

from quantized_models import assemble

# The bits, the block, the depth, the columns, and whether each block has a zero point.
BLOCK_PRODUCTS = {
    "4 bits": (4, 32, 96, 568, False),
    "4 bits and zeros": (4, 16, 80, 21, True),
    "2 bits": (2, 128, 256, 1610, True),
    "8 bits": (8, 32, 64, 70, False),
    "one block": (8, 32, 32, 200, False),
}


def pack(levels, bits):
    padded = np.pad(levels, [(0, 0), (0, -levels.shape[1] % (8 // bits))])
    places = padded.reshape(len(levels), -1, 8 // bits) << np.arange(0, 8, bits)
    return places.sum(-1).astype(np.uint8)


def block_product(name):
    """A model with open rows, and its weights. One column is all at the highest level."""
    bits, block, depth, columns, has_zeros = BLOCK_PRODUCTS[name]
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 1 << bits, (columns, depth))
    levels[0] = (1 << bits) - 1
    scales = rng.standard_normal((columns, depth // block), np.float32)
    zeros = rng.integers(0, 1 << bits, scales.shape) if has_zeros else 1 << bits - 1
    constants = {"w": pack(levels, bits).reshape(*scales.shape, -1), "scales": scales}
    if has_zeros:
        constants["zeros"] = pack(zeros, bits)
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": 4}
    nodes = [
        make_node("Neg", ["x"], ["a"]),
        make_node("MatMulNBits", ["a", *constants], ["p"], domain="com.microsoft", **sizes),
        make_node("Neg", ["p"], ["y"]),
    ]
    model = assemble(nodes, {"x": np.zeros((1, depth), np.float32)}, ["y"], constants, True)
    model.opset_import.append(make_opsetid("com.microsoft", 1))
    zeros = np.broadcast_to(zeros, scales.shape).repeat(block, 1)
    return model, ((levels - zeros) * scales.repeat(block, 1)).T


def exact_rows(count, depth):
    """Each block has one magnitude, and so loses nothing. The first row gives the largest sums."""
    rng = np.random.default_rng(count)
    signs = rng.integers(-1, 2, (count, depth))
    signs[0] = 1
    magnitudes = rng.uniform(0.1, 9, (count, -(-depth // 32))).repeat(32, 1)[:, :depth]
    return np.float32(signs * magnitudes)
