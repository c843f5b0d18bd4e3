"""Weights as files store them, with the floats that they stand for."""

import struct
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
from onnx import TensorProto
from onnx.helper import make_node

from onnx_models import floats, make_model

KINDS = ["float16", "bfloat16", "int8", "uint8", "per_tensor", "int8_blocks", "int4", "uint4"]
BLOCK = 32


class Stored(NamedTuple):
    nodes: list
    constants: dict
    floats: np.ndarray

    @property
    def bytes(self):
        narrow = (ml_dtypes.int4, ml_dtypes.uint4)
        return sum(a.size / 2 if a.dtype in narrow else a.nbytes for a in self.constants.values())


def stored(kind, name, shape, channels=-1, depth=0):
    """Nodes that make `name`. Scales run along the axis `channels`, and blocks along `depth`."""
    if kind == "float32":
        weights = floats(*shape)
        return Stored([], {name: weights}, weights)
    if kind in ("float16", "bfloat16"):
        halves = floats(*shape).astype(getattr(ml_dtypes, kind, np.float16))
        cast = make_node("Cast", [f"{name}_q"], [name], to=TensorProto.FLOAT)
        return Stored([cast], {f"{name}_q": halves}, halves.astype(np.float32))

    element = kind.partition("_")[0].replace("per", "int8")
    dtype = np.dtype(getattr(ml_dtypes, element, element))
    limits = ml_dtypes.iinfo(dtype)
    sizes = [1] * len(shape)
    attributes = {}
    if "4" in kind or "blocks" in kind:
        axis = channels if "across" in kind else depth
        sizes = list(shape)
        sizes[axis] = -(-shape[axis] // BLOCK)
        attributes = {"axis": axis, "block_size": BLOCK}
    elif kind != "per_tensor":
        sizes[channels] = shape[channels]
        attributes = {"axis": channels}

    def spread(values):
        if "block_size" not in attributes:
            return values
        return np.repeat(values, BLOCK, axis).take(range(shape[axis]), axis)

    def as_in_file(values):
        return values if "block_size" in attributes else values.squeeze()

    levels = np.random.randint(limits.min, limits.max + 1, shape)
    scales = ((np.random.random(sizes) + 0.5) / limits.max).astype(np.float32)
    zeros = np.random.randint(0, limits.max, sizes) * (limits.min == 0)
    constants = {f"{name}_q": levels.astype(dtype), f"{name}_scale": as_in_file(scales)}
    if limits.min == 0:
        constants[f"{name}_zero"] = as_in_file(zeros).astype(dtype)
    node = make_node("DequantizeLinear", list(constants), [name], **attributes)
    return Stored([node], constants, (levels - spread(zeros)).astype(np.float32) * spread(scales))


def model_of(weights, nodes, feeds, constants=None, open_rows=False):
    """The model that has the list of `weights` as they are stored."""
    constants = dict(constants or {})
    for each in weights:
        constants |= each.constants
    all_nodes = [node for each in weights for node in each.nodes] + nodes
    model = make_model(all_nodes, feeds, nodes[-1].output, constants)
    if open_rows:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return model


def weight_bytes(model):
    """The size of the last segment, which holds the weights. Writes to the current folder."""
    model.save("weights.so")
    library = Path("weights.so").read_bytes()
    (table,) = struct.unpack_from("<Q", library, 32)
    size, count = struct.unpack_from("<HH", library, 54)
    headers = [struct.unpack_from("<II4Q", library, table + i * size) for i in range(count)]
    return [header[-1] for header in headers if header[0] == 1][-1]
