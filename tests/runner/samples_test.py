"""The sizes and values that `bench`, `profile` and `tune` choose, and whom a kernel blames."""

import json

import numpy as np
import onnx
import pytest

import tilewright as tw
from onnx_models import floats, parse, with_constants
from programs import tilewright

DECODER = """
    g (float[batch, new, 4] x, float[batch, past, 4] cache, float[batch, total] mask)
        => (float[?, ?] y) <int64[1] last = {2}> {
      all = Concat<axis = 1>(cache, x)
      sums = ReduceSum<keepdims = 0>(all, last)
      y = Mul(sums, mask)
    }"""


def passing(declaration):
    return parse(f"g ({declaration} x) => (bool[] y) {{ y = Cast<to = 9>(x) }}")


@pytest.mark.parametrize(
    ("declaration", "shape"),
    [
        ("float[3, h, w]", (3, 224, 224)),
        ("uint8[h, w, 3]", (224, 224, 3)),
        ("float[n, h, w, 3]", (1, 224, 224, 3)),
        ("float[n, 32, h, w]", (1, 32, 64, 64)),
        ("int64[n, tokens]", (1, 128)),
        ("float[sequence, batch, 8]", (128, 1, 8)),
        ("float[n, samples]", (1, 16000)),
        ("float[n, 80, frames]", (1, 80, 128)),
    ],
)
def test_a_size_suits_its_place(declaration, shape):
    assert tw.compile(passing(declaration)).sample_inputs()["x"].shape == shape


def test_sizes_that_are_tied_together_are_found():
    model = tw.compile(parse(DECODER))
    for given in ({}, {"x": floats(2, 5, 4)}, {"cache": floats(1, 0, 4)}):
        shapes = {name: array.shape for name, array in model.sample_inputs(given).items()}
        assert shapes["mask"][1] == shapes["x"][1] + shapes["cache"][1] > 1
        assert all(shapes[name] == array.shape for name, array in given.items())


def test_given_sizes_of_one_name_may_differ():
    model = parse(
        "g (float[b, n] x, float[b, n] z, float[b] w) => (y) { y = Concat<axis = 1>(x, z) }"
    )
    made = tw.compile(model).sample_inputs({"x": floats(2, 3), "z": floats(2, 5)})
    assert {name: x.shape for name, x in made.items()} == {"x": (2, 3), "z": (2, 5), "w": (2,)}


def test_a_length_stays_within_a_table():
    model = parse("""
        g (float[batch, n, 2] x, float[40, 2] table) => (float[?, ?, ?] y) <int64[1] zero = {0}> {
          n = Shape<start = 1, end = 2>(x)
          places = Slice(table, zero, n)
          y = Add(x, places)
        }""")
    compiled = tw.compile(with_constants(model, {"table": floats(40, 2)}))
    assert 1 < compiled.benchmark().sizes["n"] <= 40


def test_lengths_and_scales_ask_for_real_work():
    model = parse("""
        g (int64[b, n] ids, int64[b] lengths, float[3] scales) => (int64[?, ?] y, float[3] z) {
          y = Add(ids, lengths)
          z = Neg(scales)
        }""")
    made = tw.compile(model).sample_inputs()
    assert made["lengths"].tolist() == [made["ids"].shape[1]]
    assert made["scales"].tolist() == [1, 1, 1]


def test_a_model_that_takes_no_made_up_input_asks_for_real_ones():
    model = parse("g (float[1] x, int64[n] at) => (float[?] y) { [pick] y = Gather(x, at) }")
    with pytest.raises(tw.InvalidInput, match=r'"pick".*out of range.*give real ones'):
        tw.compile(model).profile()


def test_the_commands_say_what_they_chose(workdir):
    onnx.save(parse(DECODER), "model.onnx")
    np.savez("in.npz", x=floats(2, 5, 4), cache=floats(2, 3, 4))
    assert "chose the sizes batch=1, new=128, past=128, total=256" in tilewright(
        "bench", "model.onnx"
    )
    report = json.loads(tilewright("profile", "model.onnx", "--inputs", "in.npz", "--json"))
    assert report["chosen_sizes"] == {"total": 8}
    tuning = ["--records", "r.jsonl", "--trials", "1", "--threads", "1", "--inputs", "in.npz"]
    assert "sizes batch=2, new=5, past=3, total=8" in tilewright("tune", "model.onnx", *tuning)


def test_a_kernel_blames_the_nodes_whose_work_it_does():
    model = parse("""
        g (float[8, 16] x, float[16, 16] u, float[16, 16] v, float[16] b) => (float[?, ?, ?] y)
            <int64[3] heads = {8, 4, 4}> {
          [first] p = MatMul(x, u)  [first_bias] q = Add(p, b)  q4 = Reshape(q, heads)
          [second] r = MatMul(x, v)  [second_bias] s = Add(r, b)  s4 = Reshape(s, heads)
          [negate] n = Neg(q4)
          [meet] y = MatMul(n, s4)
        }""")
    weights = {"u": floats(16, 16), "v": floats(16, 16), "b": floats(16)}
    joint, *others = tw.compile(with_constants(model, weights)).kernels
    assert set(joint.nodes) == {"first", "first_bias", "second", "second_bias"}
    assert not set(joint.nodes) & {node for kernel in others for node in kernel.nodes}
    assert others[-1].nodes[0] == "meet"
