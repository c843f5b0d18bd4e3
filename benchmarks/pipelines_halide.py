"""The pipelines of pipelines.py in Halide, whose indices run in the opposite order."""

from collections.abc import Callable
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

import halide as hl

from benchmarks.measure import Action
from benchmarks.pipelines import BINOMIAL, BINS, CELL, GAUSSIAN, HEIGHT, LEVELS, LUMA, WIDTH
from benchmarks.settings import Tensor

AUTOSCHEDULERS = ("Mullapudi2016", "Li2018", "Adams2019")

# Adams2019 searches with a beam of 32 by default. These get one that takes about a minute.
BEAMS = {"bilateral_grid": 4, "laplacian_blend": 8}

x, y, z, c = map(hl.Var, "xyzc")


def func(indices: tuple[Any, ...], value: Any) -> Any:
    result = hl.Func()
    result[indices] = value
    return result


def lerp(a: Any, b: Any, weight: Any) -> Any:
    return a + (b - a) * weight


def edged(image: Any, width: int = WIDTH, height: int = HEIGHT) -> Any:
    return hl.BoundaryConditions.repeat_edge(image, [hl.Range(0, width), hl.Range(0, height)])


def gray_of(image: Any) -> Any:
    return func((x, y), sum(hl.f32(w) * image[x, y, i] for i, w in enumerate(LUMA)))


def unsharp_mask(image: Any) -> Any:
    gray = gray_of(edged(image))
    taps = list(enumerate(map(hl.f32, GAUSSIAN), -3))
    down = func((x, y), sum(w * gray[x, y + i] for i, w in taps))
    blur = func((x, y), sum(w * down[x + i, y] for i, w in taps))
    ratio = func((x, y), (2 * gray[x, y] - blur[x, y]) / gray[x, y])
    return func((x, y, c), ratio[x, y] * image[x, y, c])


def harris_corners(image: Any) -> Any:
    gray, taps = gray_of(image), list(enumerate(map(hl.f32, (1 / 12, 2 / 12, 1 / 12))))
    dx = func((x, y), sum(w * (gray[x + 2, y + i] - gray[x, y + i]) for i, w in taps))
    dy = func((x, y), sum(w * (gray[x + i, y + 2] - gray[x + i, y]) for i, w in taps))

    def window_sum(a: Any, b: Any) -> Any:
        product = func((x, y), a[x, y] * b[x, y])
        return func((x, y), sum(product[x + j, y + i] for i in range(3) for j in range(3)))[x, y]

    xx, yy, xy = window_sum(dx, dx), window_sum(dy, dy), window_sum(dx, dy)
    return func((x, y), xx * yy - xy * xy - hl.f32(0.04) * (xx + yy) * (xx + yy))


