"""Small tensor programs with their numpy equivalents, and ways to run them."""

import numpy as np

import tilewright as tw
from tilewright import te


def run(schedule, *arrays, target="host", threads=2):
    """The outputs for inputs in order; the only output if there is one."""
    model = schedule if isinstance(schedule, tw.Model) else tw.build(schedule, target, threads)
    outputs = model.run(
        {info.name: array for info, array in zip(model.inputs, arrays, strict=True)}
    )
    return outputs[0] if len(outputs) == 1 else outputs


def targets():
    """The host, and the x86 levels with narrower vectors that it can run."""
    with open("/proc/cpuinfo") as file:
        flags = file.read().split()
    levels = {"avx512f": "llvm -mcpu=x86-64-v3", "avx": "llvm -mcpu=x86-64"}
    return ["host"] + [target for flag, target in levels.items() if flag in flags]


def whole_numbers(shape, dtype="float32", limit=8, seed=0):
    """Sums of their products are exact in any order."""
    low = 0 if np.dtype(dtype).kind == "u" else -limit
    return np.random.default_rng(seed).integers(low, limit, shape).astype(dtype)


def blur(height, width):
    A = te.placeholder((height + 8, width + 2), "uint16", name="A")
    r, c = te.reduce_axis(3), te.reduce_axis(3)
    B = te.compute((height, width), lambda y, x: te.sum(A[y + r, x + c], axis=(r, c)), name="B")
    C = te.compute(B.shape, lambda y, x: B[y, x] // 9, name="C")
    return A, B, C


def blurred(image):
    height, width = image.shape[0] - 8, image.shape[1] - 2
    return sum(image[r : r + height, c : c + width] for r in range(3) for c in range(3)) // 9


def matmul(rows, depth, columns, dtype="float32"):
    A = te.placeholder((rows, depth), dtype, name="A")
    B = te.placeholder((depth, columns), dtype, name="B")
    k = te.reduce_axis(depth)
    return A, B, te.compute((rows, columns), lambda i, j: te.sum(A[i, k] * B[k, j], k), name="C")
