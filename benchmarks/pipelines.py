"""Five image pipelines as tensor expressions. pipelines_halide.py has the same in Halide."""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import add

import numpy as np

from benchmarks.settings import Tensor as Array
from tilewright import te
from tilewright.te import Expr, Tensor

HEIGHT, WIDTH = 1080, 1920
LUMA = (0.299, 0.587, 0.114)
GAUSSIAN = (0.036, 0.111, 0.217, 0.272, 0.217, 0.111, 0.036)
BINOMIAL = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
CELL, BINS = 8, 10  # Pixels along a cell of the bilateral grid, and its steps of brightness.
LEVELS = 4

Pipeline = tuple[list[Tensor], list[Tensor], list[Array]]  # Inputs, outputs, the inputs' arrays.


def picture(shape: tuple[int, ...], seed: int = 0) -> Array:
    """Slow waves under noise, in (0, 1)."""
    noise = np.random.default_rng(seed).random(shape, np.float32)
    waves = np.sin(sum(np.indices(shape, np.float32, sparse=True)) / 97 + seed)
    return np.asarray(0.45 + 0.3 * waves + 0.2 * noise, np.float32)


def total(terms: Iterable[Expr]) -> Expr:
    return reduce(add, terms)


def lerp(a: Expr, b: Expr, weight: Expr) -> Expr:
    return a + (b - a) * weight


def edged(image: Tensor, y: Expr, x: Expr) -> Expr:
    """A pixel of an image whose border is repeated."""
    height, width = image.shape
    return image[te.clamp(y, 0, height - 1), te.clamp(x, 0, width - 1)]


def gray_of(image: Tensor) -> Tensor:
    return te.compute(
        image.shape[1:], lambda y, x: total(w * image[c, y, x] for c, w in enumerate(LUMA)), "gray"
    )


def unsharp_mask() -> Pipeline:
    """Scales planar RGB by how far its brightness lies above a blur of it."""
    image = te.placeholder((3, HEIGHT, WIDTH), name="image")
    gray, taps = gray_of(image), list(enumerate(GAUSSIAN, -3))
    down = te.compute(
        gray.shape, lambda y, x: total(w * edged(gray, y + i, x) for i, w in taps), "down"
    )
    blur = te.compute(
        gray.shape, lambda y, x: total(w * edged(down, y, x + i) for i, w in taps), "blur"
    )
    ratio = te.compute(gray.shape, lambda y, x: (2 * gray[y, x] - blur[y, x]) / gray[y, x], "ratio")
    sharp = te.compute(image.shape, lambda c, y, x: ratio[y, x] * image[c, y, x], "sharp")
    return [image], [sharp], [picture((3, HEIGHT, WIDTH))]


def harris_corners() -> Pipeline:
    """The corner response of planar RGB, wherever its 5x5 window fits."""
    image = te.placeholder((3, HEIGHT, WIDTH), name="image")
    gray, taps = gray_of(image), list(enumerate((1 / 12, 2 / 12, 1 / 12)))
    inner, shape = (HEIGHT - 2, WIDTH - 2), (HEIGHT - 4, WIDTH - 4)
    dx = te.compute(
        inner, lambda y, x: total(w * (gray[y + i, x + 2] - gray[y + i, x]) for i, w in taps), "dx"
    )
    dy = te.compute(
        inner, lambda y, x: total(w * (gray[y + 2, x + i] - gray[y, x + i]) for i, w in taps), "dy"
    )

    def window_sum(a: Tensor, b: Tensor, name: str) -> Tensor:
        product = te.compute(inner, lambda y, x: a[y, x] * b[y, x], name)
        r, c = te.reduce_axis(3, "r"), te.reduce_axis(3, "c")
        return te.compute(shape, lambda y, x: te.sum(product[y + r, x + c], (r, c)), f"sum_{name}")

    xx, yy, xy = window_sum(dx, dx, "xx"), window_sum(dy, dy, "yy"), window_sum(dx, dy, "xy")

    def response(y: Expr, x: Expr) -> Expr:
        trace = xx[y, x] + yy[y, x]
        return xx[y, x] * yy[y, x] - xy[y, x] * xy[y, x] - 0.04 * trace * trace

    return [image], [te.compute(shape, response, "response")], [picture((3, HEIGHT, WIDTH))]


