"""The OpenCL matrix product beside CLBlast's, and whole networks on whichever GPUs there are."""

from functools import partial

import numpy as np

import tilewright as tw
from benchmarks import clblast
from benchmarks.measure import compare
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Settings, read_feeds

PRODUCTS = [(256, 256, 256), (1024, 1024, 1024), (128, 384, 1536)]
NETWORKS = ["resnet18", "resnet50", "mobilenet_v2", "minilm"]


def compile_product(rows: int, depth: int, columns: int, target: str) -> tw.Model:
    graph = tw.Graph()
    a, b = graph.input("a", (rows, depth)), graph.input("b", (depth, columns))
    graph.output("c", tw.ops.matmul(a, b))
    return tw.compile(graph, target=target)


def run_products(settings: Settings) -> bool:
    device = clblast.Device()
    title = f"OpenCL matmul on {device.name}" + ("" if device.is_gpu else ", which is no GPU")
    table = Table(title, "rows x depth x columns", "ms", "GFLOP/s", "CLBlast ms", "speedup")
    random = np.random.default_rng(0)
    agree = True
    for rows, depth, columns in PRODUCTS:
        a = random.standard_normal((rows, depth), np.float32)
        b = random.standard_normal((depth, columns), np.float32)
        ours = partial(compile_product(rows, depth, columns, "opencl").run, {"a": a, "b": b})
        theirs = clblast.Product(device, a, b)
        name = f"{rows} x {depth} x {columns}"
        if relative_error([*ours(), theirs()], [a @ b] * 2) > TOLERANCE:
            table.row(name, "wrong")
            agree = False
            continue
        times = compare(ours, theirs, settings.rounds)
        rate = 2e-6 * rows * depth * columns / times.ours_ms
        table.row(name, times.ours_ms, rate, times.theirs_ms, times.speedup)
    return agree


def gpu_targets() -> list[str]:
    targets = []
    try:
        compile_product(1, 1, 1, "cuda").benchmark()
        targets.append("cuda")
    except tw.Unsupported as error:
        print(f"\nSkipping cuda: {error}.")
    if clblast.Device().is_gpu:
        targets.append("opencl")
    else:
        print("\nSkipping opencl: its device is no GPU.")
    return targets


def run_networks(settings: Settings) -> bool:
    agree = True
    for target in gpu_targets():
        table = Table(f"Networks on {target}", "network", "error", "ms", "host ms", "speedup")
        for path in settings.model_files(*settings.networks or NETWORKS):
            feeds = read_feeds(path)
            ours, host = (partial(tw.compile(path, target=t).run, feeds) for t in (target, "host"))
            error = relative_error(ours(), host())
            agree = agree and error <= TOLERANCE
            times = compare(ours, host, settings.rounds)
            table.row(path.stem, f"{error:.0e}", *times, times.speedup)
    return agree
