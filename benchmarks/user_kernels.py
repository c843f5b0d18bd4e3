"""Ten kernels as users write them, under the default schedule, each beside a peer on one thread."""

import os
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from benchmarks.measure import Round, compare, isolated
from benchmarks.report import Table, relative_error
from benchmarks.settings import Settings, Tensor
from tilewright import te

HEIGHT, WIDTH = 1080, 1920
TAPS = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)


class Peer(NamedTuple):
    name: str
    # Building a peer can take seconds, which those who only tune the kernel are spared.
    prepare: Callable[[list[Tensor]], Callable[[], Tensor]]


class Kernel(NamedTuple):
    inputs: list[te.Tensor]
    result: te.Tensor
    arrays: list[Tensor]
    peer: Peer


def noise(*shape: int) -> Tensor:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def in_numpy(function: Callable[..., Tensor]) -> Peer:
    return Peer("NumPy", lambda arrays: partial(function, *arrays))


def in_onnx_runtime(operator: str, fed: int = 2, **attributes: Any) -> Peer:
    """The operands after the first `fed` are the model's constants."""

    def prepare(arrays: list[Tensor]) -> Callable[[], Tensor]:
        import onnxruntime
        from onnx import helper, numpy_helper

        named = {f"x{index}": array for index, array in enumerate(arrays)}
        feeds = dict(list(named.items())[:fed])
        graph = helper.make_graph(
            [helper.make_node(operator, list(named), ["y"], **attributes)],
            operator,
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
                for n, a in feeds.items()
            ],
            [helper.make_empty_tensor_value_info("y")],
            [numpy_helper.from_array(a, n) for n, a in named.items() if n not in feeds],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return lambda: np.asarray(session.run(None, feeds)[0])

    return Peer("ONNX Runtime", prepare)


def gaussian_in_halide(arrays: list[Tensor]) -> Callable[[], Tensor]:
    os.environ["HL_NUM_THREADS"] = "1"
    import halide as hl

    out = np.empty_like(arrays[0])
    source, result = hl.Buffer(arrays[0]), hl.Buffer(out)
    down, across = hl.Func(), hl.Func()
    c, x, y = hl.Var(), hl.Var(), hl.Var()
    taps = [(index - 2, hl.f32(tap)) for index, tap in enumerate(TAPS)]
    down[c, x, y] = sum(t * source[c, x, hl.clamp(y + i, 0, HEIGHT - 1)] for i, t in taps)
    across[c, x, y] = sum(t * down[c, hl.clamp(hl.likely(x + i), 0, WIDTH - 1), y] for i, t in taps)
    across.bound(c, 0, 3).unroll(c).vectorize(x, 8)
    across.output_buffer().dim(1).set_stride(3)
    down.compute_at(across, y).unroll(c).vectorize(x, 8)

    def run() -> Tensor:
        across.realize(result)
        return out

    return run


def gaussian(any_size: bool) -> Kernel:
    """Five taps each way over interleaved RGB, with the border repeated."""
    height, width = (te.var("h"), te.var("w")) if any_size else (HEIGHT, WIDTH)
    X = te.placeholder((height, width, 3), name="x")
    V = te.compute(
        X.shape,
        lambda y, x, c: sum(
            t * X[te.clamp(y + i - 2, 0, height - 1), x, c] for i, t in enumerate(TAPS)
        ),
    )
    H = te.compute(
        X.shape,
        lambda y, x, c: sum(
            t * V[y, te.clamp(x + i - 2, 0, width - 1), c] for i, t in enumerate(TAPS)
        ),
    )
    return Kernel([X], H, [noise(HEIGHT, WIDTH, 3)], Peer("Halide", gaussian_in_halide))


def argmax_of_rows() -> Kernel:
    X, k = te.placeholder((256, 8000), name="x"), te.reduce_axis(8000)
    Y = te.compute((256,), lambda i: te.argmax(X[i, k], axis=k))
    return Kernel([X], Y, [noise(256, 8000)], in_numpy(lambda x: x.argmax(1)))


def sine() -> Kernel:
    X = te.placeholder((1 << 20,), name="x")
    Y = te.compute(X.shape, lambda i: te.sin(X[i]))
    return Kernel([X], Y, [noise(1 << 20) * 10], in_numpy(np.sin))


