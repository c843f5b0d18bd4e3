"""ONNX Runtime's mixtures of experts, against its own kernels."""

import numpy as np
import pytest

import tilewright as tw
from microsoft_models import check_node, integers, node_model, scales
from onnx_models import assert_agree, floats, reference_session

EXPERTS, WIDTH, INNER = 4, 64, 32
SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "swiglu_limit": 1.5,
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
}
COMMON = {"k": 2, "fixed": range(2, 14), "sizes": {0: "bs", 1: "t"}}


def tokens():
    return [floats(2, 3, WIDTH), floats(6, EXPERTS)]


def layer(outputs, inputs):
    return [floats(EXPERTS, outputs, inputs) / 8, floats(EXPERTS, outputs)]


@pytest.mark.parametrize(
    "attributes",
    [
        {"activation_type": "relu"},
        {"activation_type": "gelu", "normalize_routing_weights": 1},
        {"activation_type": "silu"},
        SWIGLU,
    ],
)
def test_experts(attributes):
    first = layer(INNER * (1 + (attributes is SWIGLU)), WIDTH)
    check_node("MoE", tokens() + first + layer(WIDTH, INNER), **COMMON, **attributes)


@pytest.mark.parametrize("fusion", [0, 2])
def test_gates_may_lie_apart_from_what_they_multiply(fusion):
    inputs, first, second = tokens(), layer(2 * INNER, WIDTH), layer(WIDTH, INNER)
    model, feeds = node_model("MoE", inputs + first + second, **COMMON, **SWIGLU)
    expected = reference_session(model).run(None, feeds)
    gates, factors = ([x[:, i::2] for x in first] for i in (0, 1))
    halves = [np.concatenate(pair, 1) for pair in zip(gates, factors, strict=True)]
    layers = halves + second if fusion else gates + second + factors
    model, _ = node_model("MoE", inputs + layers, **COMMON, **SWIGLU | {"swiglu_fusion": fusion})
    assert_agree(tw.compile(model).run(feeds), expected)


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros", "normalize", "has_shares"),
    [
        (4, 16, False, 0, False),
        (4, 16, True, 1, True),
        (8, 0, False, 1, False),
        (4, 0, True, 0, True),
    ],
)
def test_quantized_experts(bits, block, has_zeros, normalize, has_shares):
    operands = dict(enumerate(tokens()))
    for i, (outputs, inputs) in enumerate([(2 * INNER, WIDTH), (WIDTH, INNER)]):
        shape = (EXPERTS, outputs, inputs // block) if block else (EXPERTS, outputs)
        operands[2 + 3 * i] = integers(np.uint8, EXPERTS, outputs, inputs * bits // 8)
        operands[3 + 3 * i] = scales(*shape) * 16 / 2**bits
        operands[4 + 3 * i] = floats(EXPERTS, outputs)
        if has_zeros:
            operands[11 + i] = integers(np.uint8, *shape[:-1], shape[-1] * bits // 8)
    if has_shares:
        operands[14] = scales(6, EXPERTS)
    attributes = {"expert_weight_bits": bits, "block_size": block}
    attributes["normalize_routing_weights"] = normalize
    check_node("QMoE", operands, **COMMON, **SWIGLU, **attributes)
