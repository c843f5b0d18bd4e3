"""Products that round their rows to multiply blocks of integers."""

import numpy as np
import pytest

import tilewright as tw
from block_products import BLOCK_PRODUCTS, block_product, exact_rows
from rounded_products import assert_agrees
from targets import RUNNABLE_TARGETS


@pytest.mark.parametrize("name", BLOCK_PRODUCTS)
@pytest.mark.parametrize("target", RUNNABLE_TARGETS[:2])
def test_only_the_rows_are_rounded(name, target):
    source, weights = block_product(name)
    model = tw.compile(source, target=target)
    assert [kernel.implementation for kernel in model.kernels] == ["matmul, blocks"]
    for count in (0, 1, 3, 29):
        x = exact_rows(count + 1, len(weights))[:count]
        (y,) = model.run({"x": x})
        assert y.shape == (count, weights.shape[1])
        if count:
            assert_agrees(y, x @ weights)

    x = np.random.default_rng(0).standard_normal((11, len(weights)), np.float32)
    x[1], x[2, 5], x[3] = 0, np.nan, 1e-42
    (y,) = model.run({"x": x})
    assert np.isnan(y[2]).all()
    x, y = np.delete(x, 2, 0), np.delete(y, 2, 0)
    bound = np.abs(x).max(1, keepdims=True) / 254 * np.abs(weights).sum(0)
    assert (np.abs(y - x @ weights) <= bound + 1e-30).all()


def test_a_row_gives_the_same_result_alone_as_among_others():
    source, weights = block_product("4 bits")
    model = tw.compile(source)
    x = np.random.default_rng(0).standard_normal((30, len(weights)), np.float32)
    (together,) = model.run({"x": x})
    assert_agrees(model.run({"x": x[7:8]})[0], together[7:8])


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [
        ("x86_64-linux-gnu -mcpu=znver3", "vpaddw"),
        ("x86_64-linux-gnu -mcpu=znver4", "vpdpbusd"),
        ("aarch64-linux-gnu -mcpu=cortex-a77", "sdot"),
    ],
)
def test_each_machine_uses_its_multiplier_of_bytes(cpu, instruction):
    model = tw.compile(block_product("4 bits")[0], target=f"llvm -mtriple={cpu}", dims={"n": 1})
    assert f"\t{instruction}" in model.source("asm")