def softmax() -> Kernel:
    X, k, j = te.placeholder((1024, 1000), name="x"), te.reduce_axis(1000), te.reduce_axis(1000)
    top = te.compute((1024,), lambda i: te.max(X[i, k], axis=k))
    E = te.compute(X.shape, lambda i, c: te.exp(X[i, c] - top[i]))
    total = te.compute((1024,), lambda i: te.sum(E[i, j], axis=j))
    Y = te.compute(X.shape, lambda i, c: E[i, c] / total[i])
    return Kernel([X], Y, [noise(1024, 1000)], in_onnx_runtime("Softmax"))


def transpose() -> Kernel:
    X = te.placeholder((2000, 1500), name="x")
    Y = te.compute((1500, 2000), lambda i, j: X[j, i])
    return Kernel([X], Y, [noise(2000, 1500)], in_onnx_runtime("Transpose"))


def matmul_any_size(rows: int, depth: int, columns: int) -> Kernel:
    m, d, n = te.var("m"), te.var("d"), te.var("n")
    A, B, k = te.placeholder((m, d), name="a"), te.placeholder((d, n), name="b"), te.reduce_axis(d)
    C = te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k))
    return Kernel([A, B], C, [noise(rows, depth), noise(depth, columns)], in_onnx_runtime("MatMul"))


def matmul_int8() -> Kernel:
    A = te.placeholder((256, 1024), "uint8", name="a")
    B = te.placeholder((1024, 1024), "uint8", name="b")
    k, random = te.reduce_axis(1024), np.random.default_rng(0)
    C = te.compute(
        (256, 1024), lambda i, j: te.sum(A[i, k].astype("int32") * B[k, j].astype("int32"), axis=k)
    )
    arrays = [random.integers(0, 256, (rows, 1024), np.uint8) for rows in (256, 1024)]
    return Kernel([A, B], C, arrays, in_onnx_runtime("MatMulInteger"))


def convolution_nchw() -> Kernel:
    X, W = te.placeholder((1, 64, 56, 56), name="x"), te.placeholder((64, 64, 3, 3), name="w")
    padded = te.compute(
        (1, 64, 58, 58),
        lambda n, c, y, x: te.select(
            (y >= 1) & (y < 57) & (x >= 1) & (x < 57), X[n, c, y - 1, x - 1], 0
        ),
    )
    c, r, s = te.reduce_axis(64), te.reduce_axis(3), te.reduce_axis(3)
    Y = te.compute(
        X.shape,
        lambda n, o, y, x: te.sum(padded[n, c, y + r, x + s] * W[o, c, r, s], axis=(c, r, s)),
    )
    arrays = [noise(1, 64, 56, 56), noise(64, 64, 3, 3)]
    return Kernel([X, W], Y, arrays, in_onnx_runtime("Conv", fed=1, pads=[1, 1, 1, 1]))


KERNELS: dict[str, Callable[[], Kernel]] = {
    "gaussian_rgb": partial(gaussian, False),
    "gaussian_rgb_any_size": partial(gaussian, True),
    "argmax_of_rows": argmax_of_rows,
    "sine": sine,
    "softmax": softmax,
    "transpose": transpose,
    "matmul_any_size_one_row": partial(matmul_any_size, 1, 4096, 4096),
    "matmul_any_size_deep": partial(matmul_any_size, 200, 8192, 500),
    "matmul_int8": matmul_int8,
    "convolution_nchw": convolution_nchw,
}


def time_kernel(name: str, rounds: int) -> tuple[str, Round]:
    inputs, result, arrays, peer = KERNELS[name]()
    model = tw.build(tw.auto_schedule(inputs, [result]), threads=1)
    feeds = {tensor.name: array for tensor, array in zip(inputs, arrays, strict=True)}
    out, theirs = model.run(feeds), peer.prepare(arrays)
    if relative_error(out, [theirs()]) > (1e-4 if out[0].dtype.kind == "f" else 0):
        raise RuntimeError(f"{name} gave a wrong result")
    return peer.name, compare(partial(model.run, feeds, out), theirs, rounds)


def run(settings: Settings) -> bool:
    columns = ("peer".rjust(12), "ms", "peer ms", "speedup")
    table = Table("Users' kernels by default, on one thread", "kernel".ljust(24), *columns)
    speedups = []
    for name in KERNELS:
        peer, times = isolated(time_kernel, name, settings.rounds)
        table.row(name, peer, *times, times.speedup)
        speedups.append(times.speedup)
    table.row("geometric mean", "", "", "", geometric_mean(speedups))
    return True
