"""`precision` rounds the operands of products, but only on targets that gain by it."""

import re

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from programs import tilewright
from quantized_models import assemble
from rounded_products import PRODUCTS, assert_agrees, rounded_product
from samples import save

ARM = "llvm -mtriple=aarch64-linux-gnu -mcpu="
X86 = "llvm -mtriple=x86_64-linux-gnu -mcpu="


def matmul(rows):
    x, w = np.ones((rows, 384), np.float32), np.ones((384, 384), np.float32)
    return assemble([make_node("MatMul", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": w})


@pytest.mark.parametrize(
    ("target", "rows", "instruction", "share"),
    [
        (X86 + "cooperlake", 128, r"vdpbf16ps.*%zmm", 0.5),
        (X86 + "znver4", 128, r"vdpbf16ps.*%zmm", 0.5),
        (ARM + "neoverse-n2", 128, r"bfmmla", 0.4),
        (ARM + "neoverse-n2", 1, r"bfdot", 0.3),
    ],
)
def test_the_inner_loop_multiplies_bfloat16_in_registers(target, rows, instruction, share):
    model = tw.compile(matmul(rows), target=target, precision="bfloat16")
    assert model.kernels[0].implementation.endswith(", bfloat16")
    loops = re.findall(r"^(\.LBB\w+):((?:\n\s.*)*?\s\1)$", model.source("asm"), re.MULTILINE)
    loop = max((body for _, body in loops), key=lambda body: len(re.findall(instruction, body)))
    assert len(re.findall(instruction, loop)) > share * loop.count("\n")
    assert not re.search(r"\(%rsp\).*%zmm|%zmm\d+, -?\d*\(|[qd]\d+, \[sp", loop)


@pytest.mark.parametrize(
    ("target", "precision"),
    [
        (X86 + "znver3", "bfloat16"),
        (X86 + "sapphirerapids", "bfloat16"),
        (X86 + "znver4", "float16"),
        (ARM + "neoverse-n2", "tf32"),
    ],
)
def test_nothing_is_rounded_without_a_gain(target, precision):
    plain, allowed = (tw.compile(matmul(16), target=target, precision=p) for p in (None, precision))
    assert allowed.source("loops") == plain.source("loops")
    assert "bf" not in plain.source("loops")


@pytest.mark.parametrize("name", PRODUCTS)
def test_the_host_rounds_exactly_where_it_says_so(name):
    model, feeds, rounded, exact = rounded_product(name)
    compiled = tw.compile(model, precision="bfloat16")
    rounds = any(kernel.implementation.endswith("bfloat16") for kernel in compiled.kernels)
    assert_agrees(compiled.run(feeds)[0], rounded if rounds else exact)


def test_an_unknown_precision_is_refused():
    with pytest.raises(tw.InvalidInput, match='"bf16"; use one of tf32, float16, bfloat16'):
        tw.compile(matmul(1), precision="bf16")


@pytest.mark.usefixtures("workdir")
def test_the_command_takes_a_precision():
    save(matmul(16))
    options = ("--target", X86 + "cooperlake", "--precision", "bfloat16", "--emit", "loops")
    assert "vdpbf16ps(" in tilewright("compile", "model.onnx", *options)
