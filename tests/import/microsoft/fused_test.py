"""ONNX Runtime's fused activations, products and norms, against its own kernels."""

import numpy as np
import pytest

import tilewright as tw
from microsoft_models import check_node, integers, node_model, scales
from onnx_models import assert_agree, floats, reference_session


@pytest.mark.parametrize(
    ("op", "has_bias", "attributes"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_gelu(op, has_bias, attributes):
    check_node(op, [3 * floats(2, 3, 20), floats(20)][: 1 + has_bias], **attributes)


@pytest.mark.parametrize(
    ("left", "right", "attributes"),
    [
        ((2, 3, 4), (4, 5), {"alpha": 0.5}),
        ((2, 4, 3), (2, 5, 4), {"transA": 1, "transB": 1}),
        ((3, 2, 6, 4), (4, 2, 6, 5), {"transBatchA": 1, "transBatchB": 1}),
        ((4, 2, 3), (5, 2, 4), {"transA": 1, "transB": 1, "transBatchA": 1, "transBatchB": 1}),
        ((4,), (5, 4), {"transA": 1, "transB": 1}),
    ],
)
def test_fused_matmul(left, right, attributes):
    check_node("FusedMatMul", [floats(*left), floats(*right)], **attributes)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", {}),
        ("LeakyRelu", {"alpha": 0.2}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("Selu", {"alpha": 1.5, "gamma": 1.2}),
        ("ParametricSoftplus", {"alpha": 1.5, "beta": 0.5}),
    ],
)
def test_fused_gemm(activation, parameters):
    attributes = {f"activation_{name}": value for name, value in parameters.items()}
    operands = [floats(3, 4), floats(5, 4), floats(5)]
    check_node("FusedGemm", operands, activation=activation, transB=1, beta=2.0, **attributes)


@pytest.mark.parametrize(
    ("attributes", "adds"),
    [
        ({"activation": "Relu"}, True),
        ({}, True),
        ({"activation": "Clip", "activation_params": [-0.5, 2.0]}, False),
        ({"activation": "HardSigmoid", "activation_params": [0.1, 0.3]}, False),
    ],
)
def test_fused_conv_is_one_kernel(attributes, adds):
    operands = [floats(2, 4, 5, 5), floats(6, 2, 1, 1), floats(6), floats(2, 6, 5, 5)]
    compiled = check_node("FusedConv", operands[: 3 + adds], fixed=(1, 2), group=2, **attributes)
    assert sum(kernel.ops != ["layout_transform"] for kernel in compiled.kernels) == 1


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float16, 2e-3)])
@pytest.mark.parametrize("center", [False, True])
def test_skip_norm_gives_its_sum_too(center, dtype, tolerance):
    op = "SkipLayerNormalization" if center else "SkipSimplifiedLayerNormalization"
    operands = [floats(2, 3, 20) + 1, floats(2, 3, 20), *floats(2 + center, 20)]
    operands = [x.astype(dtype) for x in operands]
    check_node(op, operands, tolerance, outputs=[0, 3], sizes={0: "bs", 1: "ct"}, epsilon=0.1)


@pytest.mark.parametrize("skip", [(1, 3, 20), (3, 20)])
def test_skip_norm_broadcasts_over_the_batch(skip):
    check_node("SkipLayerNormalization", [floats(2, 3, 20), floats(*skip), floats(20)])


def test_skip_norm_gives_its_statistics():
    x, skip = floats(2, 2, 3, 20)
    model, feeds = node_model("SkipLayerNormalization", [x, skip, floats(20)], outputs=[0, 1, 2])
    expected = [(x + skip).mean(-1, keepdims=True), 1 / (x + skip).std(-1, keepdims=True)]
    assert_agree(tw.compile(model).run(feeds)[1:], expected)


@pytest.mark.parametrize(("axis", "shape"), [(-1, (20,)), (1, (3, 20))])
def test_simplified_norm(axis, shape):
    operands = [floats(2, 3, 20), floats(*shape)]
    check_node("SimplifiedLayerNormalization", operands, outputs=2, domain="", axis=axis)


