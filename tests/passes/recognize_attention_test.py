"""Attention as exporters spell it becomes one node, and keeps its results."""

import numpy as np
import pytest

import tilewright as tw
from onnx_models import assert_agree, floats, parse, reference_session

CONSTANTS = """
    zero = Constant<value = float {0}>()
    low = Constant<value = float {-10000}>()
    least = Constant<value = float {-3.4028235e38}>()
    half = Constant<value = float {0.6}>()
    none = Log(zero)
"""

# Each makes the weights p from the products s.
SPELLINGS = {
    "divided": "a = Div(s, half) b = Add(bias, a) p = Softmax(b)",
    "filled, then added": "a = Where(keep, s, low) b = Add(a, bias) p = Softmax(b)",
    "biased, filled": "a = Sub(s, bias) c = Mul(a, half) b = Where(keep, low, c) p = Softmax(b)",
    "capped": "a = Div(s, half) b = Tanh(a) c = Mul(b, half) d = Add(c, bias) p = Softmax(d)",
    "floored": """m = Where(keep, zero, none) a = Add(s, m) b = Max(a, least) p = Softmax(b)""",
    "guarded": """m = Where(keep, zero, none) a = Add(s, m) w = Softmax(a)
        bad = IsNaN(w) p = Where(bad, zero, w)""",
    "cleared": "a = Where(keep, s, none) w = Softmax(a) p = Where(keep, w, zero)",
    "scaled by head": "a = Mul(s, gains) w = Softmax(a) p = Mul(w, gains)",
    "flattened": """
        rows = Shape<start = 2>(s) eight = Constant<value_ints = [8]>()
        sizes = Concat<axis = 0>(eight, rows) all = Shape(s)
        a = Reshape(s, sizes) w = Softmax(a) p = Reshape(w, all)""",
}


def model_of(steps, queries):
    """Two heads of queries share each head of keys, which is repeated for them."""
    return parse(
        f"""g (float[2, 4, {queries}, 8] q, float[2, 2, 1, 11, 8] k, float[2, 2, 1, 11, 8] v,
            bool[2, 1, {queries}, 11] keep, float[2, 1, 1, 11] bias, float[4, 1, 1] gains)
            => (float[2, 4, {queries}, 8] y) {{
            {CONSTANTS}
            wide = Constant<value_ints = [2, 2, 2, 11, 8]>()
            joined = Constant<value_ints = [2, 4, 11, 8]>()
            k2 = Expand(k, wide) k3 = Reshape(k2, joined) k4 = Transpose<perm = [0, 1, 3, 2]>(k3)
            v2 = Expand(v, wide) v3 = Reshape(v2, joined)
            k5 = Mul(k4, half) q2 = Mul(half, q)
            s = MatMul(q2, k5)
            {steps}
            y = MatMul(p, v3)
        }}"""
    )


def compile_and_check(steps, queries):
    model = model_of(steps, queries)
    compiled = tw.compile(model)
    feeds = {x.name: floats(*x.shape) for x in compiled.inputs}
    feeds["keep"] = feeds["keep"] > 0
    feeds["keep"][0, 0, 0], feeds["keep"][1, 0, 0] = False, True
    assert_agree(compiled.run(feeds), reference_session(model).run(None, feeds), 2e-3)
    return compiled


@pytest.mark.parametrize(
    ("spelling", "queries"), [(name, 2 + 7 * (i % 2)) for i, name in enumerate(SPELLINGS)]
)
def test_each_spelling_is_one_node(spelling, queries):
    compiled = compile_and_check(SPELLINGS[spelling], queries)
    assert {kernel.implementation for kernel in compiled.kernels} - {"loops"} == {"attention"}


@pytest.mark.parametrize(
    "steps", ["a = Relu(s) p = Softmax(a)", "p = Softmax<axis = 2>(s)", "w = Softmax(s) p = Exp(w)"]
)
def test_other_steps_stay_as_they_are(steps):
    compiled = compile_and_check(steps, 3)
    assert "attention" not in [kernel.implementation for kernel in compiled.kernels]


@pytest.mark.parametrize("queries", [3, 9])
def test_a_cleared_row_is_zero_whatever_its_query(queries):
    model = parse(
        f"""g (float[{queries}, 8] q, float[8, 5] k, float[5, 4] v, bool[{queries}, 1] skip)
            => (y) {{
            {CONSTANTS}
            s = MatMul(q, k) w = Softmax(s) p = Where(skip, zero, w) y = MatMul(p, v)
        }}"""
    )
    compiled = tw.compile(model)
    assert compiled.kernels[-1].implementation == "attention"
    feeds = {x.name: floats(*x.shape) for x in compiled.inputs}
    feeds["skip"] = np.arange(queries)[:, None] == 1
    feeds["q"][:2] = np.nan
    assert_agree(compiled.run(feeds), reference_session(model).run(None, feeds))


def test_a_cache_is_copied_once_and_never_transposed():
    model = parse(
        """g (float[1, n, 2, 8] x, float[1, 2, past, 8] cache)
            => (float[1, 2, n, 8] y, float[1, 2, total, 8] present) {
            fresh = Transpose<perm = [0, 2, 1, 3]>(x)
            present = Concat<axis = 2>(cache, fresh)
            keys = Transpose<perm = [0, 1, 3, 2]>(present)
            s = MatMul(fresh, keys)
            p = Softmax(s)
            y = MatMul(p, present)
        }"""
    )
    compiled = tw.compile(model)
    assert [kernel.implementation for kernel in compiled.kernels] == ["loops", "attention"]
    feeds = {"x": floats(1, 1, 2, 8), "cache": floats(1, 2, 30, 8)}
    assert_agree(compiled.run(feeds), reference_session(model).run(None, feeds))
