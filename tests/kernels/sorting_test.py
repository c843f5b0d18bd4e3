"""Sorting changes its method with the length and with the count that is wanted."""

import numpy as np
import pytest

import tilewright as tw
from onnx_models import check_feeds, floats, parse

LENGTHS = [1, 15, 16, 33, 128, 129, 1000, 5000]


def keys(dtype, *shape):
    """With many ties, and with the extremes of the type."""
    if dtype == "bool":
        return floats(*shape) > 0
    if np.dtype(dtype).kind == "f":
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, np.finfo(dtype).smallest_subnormal]
        usual = floats(*shape).round(2).astype(dtype)
    else:
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0]
        usual = np.random.randint(special[0], special[1], shape, dtype)
    rare = np.random.choice(np.array(special, dtype), shape)
    return np.where(np.random.random(shape) < 0.1, rare, usual)


def stable_order(x, descending):
    if not descending:
        return np.argsort(x, kind="stable")
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint32", "int64", "uint64", "float16", "float32", "float64"]
)
def test_every_type_sorts_stably_in_both_directions(dtype):
    graph = tw.Graph()
    rows = graph.input("x", (2, "n"), dtype)
    graph.output("up", tw.ops.argsort(rows))
    graph.output("down", tw.ops.argsort(rows, descending=True))
    model = tw.compile(graph)
    for length in [0, *LENGTHS]:
        x = keys(dtype, 2, length)
        expected = [stable_order(x, False), stable_order(x, True)]
        np.testing.assert_array_equal(model.run({"x": x}), expected)


@pytest.mark.parametrize(("element", "dtype"), [("float", "float32"), ("int64", "int64")])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_takes_any_count_of_rows_in_any_order(element, dtype, largest):
    text = (
        f"g ({element}[4, n] x, int64[1] k) => (y, at) {{ y, at = TopK<largest={largest}>(x, k) }}"
    )
    model = tw.compile(parse(text))
    for length in LENGTHS:
        row = keys(dtype, length)
        x = np.stack([row, np.sort(row), np.sort(row)[::-1], np.full_like(row, 3)])
        for k in {0, 1, 5, 16, 17, 200, length // 2, length} & set(range(length + 1)):
            order = stable_order(x, largest)[:, :k]
            values, indices = model.run({"x": x, "k": np.array([k])})
            np.testing.assert_array_equal(indices, order)
            np.testing.assert_array_equal(values, np.take_along_axis(x, order, 1))


def test_unique_rows_are_compared_entry_by_entry():
    model = parse("g (int64[n, w] x) => (y, a, b, c) { y, a, b, c = Unique<axis=0>(x) }")
    check_feeds(model, [{"x": np.random.randint(-3, 3, shape)} for shape in [(40, 2), (700, 3)]])