@pytest.mark.parametrize("left_out", [(8,), (1, 4, 7)])
def test_embeddings(left_out):
    operands = [
        integers(np.int32, 2, 5, low=0, high=30),
        integers(np.int32, 2, 5, low=0, high=2),
        *(floats(rows, 20) for rows in (30, 9, 2)),
        *floats(2, 20),
        np.int32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]]),
        integers(np.int32, 1, 5, low=0, high=9),
    ]
    operands = {i: x for i, x in enumerate(operands) if i not in left_out}
    sizes = {0: "bs", 1: "bs", 7: "bs", 8: ".s"}
    check_node("EmbedLayerNormalization", operands, outputs=3, fixed=range(2, 7), sizes=sizes)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantized_embeddings(dtype):
    operands = [
        integers(np.int32, 2, 5, low=0, high=30),
        integers(np.int32, 2, 5, low=0, high=2),
        *(integers(dtype, rows, 20) for rows in (30, 9, 2)),
        *integers(dtype, 2, 20),
        np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]),
        *scales(5),
        *integers(dtype, 5),
    ]
    check_node("QEmbedLayerNormalization", operands, outputs=2, fixed={*range(2, 18)} - {7})


@pytest.mark.parametrize(
    ("op", "shapes", "options"),
    [
        ("GatedRMSNorm", [(2, 3, 16), (8,), (2, 3, 16)], {}),
        ("GatedRMSNorm", [(3, 8), (8,), (3, 8)], {"activation": "sigmoid"}),
        ("GatedAdd", [(2, 3, 8), (2, 3, 8), (2, 3, 1)], {}),
        ("LinearAttentionGate", [(2, 3, 4), (4,), (4,), (2, 3, 4)], {"outputs": 2}),
        ("CausalConvWithState", [(2, 4, 5), (4, 1, 3), (4,), (2, 4, 2)], {"outputs": 2, "ndim": 1}),
        (
            "LinearAttention",
            [(2, 3, 8), (2, 3, 8), (2, 3, 8), (2, 2, 4, 4), (2, 3, 2), (2, 3, 2)],
            {"outputs": 2, "q_num_heads": 2, "kv_num_heads": 2},
        ),
        ("CDist", [(3, 5), (4, 5)], {"metric": "euclidean"}),
        ("CDist", [(3, 5), (4, 5)], {"metric": "sqeuclidean"}),
        ("GridSample", [(1, 2, 4, 4), (1, 3, 3, 2)], {"mode": "bilinear"}),
        ("Trilu", [(3, 4)], {"upper": 0}),
    ],
)
def test_smaller_operators(op, shapes, options):
    check_node(op, [floats(*shape) for shape in shapes], **options)


def test_the_domain_need_not_be_imported():
    model, feeds = node_model("Gelu", [floats(5)])
    del model.opset_import[1]
    assert_agree(tw.compile(model).run(feeds), reference_session(model).run(None, feeds))


@pytest.mark.parametrize(
    ("domain", "op", "advice"),
    [
        ("com.microsoft.nchwc", "Conv", "one kind of CPU; use the original model"),
        ("com.microsoft", "BeamSearch", "use the decoder's own file"),
        ("com.microsoft", "EPContext", "use the model that it was made from"),
        ("com.microsoft", "PackedAttention", "as it was before ONNX Runtime's tools"),
    ],
)
def test_a_refusal_says_which_file_to_use(domain, op, advice):
    with pytest.raises(tw.Unsupported, match=f"{domain}.{op}: .*{advice}"):
        tw.import_model(node_model(op, [floats(5)], domain=domain)[0])


def test_a_bias_of_another_length_is_refused():
    with pytest.raises(tw.InvalidModel, match="the bias has the size 3 but needs 4"):
        tw.import_model(node_model("BiasGelu", [floats(2, 4), floats(3)])[0])
