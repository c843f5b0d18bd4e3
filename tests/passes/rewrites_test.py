"""Each graph pass keeps the results, and leaves the kernels that it is there for."""

import numpy as np
import pytest
from onnx import numpy_helper

import tilewright as tw
from onnx_models import assert_agree, parse, reference_session


def kernels(text, **weights):
    """The operators of each kernel, once the results are known to be right."""
    random = np.random.default_rng(0)
    model = parse(text, opset=17)
    for name, shape in weights.items():
        values = random.uniform(0.1, 1, shape) * (
            1 if name == "variance" else random.choice([-1, 1], shape)
        )
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    compiled = tw.compile(model)
    feeds = {x.name: random.standard_normal(x.shape, np.float32) for x in compiled.inputs}
    assert_agree(compiled.run(feeds), reference_session(model).run(None, feeds))
    return [list(kernel.ops) for kernel in compiled.kernels]


def test_dead_and_repeated_nodes_cost_nothing():
    found = kernels(
        """g (float[8, 16] x) => (float[8, 16] y) {
            dead = Softmax(x)
            a = MatMul(x, w)
            b = MatMul(x, w)
            y = Mul(a, b)
        }""",
        w=(16, 16),
    )
    assert found == [["matmul", "multiply"]]


def test_a_batch_norm_leaves_only_a_bias():
    found = kernels(
        """g (float[1, 8, 1, 1] x) => (float[1, 4, 1, 1] y) {
            c = Conv(x, w)
            y = BatchNormalization(c, scale, bias, mean, variance)
        }""",
        w=(4, 8, 1, 1),
        scale=4,
        bias=4,
        mean=4,
        variance=4,
    )
    assert len(found) == 1
    assert "multiply" not in found[0]


def test_weights_with_two_users_are_scaled_for_one_only():
    kernels(
        """g (float[1, 8, 5, 5] x, float[1, 8, 5, 5] u)
        => (float[1, 4, 5, 5] y, float[1, 4, 5, 5] z) {
            c = Conv(x, w)
            y = BatchNormalization(c, scale, bias, mean, variance)
            z = Conv(u, w)
        }""",
        w=(4, 8, 1, 1),
        scale=4,
        bias=4,
        mean=4,
        variance=4,
    )


def test_zero_padding_joins_the_convolution():
    found = kernels(
        """g (float[1, 4, 6, 7] x) => (float[1, 4, 7, 6] y)
        <int64[8] pads = {0, 0, 1, 0, 0, 0, 2, 1}> {
            p = Pad(x, pads)
            y = Conv(p, w)
        }""",
        w=(4, 4, 3, 3),
    )
    assert not any("pad" in ops for ops in found)


@pytest.mark.parametrize(
    ("op", "body"),
    [
        (
            "normalize",
            """m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  s = Pow(d, two)
            v = ReduceMean<axes=[-1]>(s)  e = Add(v, epsilon)  r = Sqrt(e)  y = Div(d, r)""",
        ),
        (
            "normalize",
            """s = Mul(x, x)  v = ReduceMean<axes=[-1]>(s)  e = Add(epsilon, v)  r = Sqrt(e)
            i = Div(one, r)  y = Mul(x, i)""",
        ),
        (
            "softmax",
            """m = ReduceMax<axes=[-1]>(x)  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, last)
            y = Div(e, s)""",
        ),
    ],
    ids=["layer norm", "RMS norm", "softmax"],
)
def test_a_spelled_out_operator_is_recognized(op, body):
    constants = "float one = {1}, float two = {2}, float epsilon = {0.01}, int64[1] last = {-1}"
    assert kernels(f"g (float[5, 24] x) => (float[5, 24] y) <{constants}> {{ {body} }}") == [[op]]


def test_a_mean_over_another_axis_is_no_layer_norm():
    kernels("""g (float[6, 6] x) => (float[6, 6] y) <float epsilon = {0.01}> {
        m = ReduceMean<axes=[0]>(x)  d = Sub(x, m)  s = Mul(d, d)
        v = ReduceMean<axes=[1]>(s)  e = Add(v, epsilon)  r = Sqrt(e)  y = Div(d, r)
    }""")


def test_sibling_products_become_one():
    found = kernels(
        """g (float[9, 32] x) => (float[9, 2, 8] y) <int64[3] heads = {9, 2, 8}> {
            a = MatMul(x, u)  q = Reshape(a, heads)
            b = MatMul(x, v)  k = Reshape(b, heads)
            c = MatMul(x, w)  r = Reshape(c, heads)
            y = Max(q, k, r)
        }""",
        u=(32, 16),
        v=(32, 16),
        w=(32, 16),
    )
    assert sum(ops.count("matmul") for ops in found) == 1


def test_a_residual_block_is_its_convolutions():
    found = kernels(
        """g (float[1, 3, 16, 16] x) => (float[1, 16, 1, 1] y) {
            a = Conv<pads=[1, 1, 1, 1]>(x, u)
            s = Sigmoid(a)
            silu = Mul(a, s)
            b = Conv(silu, w)
            sum = Add(b, silu)
            h = HardSwish(sum)
            y = GlobalAveragePool(h)
        }""",
        u=(16, 3, 3, 3),
        w=(16, 16, 1, 1),
    )
    assert len(found) == 3


def test_squeeze_excite_scaling_needs_no_pass_of_its_own():
    found = kernels(
        """g (float[1, 3, 8, 8] x) => (float[1, 16, 1, 1] y) {
            a = Conv(x, u)
            mean = GlobalAveragePool(a)
            gate = Sigmoid(mean)
            scaled = Mul(a, gate)
            b = Conv(scaled, w)
            y = GlobalMaxPool(b)
        }""",
        u=(16, 3, 1, 1),
        w=(16, 16, 1, 1),
    )
    assert len(found) == 4


def test_parts_are_written_into_their_concatenation():
    found = kernels(
        """g (float[5, 8] x, float[5, 8] z) => (float[5, 4] y) {
            a = MatMul(x, u)
            b = MatMul(z, v)
            c = Concat<axis=1>(a, b)
            y = MatMul(c, w)
        }""",
        u=(8, 7),
        v=(8, 18),
        w=(25, 4),
    )
    assert found == [["matmul"]] * 3


def test_a_part_may_be_an_output_and_appear_twice():
    kernels(
        """g (float[5, 8] x) => (float[5, 22] y, float[5, 7] a) {
            a = MatMul(x, u)
            y = Concat<axis=1>(a, x, a)
        }""",
        u=(8, 7),
    )


def test_a_group_norm_between_convolutions_keeps_their_layout():
    found = kernels(
        """g (float[2, 3, 9, 7] x) => (float[2, 4, 1, 1] y)
        <int64[3] grouped = {0, 3, -1}, float[3] ones = {1, 1, 1}, float[3] zeros = {0, 0, 0}> {
            a = Conv<pads=[1, 1, 1, 1]>(x, u)
            shape = Shape(a)
            b = Reshape(a, grouped)
            c = InstanceNormalization(b, ones, zeros)
            d = Reshape(c, shape)
            e = Conv(d, w)
            y = GlobalMaxPool(e)
        }""",
        u=(12, 3, 3, 3),
        w=(4, 12, 1, 1),
    )
    assert sum(ops.count("transpose") + ops.count("layout_transform") for ops in found) == 1
