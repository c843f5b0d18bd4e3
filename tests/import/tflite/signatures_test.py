"""Signatures and blockwise scales, beside LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import tilewright as tw
from onnx_models import floats, parse
from programs import tilewright
from tflite_models import Tensor, Writer, assert_agree, constant, options, run_litert


def sign(writer, key, inputs, outputs):
    def ports(indices):
        maps = [schema.TensorMapT() for _ in indices]
        for port, (name, index) in zip(maps, indices.items(), strict=True):
            port.name, port.tensorIndex = name, index
        return maps

    signature = schema.SignatureDefT()
    signature.signatureKey, signature.subgraphIndex = key, len(writer.model.subgraphs) - 1
    signature.inputs, signature.outputs = ports(inputs), ports(outputs)
    writer.model.signatureDefs = [*(writer.model.signatureDefs or []), signature]


def two_signatures(second="SUB"):
    first = Writer()
    sign(first, "encode", {"text": 0}, {"code": first.add("TANH", [Tensor(shape=(2, 3))])})
    other = Writer(first.model)
    y = other.add(second, [Tensor(shape=(-1, 4)), Tensor(shape=(4,))])
    sign(other, "decode", {"bias": 1, "code": 0}, {"text": y})
    return other.finish()


@pytest.mark.parametrize(
    ("key", "shapes"), [("encode", {"text": (2, 3)}), ("decode", {"bias": (4,), "code": (5, 4)})]
)
def test_a_signature_has_its_own_graph_and_names(key, shapes):
    model = two_signatures()
    feeds = {name: floats(*shape) for name, shape in shapes.items()}
    expected = Interpreter(model_content=model).get_signature_runner(key)(**feeds)
    compiled = tw.compile(model, signature=key)
    assert [each.name for each in compiled.inputs] == list(shapes)
    assert [each.name for each in compiled.outputs] == list(expected)
    assert_agree(compiled.run(feeds), list(expected.values()))


def test_only_the_chosen_signature_must_be_supported():
    model = two_signatures("Mystery")
    assert tw.compile(model).inputs[0].name == "t0"
    with pytest.raises(tw.Unsupported, match="Mystery"):
        tw.compile(model, signature="decode")


def test_a_wrong_signature_is_answered_with_the_right_ones(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(two_signatures())
    message = tilewright("inspect", path, "--signature", "serve", status=1)
    assert 'no signature "serve"; it has "encode", "decode"' in message
    with pytest.raises(tw.InvalidInput, match="only a TFLite file has signatures"):
        tw.compile(parse("g (float[2] x) => (y) { y = Neg(x) }"), signature="encode")


def blockwise(writer, rows, depth, block):
    """Declares weights of four bits."""
    scales = np.random.uniform(0.01, 0.1, (rows, depth // block)).astype(np.float16)
    details = schema.BlockwiseQuantizationT()
    details.scales, details.zeroPoints = writer.declare(constant(scales)), -1
    details.blockSize = block
    bits = np.random.randint(0, 256, rows * depth // 2, np.uint8)
    index = writer.declare(Tensor("int4", (rows, depth), data=bits))
    table = writer.graph.tensors[index].quantization = schema.QuantizationParametersT()
    table.details, table.detailsType = details, schema.QuantizationDetails.BlockwiseQuantization
    return index


def test_a_product_takes_blockwise_scales():
    writer = Writer()
    x = writer.operand(Tensor(shape=(3, 128)))
    operands = [x, blockwise(writer, 40, 128, 32), constant(floats(40))]
    writer.add("FULLY_CONNECTED", operands, Tensor(shape=(3, 40)), options("FullyConnected"))
    model, feeds = writer.finish(), {"t0": floats(3, 128)}
    # There is no reference kernel, and the others round the scales.
    assert_agree(tw.compile(model).run(feeds), run_litert(model, feeds, False), tolerance=1e-2)


def test_a_look_up_takes_blockwise_scales():
    writer = Writer()
    ids = writer.operand(Tensor("int32", (4,)))
    writer.add("EMBEDDING_LOOKUP", [ids, blockwise(writer, 50, 64, 32)])
    model, feeds = writer.finish(), {"t0": np.int32([49, 0, 7, 7])}
    assert_agree(tw.compile(model).run(feeds), run_litert(model, feeds))
