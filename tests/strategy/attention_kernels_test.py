"""Both variants of the attention kernel, against the definition in numpy."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops

# The order in which keys and values keep the axes [batch, heads, positions, features].
LAYOUTS = {"heads": (0, 1, 2, 3), "positions": (0, 2, 1, 3), "features": (0, 1, 3, 2)}


def by_definition(q, k, v, extras, scale=1.0, softcap=0.0, causal=0, window=0):
    k, v = (np.repeat(x.astype(float), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.astype(float) @ k.swapaxes(2, 3) * scale
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    keys = np.arange(k.shape[2])
    places = np.arange(q.shape[2])[:, None] + extras.get("offset", k.shape[2] - q.shape[2])
    seen = extras.get("mask", True) & (keys < extras.get("length", len(keys)))
    seen = seen & ((keys <= places) | (not causal)) & ((keys > places - window) | (not window))
    scores = np.where(seen, scores + extras.get("bias", 0), -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    weights = powers / np.maximum(powers.sum(-1, keepdims=True), 1)
    return (weights * extras.get("factor", 1)) @ v


class Case:
    """Sizes that are given as names stay open."""

    def __init__(self, heads, depth, layout="heads", dtype="float32", extras=(), **attributes):
        self.heads, self.depth, self.extras = heads, depth, extras
        self.order, self.dtype = LAYOUTS[layout], dtype
        self.attributes = {"scale": depth[0] ** -0.5} | attributes

    def types(self, queries, keys):
        def stored(features):
            shape = (2, self.heads[1], keys, features)
            return [shape[axis] for axis in self.order], self.dtype

        extras = {
            "mask": ((2, 1, queries, keys), "bool"),
            "bias": ((1, self.heads[0], 1, keys), "float32"),
            "offset": ((2, 1, 1, 1), "int64"),
            "length": ((2, 1, 1, 1), "int64"),
            "factor": ((1, 1, queries, keys), "float32"),
        }
        query = ((2, self.heads[0], queries, self.depth[0]), "float32")
        chosen = {name: extras[name] for name in self.extras}
        return {"q": query, "k": stored(self.depth[0]), "v": stored(self.depth[1])} | chosen

    def compile(self, queries="queries", keys="keys", **options):
        graph = tw.Graph()
        q, k, v, *rest = (graph.input(name, *t) for name, t in self.types(queries, keys).items())
        k, v = (ops.transpose(x, perm=self.order) for x in (k, v))
        flags = {f"has_{name}": 1 for name in self.extras}
        graph.output("y", ops.dot_product_attention(q, k, v, *rest, **flags, **self.attributes))
        return tw.compile(graph, **options)

    def feeds(self, queries, keys):
        random = np.random.default_rng(1000 * queries + keys)
        makers = {
            "bool": lambda shape: random.random(shape) < 0.7,
            "int64": lambda shape: random.integers(-2, keys + 3, shape),
        }
        return {
            name: makers.get(dtype, random.standard_normal)(shape).astype(dtype)
            for name, (shape, dtype) in self.types(queries, keys).items()
        }

    def check(self, model, queries, keys):
        feeds = self.feeds(queries, keys)
        k, v = (feeds[name].transpose(self.order) for name in "kv")
        expected = by_definition(feeds["q"], k, v, feeds, **self.attributes)
        np.testing.assert_allclose(model.run(feeds)[0], expected, atol=2e-5)


CASES = {
    "cache": Case((9, 3), (64, 64), "positions", "float16", causal=1),
    "window": Case((4, 2), (16, 24), softcap=3.0, causal=1, window=37),
    "static cache": Case((5, 1), (20, 7), extras=("offset", "length"), causal=1, window=150),
    "masks": Case((2, 2), (12, 40), "features", extras=("mask", "bias", "length", "factor")),
}


@pytest.mark.parametrize("name", CASES)
def test_one_library_serves_every_number_of_queries_and_keys(name):
    model = CASES[name].compile()
    assert [kernel.implementation for kernel in model.kernels] == ["attention"]
    for queries, keys in [(1, 0), (1, 1), (1, 1100), (3, 513), (9, 3), (50, 50), (29, 300), (0, 4)]:
        CASES[name].check(model, queries, keys)


@pytest.mark.parametrize(
    ("name", "queries", "keys"),
    [("cache", 2, 200), ("window", 45, 70), ("static cache", 11, 29), ("masks", 1, 21)],
)
@pytest.mark.parametrize("options", [{}, {"target": "opencl"}, {"optimize": "none"}], ids=str)
def test_fixed_sizes_agree_in_every_build(name, queries, keys, options):
    CASES[name].check(CASES[name].compile(queries, keys, **options), queries, keys)


@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (2, 0), (12, 1), (12, 2), (1, 1)])
def test_the_smallest_fixed_sizes_work(queries, keys):
    case = Case((2, 1), (3, 1), causal=queries % 2)
    case.check(case.compile(queries, keys), queries, keys)


def test_results_do_not_depend_on_the_threads(tmp_path):
    case, path = CASES["cache"], tmp_path / "attention.so"
    case.compile().save(path)
    for queries in (1, 70):
        feeds = case.feeds(queries, 900)
        one, three = (tw.load(path, threads=n).run(feeds)[0] for n in (1, 3))
        np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_what_lies_beyond_the_length_is_ignored(target):
    case = Case((2, 1), (8, 8), extras=("length",))
    model = case.compile(target=target)
    for queries in (1, 9):
        feeds = case.feeds(queries, 40) | {"length": np.full((2, 1, 1, 1), 21)}
        expected = by_definition(feeds["q"], feeds["k"], feeds["v"], feeds, **case.attributes)
        feeds["k"][:, :, 21:] = feeds["v"][:, :, 21:] = np.nan
        np.testing.assert_allclose(model.run(feeds)[0], expected, atol=2e-5)


def test_heads_that_cannot_be_shared_are_refused():
    with pytest.raises(tw.InvalidModel, match="4 heads of queries cannot share 3"):
        Case((4, 3), (8, 8)).compile()
