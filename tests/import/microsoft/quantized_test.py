"""ONNX Runtime's operators on integers and on weights of a few bits, against its own kernels."""

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from encoded_weights import weight_bytes
from microsoft_models import DOMAIN, check_node, integers, node_model, scales
from onnx_models import assert_agree, floats, make_model, reference_session

TOLERANCES = {np.float32: 1e-4, np.float16: 4e-3}


def n_bits(bits, depth, columns, block=32, zeros=None, dtype=np.float32):
    """The operands and the attributes of a MatMulNBits."""
    blocks = -(-depth // block)
    operands = {
        0: floats(2, 3, depth).astype(dtype),
        1: integers(np.uint8, columns, blocks, block * bits // 8),
        2: scales(columns * blocks, dtype=dtype),
    }
    if zeros == "packed":
        operands[3] = integers(np.uint8, columns, -(-blocks * bits // 8))
    if zeros == "real":
        operands[3] = (floats(columns, blocks) + 8).astype(dtype)
    options = {"K": depth, "N": columns, "bits": bits, "block_size": block, "fixed": range(1, 6)}
    return operands, options


@pytest.mark.parametrize(
    ("bits", "depth", "zeros", "dtype"),
    [
        (4, 256, None, np.float32),
        (4, 200, "packed", np.float16),
        (4, 256, "real", np.float32),
        (4, 256, "real", np.float16),
        (2, 288, "packed", np.float32),
        (8, 256, "packed", np.float32),
    ],
)
def test_weights_of_a_few_bits_stay_narrow(bits, depth, zeros, dtype, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    operands, options = n_bits(bits, depth, 384, zeros=zeros, dtype=dtype)
    operands[5] = floats(384).astype(dtype)
    compiled = check_node("MatMulNBits", operands, TOLERANCES[dtype], **options)
    assert weight_bytes(compiled) < 1.4 * sum(x.nbytes for i, x in operands.items() if i > 0)


@pytest.mark.parametrize(("bits", "fixed"), [(2, (1, 2)), (8, (1, 2)), (4, ())])
def test_small_weights_and_weights_that_are_inputs(bits, fixed):
    operands, options = n_bits(bits, 20, 5, block=16)
    check_node("MatMulNBits", operands, **options | {"fixed": fixed}, sizes={0: "bs"})


@pytest.mark.parametrize("is_even", [False, True])
def test_groups_in_any_order(is_even):
    """ONNX Runtime reads the wrong zero points here, so numpy gives the result."""
    operands, options = n_bits(4, 96, 40, zeros="packed")
    groups = np.random.permutation(96) // 32 if is_even else np.random.randint(0, 3, 96)
    levels, zeros = (
        np.stack([operands[i] & 15, operands[i] >> 4], -1).reshape(40, -1) for i in (1, 3)
    )
    weights = (np.float32(levels) - zeros[:, groups]) * operands[2].reshape(40, 3)[:, groups]
    model, feeds = node_model("MatMulNBits", operands | {4: groups.astype(np.int32)}, **options)
    assert_agree(tw.compile(model).run(feeds), [operands[0] @ weights.T])


def test_rounded_rows_lose_no_more_than_in_onnx_runtime():
    operands, options = n_bits(4, 256, 64)
    model, feeds = node_model("MatMulNBits", operands, **options)
    (exact,) = reference_session(model).run(None, feeds)
    model, _ = node_model("MatMulNBits", operands, accuracy_level=4, **options)
    # Eight bits leave each element of a row within 1/254 of its block's largest.
    assert_agree(tw.compile(model).run(feeds), [exact], 1e-2)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"bits": 3}, tw.Unsupported, "only 2, 4 and 8"),
        ({"weight_prepacked": 1}, tw.Unsupported, "weight_prepacked"),
        ({"N": 9}, tw.InvalidModel, "B has 256 elements but needs 9 x 32"),
        ({"K": 60}, tw.InvalidModel, "A has the size 64 but needs 60"),
    ],
)
def test_weights_that_do_not_fit_are_refused(change, error, message):
    operands, options = n_bits(4, 64, 8)
    with pytest.raises(error, match=message):
        tw.import_model(node_model("MatMulNBits", operands, **options | change)[0])


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("depth", "columns"), [(256, 384), (37, 33)])
def test_four_bit_floats_stay_narrow(kind, depth, columns, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    count = columns * depth
    operands = [floats(3, depth), integers(np.uint8, -(-count // 2)), scales(-(-count // 64))]
    attributes = {"K": depth, "N": columns, "block_size": 64, "quant_type": kind}
    compiled = check_node("MatMulBnb4", operands, fixed=(1, 2), **attributes)
    assert weight_bytes(compiled) < 0.6 * count + 8192


@pytest.mark.parametrize(
    ("kind", "bits", "has_zeros", "dtype"),
    [
        (np.uint8, 4, False, np.float32),
        (np.uint8, 4, True, np.float16),
        (np.uint8, 2, True, np.float32),
        (np.uint8, 8, False, np.float32),
        (ml_dtypes.int4, 4, True, np.float32),
        (ml_dtypes.uint4, 4, False, np.float32),
    ],
)
def test_a_table_of_a_few_bits_stays_narrow(kind, bits, has_zeros, dtype, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def entries(count):
        if kind is np.uint8:
            return integers(kind, 1000, -(-count * bits // 8))
        return integers(np.int8, 1000, count).astype(kind)

    indices = np.int64([[0, 999, -1], [1000, -1001, 5]])
    operands = [entries(96), indices, scales(1000, 3, dtype=dtype), entries(3)][: 3 + has_zeros]
    options = {"fixed": (0, 2, 3), "sizes": {1: "bs"}, "bits": bits, "block_size": 32}
    compiled = check_node("GatherBlockQuantized", operands, TOLERANCES[dtype], **options)
    assert weight_bytes(compiled) < 1.2 * 1000 * (96 * bits / 8 + 3 * 5)


def test_a_table_may_be_read_along_any_axis():
    data = integers(np.int8, 3, 20, 4).astype(ml_dtypes.int4)
    operands = [data, np.int32([[3, 0]]), scales(3, 2, 4)]
    options = {"fixed": (0, 2), "gather_axis": -1, "quantize_axis": -2, "block_size": 16}
    check_node("GatherBlockQuantized", operands, **options)


def test_a_tied_table_is_stored_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    constants = {"w": integers(np.uint8, 2400, 4, 16), "s": scales(2400, 4)}
    shared = {"domain": DOMAIN, "block_size": 32}
    nodes = [
        make_node("Reshape", ["w", "rows"], ["table"]),
        make_node("GatherBlockQuantized", ["table", "ids", "s"], ["x"], **shared),
        make_node("MatMulNBits", ["x", "w", "s"], ["y"], K=128, N=2400, **shared),
    ]
    feeds = {"ids": np.int64([[3, 2399]])}
    model = make_model(nodes, feeds, ["y"], constants | {"rows": np.int64([2400, -1])})
    compiled = tw.compile(model)
    assert_agree(compiled.run(feeds), reference_session(model).run(None, feeds))
    assert weight_bytes(compiled) < 1.2 * sum(x.nbytes for x in constants.values())


@pytest.mark.parametrize("by_column", [False, True])
def test_a_quantized_lstm_is_the_lstm_of_its_weights(by_column):
    shape = (2, 32) if by_column else (2,)
    levels = [integers(np.int8, 2, depth, 32, low=-63, high=64) for depth in (12, 8)]
    steps, zeros = scales(2, *shape), np.zeros(shape, np.int8)
    plain = {0: floats(5, 3, 12), 3: floats(2, 64), 4: np.int32([5, 2, 4]), 5: floats(2, 3, 8)}
    options = {"outputs": 3, "direction": "bidirectional", "hidden_size": 8}
    options["fixed"] = (1, 2, 3, 8, 9, 10, 11)
    quantized = {1: levels[0], 2: levels[1], 8: steps[0], 9: zeros, 10: steps[1], 11: zeros}
    compiled = check_node("DynamicQuantizeLSTM", plain | quantized, 5e-2, **options)

    weights = {i + 1: (levels[i] * steps[i].reshape(2, 1, -1)).swapaxes(1, 2) for i in (0, 1)}
    model, feeds = node_model("LSTM", plain | weights, domain="", **options)
    assert_agree(compiled.run(feeds), reference_session(model).run(None, feeds))


def test_products_that_give_floats():
    weights = [integers(np.int8, 24, 10, low=-63, high=64), scales(10)]
    rest = [integers(np.int8, 10, low=-3, high=4), floats(10)]
    check_node("DynamicQuantizeMatMul", [floats(2, 3, 24), *weights, *rest], fixed=range(1, 5))
    operands = [integers(np.uint8, 2, 3, 24), weights[0], scales(), weights[1], np.uint8(9), *rest]
    check_node("MatMulIntegerToFloat", operands, fixed=(1, 3, 5, 6), sizes={0: "bs"})


def linear_operands(op, dtype):
    def result():
        return [scales() * 2, integers(dtype, low=0, high=100)]

    def tensor(*shape):
        return [integers(dtype, *shape), *result()]

    if op in ("QLinearAdd", "QLinearMul"):
        return tensor(2, 5, 8) + tensor(5, 1) + result()
    if op == "QLinearConcat":
        return result() + tensor(2, 5, 8) + tensor(2, 3, 8)
    if op == "QLinearWhere":
        return [floats(5, 8) > 0, *tensor(5, 8), *tensor(5, 8), *result()]
    if op == "QLinearSoftmax":
        return [*tensor(2, 5, 8), np.float32(1 / 256), dtype(np.iinfo(dtype).min)]
    if op == "NhwcMaxPool":
        return tensor(2, 6, 5, 8)[:1]
    if op in ("QLinearConv", "QGemm"):
        is_conv = op == "QLinearConv"
        shape = (4, 8, 3, 3) if is_conv else (4, 8)
        weights = [integers(np.int8, *shape, low=-63, high=64), scales(4) / 4, np.zeros(4, np.int8)]
        bias = [integers(np.int32, 4, low=-999, high=999)]
        data = tensor(2, 6, 5, 8) if is_conv else tensor(5, 8)
        return data + weights + (result() + bias if is_conv else bias + result())
    return tensor(2, 6, 5, 8) + result()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("QLinearAdd", {}),
        ("QLinearMul", {}),
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.2}),
        ("QLinearConcat", {"axis": 1}),
        ("QLinearWhere", {}),
        ("QLinearSoftmax", {"axis": 1, "opset": 13}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "pads": [1] * 4, "channels_last": 1}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("NhwcMaxPool", {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1] * 4}),
        ("QLinearConv", {"pads": [1] * 4, "channels_last": 1}),
        ("QGemm", {"transB": 1, "alpha": 0.5}),
    ],
)
def test_results_in_bytes_are_within_one_step(op, attributes, dtype):
    operands = linear_operands(op, dtype)
    first = 2 if op == "QLinearConcat" else 0
    model, feeds = node_model(op, operands, fixed={*range(len(operands))} - {first}, **attributes)
    (actual,), (wanted,) = tw.compile(model).run(feeds), reference_session(model).run(None, feeds)
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
    assert np.abs(actual.astype(int) - wanted).max() <= 1


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_its_own_quantize_and_dequantize(dtype):
    parameters = [scales(3), integers(dtype, 3, low=0, high=100)]
    check_node("QuantizeLinear", [floats(2, 3, 5), *parameters], fixed=(1, 2), axis=1)
    check_node("DequantizeLinear", [integers(dtype, 2, 3, 5), *parameters], fixed=(1, 2), axis=1)
