"""Cases of `dot_product_attention`, with its definition in numpy."""

import numpy as np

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

    def expected(self, feeds):
        k, v = (feeds[name].transpose(self.order) for name in "kv")
        return by_definition(feeds["q"], k, v, feeds, **self.attributes)

    def check(self, model, queries, keys):
        feeds = self.feeds(queries, keys)
        np.testing.assert_allclose(model.run(feeds)[0], self.expected(feeds), atol=2e-5)


CASES = {
    "cache": Case((9, 3), (64, 64), "positions", "float16", causal=1),
    "window": Case((4, 2), (16, 24), softcap=3.0, causal=1, window=37),
    "static cache": Case((5, 1), (20, 7), extras=("offset", "length"), causal=1, window=150),
    "masks": Case((2, 2), (12, 40), "features", extras=("mask", "bias", "length", "factor")),
}
