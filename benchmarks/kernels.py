"""Kernels that are written as tensor expressions, beside Halide and OpenBLAS."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import tilewright as tw
from benchmarks.measure import Action, Round, burst_ms, compare, isolated
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Settings, Tensor
from examples import blur, matmul

SIZE = 1024
Rows = list[tuple[str, str, Round]]


def halide_blurs(image: Tensor, out: Tensor) -> dict[str, Action]:
    """Two passes of three with each of the usual schedules, which take strips of 32 rows."""
    import halide as hl

    target = hl.get_host_target()
    lanes = target.natural_vector_size(hl.UInt(16))
    actions: dict[str, Action] = {}
    for name in ("inlined", "sliding", "tiled"):
        x, y, xi, yi = map(hl.Var, ("x", "y", "xi", "yi"))
        source = hl.ImageParam(hl.UInt(16), 2)
        across, down = hl.Func(), hl.Func()
        across[x, y] = source[x, y] + source[x + 1, y] + source[x + 2, y]
        down[x, y] = (across[x, y] + across[x, y + 1] + across[x, y + 2]) / 9
        down.bound(x, 0, blur.WIDTH).bound(y, 0, blur.HEIGHT)
        if name == "tiled":
            down.tile(x, y, xi, yi, 384, 32).vectorize(xi, lanes).parallel(y)
            across.compute_at(down, x).vectorize(x, lanes)
        else:
            down.split(y, y, yi, 32).vectorize(x, lanes).parallel(y)
        if name == "sliding":
            across.store_at(down, y).compute_at(down, yi).vectorize(x, lanes)
        function = down.compile_to_callable([source], target)
        actions[name] = partial(function, hl.Buffer(image), hl.Buffer(out))
    return actions


def copier(source: Tensor, out: Tensor, threads: int) -> Action:
    parts = (
        np.array_split(out.ravel(), threads),
        np.array_split(source.ravel()[: out.size], threads),
    )
    pool = ThreadPoolExecutor(threads)
    return lambda: list(pool.map(np.copyto, *parts))


def checked(action: Action, out: Tensor, is_right: Callable[[Tensor], bool]) -> Action:
    out.fill(0)
    action()
    if not is_right(out):
        raise RuntimeError("a kernel gave a wrong result")
    return action


def time_blur(threads: int, rounds: int) -> Rows:
    os.environ["HL_NUM_THREADS"] = str(threads)
    image = blur.random_image()
    out = np.empty((blur.HEIGHT, blur.WIDTH), np.uint16)
    is_right = partial(np.array_equal, blur.with_numpy(image))

    def ours(schedule: tw.Schedule) -> Action:
        model = tw.build(schedule, threads=threads)
        return checked(partial(model.run, {"A": image}, [out]), out, is_right)

    A, B, C = blur.define()
    default, by_hand = ours(tw.auto_schedule([A], [C])), ours(blur.by_hand(A, B, C))
    serial = ours(blur.by_hand(A, B, C, parallel=False))
    peers = {name: checked(run, out, is_right) for name, run in halide_blurs(image, out).items()}
    best = min(peers, key=lambda name: min(burst_ms(peers[name]) for _ in range(5)))
    return [
        ("blur, default", f"Halide, {best}", compare(default, peers[best], rounds)),
        ("blur, default", "a copy", compare(default, copier(image, out, threads), rounds)),
        ("blur, by hand", "without parallel", compare(by_hand, serial, rounds)),
    ]


def time_matmul(threads: int, rounds: int) -> Rows:
    import threadpoolctl

    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    out = np.empty_like(a)
    threadpoolctl.threadpool_limits(threads)
    (blas,) = (pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
    expected = a @ b
    A, B, C = matmul.define(SIZE)
    graph = tw.Graph()
    graph.output("C", tw.ops.matmul(graph.input("A", a.shape), graph.input("B", b.shape)))
    models = {
        "matmul, default": tw.build(tw.auto_schedule([A, B], [C]), threads=threads),
        "matmul, in a graph": tw.compile(graph, threads=threads),
    }
    rows = []
    for name, model in models.items():
        run = partial(model.run, {"A": a, "B": b}, [out])
        checked(run, out, lambda found: relative_error([found], [expected]) < TOLERANCE)
        peer = partial(np.matmul, a, b, out=out)
        rows.append((name, blas["internal_api"], compare(run, peer, rounds)))
    return rows


def run(settings: Settings) -> bool:
    columns = ("threads", "peer".rjust(18), "ms", "peer ms", "speedup")
    table = Table(
        "A 3x3 blur of 2560x1920 uint16, and a float32 matmul of 1024 cubed", "kernel", *columns
    )
    for timer in (time_blur, time_matmul):
        for threads in settings.threads:
            for name, peer, times in isolated(timer, threads, settings.rounds):
                table.row(name, threads, peer, *times, times.speedup)
    return True
