"""Random operators, against the distributions that they promise."""

import math

import numpy as np
import pytest

import tilewright as tw
from onnx_models import parse

COUNT = 100_000
# A right generator strays further from its distribution once in 1e13 tries, by the inequality of
# Dvoretzky, Kiefer and Wolfowitz.
SLACK = 4 / math.sqrt(COUNT)


def model_of(nodes, inputs="", outputs="y", **options):
    return tw.compile(parse(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", opset=22), **options)


@pytest.mark.parametrize(("code", "dtype"), [(1, "float32"), (10, "float16"), (11, "float64")])
def test_uniform_and_normal_numbers_follow_their_distributions(code, dtype):
    nodes = f"""u = RandomUniform<shape = [{COUNT}], low = -1.0, high = 3.0, dtype = {code}>()
        n = RandomNormalLike<mean = 1.0, scale = 2.0>(u)"""
    uniform, normal = model_of(nodes, outputs="u, n").run({})
    assert uniform.dtype == normal.dtype == dtype
    assert -1 <= uniform.min() < uniform.max() < 3
    for x in np.linspace(-1, 3, 9):
        assert abs((uniform < x).mean() - (x + 1) / 4) < SLACK
        assert abs((normal < 1 + 2 * x).mean() - (1 + math.erf(x / math.sqrt(2))) / 2) < SLACK
    assert abs(np.corrcoef(uniform, normal)[0, 1]) < 2 * SLACK


def test_every_node_iteration_and_run_draws_anew():
    nodes = """a = RandomUniformLike(x) b = RandomUniformLike(x) n = Constant<value_int = 3>()
        c = Loop(n, "") <body = b (int64 i, bool go) => (bool go, double[?] row) {
            row = RandomUniformLike(x) }>"""
    model = model_of(nodes, "double[k] x", "a, b, c")
    numbers = [y.ravel() for _ in range(2) for y in model.run({"x": np.zeros(50)})]
    assert len(np.unique(np.concatenate(numbers))) == 2 * 5 * 50


def test_a_seed_fixes_the_numbers_in_every_build():
    def draw(seed, **options):
        nodes = f"y = RandomUniform<shape = [300, 300], seed = {seed}>()"
        return model_of(nodes, **options).run({})[0]

    first = draw(1.0, threads=2)
    assert (first == draw(1.0, threads=1, optimize="none")).all()
    assert (first != draw(2.0)).mean() > 0.99


def test_bernoulli_meets_each_chance():
    chances = np.float32([0, 0.1, 0.5, 1])
    model = model_of("y = Bernoulli<dtype = 9>(x)", "float[n, 4] x")
    shares = model.run({"x": np.tile(chances, (COUNT, 1))})[0].mean(0)
    np.testing.assert_allclose(shares, chances, atol=SLACK)
    assert (shares[0], shares[3]) == (0, 1)


def test_multinomial_draws_classes_by_their_softmax():
    chances = np.array([[0, 0.2, 0.8, 0], [0.4, 0, 0.1, 0.5]])
    with np.errstate(divide="ignore"):
        logits = (np.log(chances) + 1000).astype(np.float32)
    model = model_of(f"y = Multinomial<sample_size = {COUNT}>(x)", "float[n, k] x")
    (samples,) = model.run({"x": logits})
    shares = np.array([np.bincount(row, minlength=4) for row in samples]) / COUNT
    assert samples.dtype == np.int32
    np.testing.assert_allclose(shares, chances, atol=SLACK)
    assert not shares[chances == 0].any()
