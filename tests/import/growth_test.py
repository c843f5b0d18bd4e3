"""What the compiler makes of a long or wide graph grows no faster than that graph."""

import numpy as np
import pytest

import tilewright as tw
from onnx_models import assert_agree, floats, parse, reference_session

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] back = {-1},
    int64[1] far = {9223372036854775807}, int64[1] most = {50}, int64[4] pads = {3, 0, 9, 0},
    float[2] scales = {1.1, 1}>"""

# Each makes x{j} of x{i}, and of an input of its own.
STEPS = {
    "slices": "x{j} = Slice(x{i}, one, far)",
    "strides": """a{i} = Slice(x{i}, one, back, zero, two) b{i} = Concat<axis = 0>(a{i}, x{i})
                  x{j} = Slice(b{i}, two, most)""",
    "resizes": "a{i} = Resize(x{i}, , scales) x{j} = Slice(a{i}, two, most)",
    "concatenations": "x{j} = Concat<axis = 0>(x{i}, z{i})",
    "broadcasts": "x{j} = Add(x{i}, z{i})",
}


def chain(step, count):
    extra = "".join(f", float[n{i}, 2] z{i}" for i in range(count) if "z{i}" in step)
    nodes = " ".join(step.format(i=i, j=i + 1) for i in range(count))
    return parse(f"g (float[n, 2] x0{extra}) => (x{count}) {CONSTANTS} {{ {nodes} }}")


def check(model, feeds):
    compiled = tw.compile(model)
    assert_agree(compiled.run(feeds), reference_session(model).run(None, feeds))
    return compiled


def count_functions(compiled):
    return compiled.source("loops").count("function ")


@pytest.mark.parametrize("kind", STEPS)
def test_formulas_of_sizes_stay_short(kind):
    short, long = (len(str(tw.import_model(chain(STEPS[kind], n)))) for n in (32, 128))
    assert long < 6 * short
    model = chain(STEPS[kind], 20)
    rows = {"broadcasts": (45, 1)}.get(kind, (45, 2, 0))
    check(model, {x.name: floats(rows[i % len(rows)], 2) for i, x in enumerate(model.graph.input)})


def test_the_parts_of_a_wide_concatenation_share_their_code():
    names = [f"x{i}" for i in range(100)]
    inputs = ", ".join(f"float[2, n_{name}] {name}" for name in names)
    model = parse(f"g ({inputs}) => (y) {{ y = Concat<axis = 1>({', '.join(names)}) }}")
    compiled = check(model, {name: floats(2, i % 4) for i, name in enumerate(names)})
    assert count_functions(compiled) < 30


@pytest.mark.parametrize("index", ["{i}", "-{j}"])
def test_steps_that_read_different_rows_share_their_code(index):
    step = "at{i} = Constant<value_int = " + index + ">() row{i} = Gather<axis = 1>(x, at{i})"
    step += " a{i} = MatMul(h{i}, w) b{i} = Add(a{i}, row{i}) h{j} = Tanh(b{i})"
    nodes = " ".join(step.format(i=i, j=i + 1) for i in range(12))
    inputs = "float[2, t, 8] x, float[2, 8] h0, float[8, 8] w"
    feeds = {"x": floats(2, 13, 8), "h0": floats(2, 8), "w": floats(8, 8) / 4}
    assert count_functions(check(parse(f"g ({inputs}) => (h12) {{ {nodes} }}"), feeds)) < 6


def test_a_loop_copies_neither_what_it_hands_on_nor_what_it_lengthens():
    model = parse("""
        g (int64 n, float[m, 4] x, float[1, 1] start) => (float[m, 4] same, float[1, ?] all)
                <int64[1] first = {0}> {
            same, all = Loop(n, "", x, start) <body = step (int64 i, bool go, float[m, 4] p,
                    float[1, ?] q) => (bool more, float[m, 4] r, float[1, ?] s) {
                more = Identity(go)
                r = Identity(p)
                at = Unsqueeze(i, first)
                row = Gather(p, at)
                s = Concat<axis = 1>(q, row)
            }>
        }""")
    compiled = check(model, {"n": np.array(30), "x": floats(30, 4), "start": floats(1, 1)})
    assert "concat" not in compiled.source("graph")
    assert compiled.source("loops").count("copy(") == 4  # The start, a row, and the two outputs.


def test_a_quantized_product_takes_a_depth_whose_sum_passes_32_bits():
    model = parse("""
        g (uint8[2, k] a, uint8[k, 2] b) => (y) <float scale = {0.5}, uint8 zero = {3}> {
            left = DequantizeLinear(a, scale, zero)
            right = DequantizeLinear(b, scale, zero)
            y = MatMul(left, right)
        }""")
    compiled = tw.compile(model)
    for depth in (9, 70_000):
        a, b = (np.random.randint(200, 256, s, np.uint8) for s in ((2, depth), (depth, 2)))
        expected = (a - 3.0) @ (b - 3.0) / 4
        assert_agree(compiled.run({"a": a, "b": b}), [expected.astype(np.float32)])


def test_a_slice_may_start_past_32_bits():
    model = parse("""g (uint8[n] x) => (y) <int64[1] start = {2147483650},
        int64[1] end = {2147483652}> { y = Slice(x, start, end) }""")
    compiled = tw.compile(model)
    x = np.zeros(2**31 + 9, np.uint8)  # Its pages are never touched.
    x[2**31 + 2 : 2**31 + 4] = 5, 6
    assert [compiled.run({"x": x[:n]})[0].tolist() for n in (None, 9)] == [[5, 6], []]