def bilateral_grid(image: Any) -> Any:
    r = hl.RDom([(0, CELL), (0, CELL)])
    value = hl.clamp(edged(image)[x * CELL + r.x - CELL // 2, y * CELL + r.y - CELL // 2], 0, 1)
    grid = func((x, y, z, c), hl.f32(0))
    grid[x, y, hl.i32(value * BINS + hl.f32(0.5)), c] += hl.mux(c, [value, hl.f32(1)])
    at, taps = (x, y, z, c), list(enumerate(map(hl.f32, BINOMIAL), -2))
    along_z = func(at, sum(w * grid[x, y, z + i, c] for i, w in taps))
    along_x = func(at, sum(w * along_z[x + i, y, z, c] for i, w in taps))
    blurred = func(at, sum(w * along_x[x, y + i, z, c] for i, w in taps))

    level = hl.clamp(image[x, y], 0, 1) * BINS
    low = hl.i32(level)
    fx, fy = hl.f32(x % CELL) / CELL, hl.f32(y % CELL) / CELL

    def line(v: Any, w: Any) -> Any:
        return lerp(blurred[x // CELL, v, w, c], blurred[x // CELL + 1, v, w, c], fx)

    def plane(w: Any) -> Any:
        return lerp(line(y // CELL, w), line(y // CELL + 1, w), fy)

    sampled = func((x, y, c), lerp(plane(low), plane(low + 1), level - low))
    return func((x, y), sampled[x, y, 0] / sampled[x, y, 1])


def equalize_histogram(image: Any) -> Any:
    weighted = sum(w * hl.u16(image[i, x, y]) for i, w in enumerate((77, 150, 29)))
    luma = func((x, y), hl.u8(weighted >> 8))
    column, row, level = hl.RDom([(0, WIDTH)]), hl.RDom([(0, HEIGHT)]), hl.RDom([(1, 255)])
    row_counts, histogram = func((x, y), 0), func((x,), 0)
    row_counts[hl.i32(luma[column.x, y]), y] += 1
    histogram[x] += row_counts[x, row.x]
    below = func((x,), histogram[0])
    below[level.x] = below[level.x - 1] + histogram[level.x]
    curve = func((x,), hl.f32(below[x]) * hl.f32(255 / (HEIGHT * WIDTH)))
    lift = func((x, y), curve[hl.i32(luma[x, y])] - hl.f32(luma[x, y]))
    return func((c, x, y), hl.u8(hl.clamp(hl.f32(image[c, x, y]) + lift[x, y], 0, 255)))


def halved(image: Any, width: int, height: int) -> Any:
    source, taps = edged(image, width, height), list(enumerate(map(hl.f32, BINOMIAL), -2))
    down = func((x, y), sum(w * source[x, 2 * y + i] for i, w in taps))
    return func((x, y), sum(w * down[2 * x + i, y] for i, w in taps))


def doubled(image: Any, width: int, height: int) -> Any:
    source, half = edged(image, width, height), hl.f32(0.5)
    across = func((x, y), half * (source[x // 2, y] + source[(x + 1) // 2, y]))
    return func((x, y), half * (across[x, y // 2] + across[x, (y + 1) // 2]))


def laplacian_blend(
    a: Any, b: Any, mask: Any, size: tuple[int, int] = (WIDTH, HEIGHT), levels: int = LEVELS
) -> Any:
    if levels == 1:
        return func((x, y), lerp(a[x, y], b[x, y], mask[x, y]))
    half = (size[0] + 1) // 2, (size[1] + 1) // 2
    small_a, small_b, small_mask = (halved(image, *size) for image in (a, b, mask))
    coarse = doubled(laplacian_blend(small_a, small_b, small_mask, half, levels - 1), *half)
    soft_a, soft_b = doubled(small_a, *half), doubled(small_b, *half)
    detail = lerp(a[x, y] - soft_a[x, y], b[x, y] - soft_b[x, y], mask[x, y])
    return func((x, y), coarse[x, y] + detail)


DEFINITIONS: tuple[Callable[..., Any], ...] = (
    unsharp_mask,
    harris_corners,
    bilateral_grid,
    equalize_histogram,
    laplacian_blend,
)


def fix_shape(parameter: Any, array: Tensor) -> None:
    """Halide then knows as much as Tilewright does: each extent and each stride."""
    for axis, (extent, stride) in enumerate(zip(array.T.shape, array.T.strides, strict=True)):
        dimension = parameter.dim(axis).set_bounds(0, extent).set_estimate(0, extent)
        dimension.set_stride(stride // array.itemsize)


def search(name: str, autoscheduler: str, threads: int, inputs: list[Any], out: Tensor) -> Any:
    plugin = f"lib*/libautoschedule_{autoscheduler.lower()}.so"
    hl.load_plugin(str(next(Path(hl.install_dir()).glob(plugin))))
    result = {define.__name__: define for define in DEFINITIONS}[name](*inputs)
    fix_shape(result.output_buffer(), out)
    for axis, extent in zip(result.args(), out.T.shape, strict=True):
        result.set_estimate(axis, 0, extent).bound(axis, 0, extent)
    pipeline = hl.Pipeline(result)
    options = {"parallelism": str(threads)}
    if autoscheduler == "Adams2019" and name in BEAMS:
        options["beam_size"] = str(BEAMS[name])
    pipeline.apply_autoscheduler(
        hl.get_host_target(), hl.AutoschedulerParams(autoscheduler, options)
    )
    return pipeline


def autoscheduled(
    name: str, autoscheduler: str, threads: int, arrays: list[Tensor], out: Tensor, cache: Path
) -> Action:
    """A call that computes `out` from `arrays`. A search is slow, so it is cached."""
    buffers, output = [hl.Buffer(array) for array in arrays], hl.Buffer(out)
    inputs = [hl.ImageParam(b.type(), b.dimensions(), f"input{i}") for i, b in enumerate(buffers)]
    for parameter, array in zip(inputs, arrays, strict=True):
        fix_shape(parameter, array)
    target = hl.get_host_target()
    constants = (BINOMIAL, BINS, CELL, GAUSSIAN, HEIGHT, LEVELS, LUMA, WIDTH)
    setting = (version("halide"), str(target), constants, Path(__file__).read_text())
    key = sha256(repr(setting).encode()).hexdigest()[:16]
    path = cache / f"{name}-{autoscheduler}-{threads}-{key}.hlpipe"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        hl.serialize_pipeline(search(name, autoscheduler, threads, inputs, out), str(partial))
        partial.replace(path)
    pipeline = hl.deserialize_pipeline(str(path), {i.name(): i.parameter() for i in inputs})
    function = pipeline.compile_to_callable(inputs, target)
    return lambda: function(*buffers, output)
