"""Which element a nearest sample takes, and what interpolation makes of integers."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from onnx_models import (
    check_feeds,
    floats,
    make_model,
    parse,
    reference_session,
    with_symbolic_sizes,
)

HALF = Fraction(1, 2)

ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
}

# The specification's formulas, of an index, the two sizes and the scale.
COORDINATES = {
    "asymmetric": lambda i, n, m, s: i / s,
    "half_pixel": lambda i, n, m, s: (i + HALF) / s - HALF,
    "pytorch_half_pixel": lambda i, n, m, s: (i + HALF) / s - HALF if m > 1 else 0,
    "half_pixel_symmetric": lambda i, n, m, s: n * HALF * (1 - m / (n * s)) + (i + HALF) / s - HALF,
    "align_corners": lambda i, n, m, s: Fraction(i * (n - 1), max(m - 1, 1)),
    "tf_crop_and_resize": lambda i, n, m, s: (
        Fraction(n - 1, 4) + Fraction(i * 3 * (n - 1), 4 * (m - 1)) if m > 1 else (n - 1) * 5 / 8
    ),
}
MODES = list(product(COORDINATES, ROUNDINGS))


def nearest(mode, size, length, scale, indices=None):
    points = (COORDINATES[mode[0]](i, size, length, scale) for i in indices or range(length))
    return [min(max(ROUNDINGS[mode[1]](point), 0), size - 1) for point in points]


def resizing(modes, operands, feeds, constants=None, **attrs):
    nodes = [
        make_node(
            "Resize",
            ["x", "roi" if "crop" in coordinates else "", *operands],
            [f"{coordinates} {rounding}"],
            coordinate_transformation_mode=coordinates,
            nearest_mode=rounding,
            **attrs,
        )
        for coordinates, rounding in modes
    ]
    constants = {"roi": np.array([0.25, 1], np.float32), **(constants or {})}
    return make_model(nodes, feeds, [node.output[0] for node in nodes], constants)


def ramp(size):
    return np.arange(size, dtype=np.float32)


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_ties_with_open_sizes(target):
    modes = MODES if target == "host" else MODES[::5]
    model = resizing(modes, ["", "sizes"], {"x": ramp(1), "sizes": np.array([1])})
    compiled = tw.compile(with_open_input(model), target=target)
    for size, length in [(14, 19), (20, 6), *product((1, 2, 10, 26, 35), (1, 3, 22, 41, 49))]:
        found = compiled.run({"x": ramp(size), "sizes": np.array([length])})
        for mode, y in zip(modes, found, strict=True):
            assert y.tolist() == nearest(mode, size, length, Fraction(length, size)), mode


def with_open_input(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    return model


@pytest.mark.parametrize(("size", "length"), [(14, 19), (20, 6)])
def test_ties_with_pinned_sizes(size, length):
    feeds = {"x": ramp(size)}
    found = tw.compile(resizing(MODES, ["", "sizes"], feeds, {"sizes": np.array([length])})).run(
        feeds
    )
    for mode, y in zip(MODES, found, strict=True):
        assert y.tolist() == nearest(mode, size, length, Fraction(length, size)), mode


@pytest.mark.parametrize("is_constant", [False, True])
def test_ties_with_an_exact_scale(is_constant):
    modes = [mode for mode in MODES if mode[0] != "align_corners"]
    feeds, scales = {"x": ramp(45)}, {"scales": np.array([0.875], np.float32)}
    feeds |= {} if is_constant else scales
    model = resizing(modes, ["scales"], feeds, scales if is_constant else {})
    for mode, y in zip(modes, tw.compile(with_open_input(model)).run(feeds), strict=True):
        assert y.tolist() == nearest(mode, 45, 39, Fraction(7, 8)), mode


def test_a_scale_that_is_no_float_rounds_as_in_onnx_runtime():
    modes = list(product(["asymmetric", "half_pixel"], ROUNDINGS))
    model = with_open_input(resizing(modes, ["scales"], {"x": ramp(1), "scales": ramp(1)}))
    compiled, reference = tw.compile(model), reference_session(model)
    for scale in (0.6, 1.2, 19 / 14, 0.3, 1 / 3, 2.4):
        feeds = {"x": ramp(140), "scales": np.array([scale], np.float32)}
        np.testing.assert_array_equal(compiled.run(feeds), reference.run(None, feeds))


def test_a_long_signal_is_sampled_exactly():
    mode, size, length = ("half_pixel", "round_prefer_floor"), 4_410_000, 4_800_000
    feeds = {"x": ramp(size)}
    model = resizing([mode], ["", "sizes"], feeds, {"sizes": np.array([length])})
    last = range(length - 2000, length)
    expected = nearest(mode, size, length, Fraction(length, size), last)
    assert tw.compile(model).run(feeds)[0][-2000:].tolist() == expected


@pytest.mark.parametrize("is_open", [False, True])
def test_a_kept_aspect_ratio_is_exact(is_open):
    mode, feeds = ("half_pixel", "round_prefer_floor"), {"x": ramp(14 * 21).reshape(14, 21)}
    sizes = {"sizes": np.array([19, 100])}
    model = resizing([mode], ["", "sizes"], feeds, sizes, keep_aspect_ratio_policy="not_larger")
    (y,) = tw.compile(with_symbolic_sizes(model) if is_open else model).run(feeds)
    rows, columns = (nearest(mode, n, m, Fraction(19, 14)) for n, m in [(14, 19), (21, 29)])
    np.testing.assert_array_equal(y, feeds["x"][rows][:, columns])


def test_nearest_grid_samples_agree_with_onnx_runtime_between_pixels():
    x = ramp(30).reshape(1, 1, 1, 30)
    grid = np.zeros((1, 1, 175, 2), np.float32)
    grid[..., 0] = np.r_[np.arange(-29, 30) / 30, np.arange(-58, 58) / 58]
    nodes = [
        make_node("GridSample", ["x", "grid"], [f"y{i}"], mode="nearest", align_corners=i)
        for i in (0, 1)
    ]
    feeds = {"x": x, "grid": grid}
    model = make_model(nodes, feeds, ["y0", "y1"])
    np.testing.assert_array_equal(
        tw.compile(model).run(feeds), reference_session(model).run(None, feeds)
    )


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
def test_interpolated_integers_are_rounded_and_saturate(dtype):
    limits = np.iinfo(dtype)
    edge = np.full((1, 1, 4, 16), limits.max, dtype)
    edge[..., :8] = limits.min
    level = min(limits.max - 2, 2**40)
    grid = np.zeros((1, 1, 64, 2), np.float32)
    grid[..., 0] = np.linspace(-1, 1, 64)
    feeds = {"edge": edge, "flat": np.full_like(edge, level), "grid": grid}
    nodes = []
    for x, mode in [("flat", "linear"), ("flat", "cubic"), ("edge", "cubic")]:
        nodes += [
            make_node("GridSample", [x, "grid"], [f"g{x}{mode}"], mode=mode, padding_mode="border"),
            make_node("Resize", [x, "", "", "sizes"], [f"r{x}{mode}"], mode=mode),
        ]
    outputs = [node.output[0] for node in nodes]
    found = tw.compile(make_model(nodes, feeds, outputs, {"sizes": np.array([1, 1, 4, 61])})).run(
        feeds
    )
    for y in found[:4]:
        np.testing.assert_array_equal(y, np.full_like(y, level))
    for y in found[4:]:  # The overshoot is within two pixels of the edge.
        np.testing.assert_array_equal(y[..., 25:28], limits.min)
        np.testing.assert_array_equal(y[..., -28:-25], limits.max)


@pytest.mark.parametrize("options", ["sampling_ratio = 2", "sampling_ratio = 0", 'mode = "max"'])
def test_regions_are_pooled_from_any_number_of_channels(options):
    text = f"""g (float[2, c, 9, 11] x, float[r, 4] boxes, int64[r] images) => (y) {{
        y = RoiAlign<output_height = 3, output_width = 2, {options}>(x, boxes, images) }}"""
    corners = np.random.uniform(-2, 6, (5, 2))
    boxes = np.hstack([corners, corners + np.random.uniform(1, 8, (5, 2))]).astype(np.float32)
    rest = {"boxes": boxes, "images": np.array([0, 1, 1, 0, 1])}
    check_feeds(parse(text), [{"x": floats(2, c, 9, 11), **rest} for c in (3, 64, 85)])
