"""`tilewright verify`."""

import numpy as np
import pytest

from programs import tilewright
from samples import WEIGHTS, X, dense, dense_of, parse, save

INPUT = ("--input", "x=x.npy")


@pytest.fixture(autouse=True)
def files(workdir):
    save(dense())
    np.save("x.npy", X)


def test_the_builds_of_a_sound_model_agree_on_made_up_inputs():
    assert tilewright("verify", "model.onnx") == "2 tensors agree with the plain build\n"


def test_made_up_inputs_that_do_not_suit_the_model_are_owned_up_to():
    save(parse("g (float[n] x) => (y) <int64[1] s = {999}> { y = Reshape(x, s) }"))
    assert "made up" in tilewright("verify", "model.onnx", status=1)
    np.save("x.npy", X[0])
    assert "made up" not in tilewright("verify", "model.onnx", *INPUT, status=1)


def test_both_builds_draw_the_same_random_numbers():
    save(
        parse("""
        g (float[40] x) => (float[40] y, float[3, 40] z) <int64 n = {3}> {
            a = RandomNormalLike(x)
            z = Loop(n, "") <body = b (int64 i, bool go) => (bool go, float[40] row) {
                row = RandomUniformLike(x) }>
            b = RandomUniformLike(a)
            y = Add(a, b)
        }""")
    )
    assert "4 tensors agree" in tilewright("verify", "model.onnx")


def test_the_first_node_on_which_the_builds_differ_is_named():
    """Folding the scale into the weights overflows, where the plain build stays finite."""
    save(
        parse("""
        g (float[1, 1, 1, 1] x) => (float[1, 1, 1, 1] y)
                <float[1, 1, 1, 1] w = {1e30}, float[1, 1, 1, 1] s = {1e30}> {
            [first] a = Abs(x)
            [second] b = Conv(a, w)
            [third] c = Mul(b, s)
            [fourth] y = Neg(c)
        }""")
    )
    np.save("x.npy", np.full((1, 1, 1, 1), 1e-30, np.float32))
    error = tilewright("verify", "model.onnx", *INPUT, status=1)
    assert '"c", from node "third"' in error
    assert "inf" in error


def test_expected_values_may_include_inner_tensors():
    np.savez("right.npz", y=dense_of(X), product=X @ WEIGHTS)
    assert "2 tensors agree" in tilewright(
        "verify", "model.onnx", *INPUT, "--expected", "right.npz"
    )
    np.savez("wrong.npz", y=dense_of(X) + 1, product=X @ WEIGHTS + np.float32([[0, 0], [5, 0]]))
    error = tilewright("verify", "model.onnx", *INPUT, "--expected", "wrong.npz", status=1)
    assert '"product", from node "layer": 1 of 4 elements differ; at [1, 0] it is 41' in error


def test_a_library_is_compared_with_expected_outputs_at_a_tolerance():
    tilewright("compile", "model.onnx", "-o", "model.so")
    np.savez("near.npz", y=dense_of(X) * 1.01)
    command = ("verify", "model.so", *INPUT, "--expected", "near.npz")
    assert '"y"' in tilewright(*command, status=1)
    assert "1 tensor agrees" in tilewright(*command, "--tolerance", "0.02")
    assert "--expected" in tilewright("verify", "model.so", status=2)


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        ({"y": np.full((2, 2), np.nan, np.float32)}, "should be nan"),
        ({"y": dense_of(X)[:1]}, "should be float32[1, 2]"),
        ({"y": dense_of(X).astype(np.float64)}, "should be float64"),
        ({"produkt": X}, 'did you mean "product"'),
        ({}, "holds no arrays"),
    ],
)
def test_what_cannot_be_compared_does_not_pass(expected, message):
    np.savez("bad.npz", **expected)
    assert message in tilewright("verify", "model.onnx", *INPUT, "--expected", "bad.npz", status=1)