def bilateral_grid() -> Pipeline:
    """Smooths a gray image but for its edges: splats it into a grid, blurs that, and samples it."""
    image = te.placeholder((HEIGHT, WIDTH), name="image")
    # The blurs take two cells from each side.
    rows, columns, depth = (HEIGHT - 1) // CELL + 6, (WIDTH - 1) // CELL + 6, BINS + 6
    b = te.Builder(independent=(rows, columns))
    row, column = b.axes
    cells = b.output((rows, columns, depth, 2), name="grid")
    with b.loop(depth) as z, b.loop(2) as c:
        cells[row, column, z, c] = 0
    with b.loop(CELL) as i, b.loop(CELL) as j:
        top, left = (row - 2) * CELL - CELL // 2, (column - 2) * CELL - CELL // 2
        value = b.let(te.clamp(edged(image, top + i, left + j), 0, 1))
        z = b.let((value * BINS + 0.5).astype("int64") + 2)
        cells[row, column, z, 0] += value
        cells[row, column, z, 1] += 1
    (grid,) = b.finish()

    taps = list(enumerate(BINOMIAL))
    along_z = te.compute(
        (rows, columns, depth - 4, 2),
        lambda y, x, z, c: total(w * grid[y, x, z + i, c] for i, w in taps),
        "along_z",
    )
    along_x = te.compute(
        (rows, columns - 4, depth - 4, 2),
        lambda y, x, z, c: total(w * along_z[y, x + i, z, c] for i, w in taps),
        "along_x",
    )
    blurred = te.compute(
        (rows - 4, columns - 4, depth - 4, 2),
        lambda y, x, z, c: total(w * along_x[y + i, x, z, c] for i, w in taps),
        "blurred",
    )

    def sample(y: Expr, x: Expr, c: Expr) -> Expr:
        level = te.clamp(image[y, x], 0, 1) * BINS
        z = te.clamp(level.astype("int64"), 0, BINS)
        fy, fx = (y % CELL).astype("float32") / CELL, (x % CELL).astype("float32") / CELL

        def line(v: Expr, w: Expr) -> Expr:
            return lerp(blurred[v, x // CELL, w, c], blurred[v, x // CELL + 1, w, c], fx)

        def plane(w: Expr) -> Expr:
            return lerp(line(y // CELL, w), line(y // CELL + 1, w), fy)

        return lerp(plane(z), plane(z + 1), level - z.astype("float32"))

    sampled = te.compute((HEIGHT, WIDTH, 2), sample, "sampled")
    smooth = te.compute(image.shape, lambda y, x: sampled[y, x, 0] / sampled[y, x, 1], "smooth")
    return [image], [smooth], [picture((HEIGHT, WIDTH))]


def equalize_histogram() -> Pipeline:
    """Spreads the brightness of interleaved 8-bit RGB evenly, and keeps its colour."""
    image = te.placeholder((HEIGHT, WIDTH, 3), "uint8", name="image")

    def brightness(y: Expr, x: Expr) -> Expr:
        weighted = total(w * image[y, x, c].astype("uint16") for c, w in enumerate((77, 150, 29)))
        return (weighted >> 8).astype("uint8")

    luma = te.compute((HEIGHT, WIDTH), brightness, "luma")
    b = te.Builder(independent=HEIGHT)
    (row,) = b.axes
    counts = b.output((HEIGHT, 256), "int32", name="row_counts")
    with b.loop(256) as level:
        counts[row, level] = 0
    with b.loop(WIDTH) as column:
        counts[row, b.let(luma[row, column].astype("int64"))] += 1
    (row_counts,) = b.finish()

    r, k = te.reduce_axis(HEIGHT, "r"), te.reduce_axis(256, "k")
    histogram = te.compute((256,), lambda v: te.sum(row_counts[r, v], r), "histogram")
    below = te.compute((256,), lambda v: te.sum(histogram[k], k, where=k <= v), "below")
    curve = te.compute(
        (256,), lambda v: below[v].astype("float32") * (255 / (HEIGHT * WIDTH)), "curve"
    )
    lift = te.compute(
        luma.shape,
        lambda y, x: curve[luma[y, x].astype("int64")] - luma[y, x].astype("float32"),
        "lift",
    )

    def pixel(y: Expr, x: Expr, c: Expr) -> Expr:
        return te.clamp(image[y, x, c].astype("float32") + lift[y, x], 0, 255).astype("uint8")

    pixels = (picture((HEIGHT, WIDTH, 3)) * 255).astype(np.uint8)
    return [image], [te.compute(image.shape, pixel, "equalized")], [pixels]


def halved(image: Tensor) -> Tensor:
    (height, width), taps = image.shape, list(enumerate(BINOMIAL, -2))
    down = te.compute(
        ((height + 1) // 2, width),
        lambda y, x: total(w * edged(image, 2 * y + i, x) for i, w in taps),
        "halved_rows",
    )
    return te.compute(
        (down.shape[0], (width + 1) // 2),
        lambda y, x: total(w * edged(down, y, 2 * x + i) for i, w in taps),
        "halved",
    )


def doubled(image: Tensor, like: Tensor) -> Tensor:
    """Interpolates linearly up to the shape of `like`."""
    across = te.compute(
        (image.shape[0], like.shape[1]),
        lambda y, x: 0.5 * (edged(image, y, x // 2) + edged(image, y, (x + 1) // 2)),
        "doubled_columns",
    )
    return te.compute(
        like.shape,
        lambda y, x: 0.5 * (edged(across, y // 2, x) + edged(across, (y + 1) // 2, x)),
        "doubled",
    )


def blend(a: Tensor, b: Tensor, mask: Tensor, levels: int) -> Tensor:
    if levels == 1:
        return te.compute(a.shape, lambda y, x: lerp(a[y, x], b[y, x], mask[y, x]), "blend")
    small_a, small_b = halved(a), halved(b)
    coarse = doubled(blend(small_a, small_b, halved(mask), levels - 1), a)
    soft_a, soft_b = doubled(small_a, a), doubled(small_b, b)

    def pixel(y: Expr, x: Expr) -> Expr:
        return coarse[y, x] + lerp(a[y, x] - soft_a[y, x], b[y, x] - soft_b[y, x], mask[y, x])

    return te.compute(a.shape, pixel, "blend")


def laplacian_blend() -> Pipeline:
    """Joins two gray images under a mask, one band of frequencies at a time."""
    inputs = [te.placeholder((HEIGHT, WIDTH), name=name) for name in ("a", "b", "mask")]
    a, b, mask = inputs
    arrays = [picture((HEIGHT, WIDTH), seed) for seed in range(3)]
    return inputs, [blend(a, b, mask, LEVELS)], arrays


PIPELINES: dict[str, Callable[[], Pipeline]] = {
    define.__name__: define
    for define in (
        unsharp_mask,
        harris_corners,
        bilateral_grid,
        equalize_histogram,
        laplacian_blend,
    )
}
