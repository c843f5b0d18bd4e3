"""Files that are wrong are refused, with a message that says where and why."""

import contextlib
import re

import numpy as np
import pytest

import tilewright as tw
from tflite_models import Tensor, Writer, constant, options


def convolution():
    writer = Writer()
    inputs = [
        Tensor("int8", (1, 4, 4, 2), 0.1),
        constant(np.ones((3, 1, 1, 2), np.int8), [0.1, 0.2, 0.3]),
        constant([1, 2, 3], [0.01, 0.02, 0.03]),
    ]
    writer.add(
        "CONV_2D", inputs, Tensor("int8", None, 0.5), options("Conv2D", strideH=1, strideW=1)
    )
    return writer


def change(path, value):
    """The convolution, with the field at a path such as "tensors.0.shape" replaced."""
    writer = convolution()
    *steps, field = path.split(".")
    table = writer.graph
    for step in steps:
        table = table[int(step)] if step.isdigit() else getattr(table, step)
    setattr(table, field, value)
    return writer.finish()


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("tensors.0.shape", [1, 4, 4, 3], 'node "t3" (CONV_2D): the input has 3 channels'),
        ("tensors.0.shape", [4, 2], "the input must have rank 4"),
        (
            "tensors.1.shape",
            [3, 1, 1, 9],
            'tensor "t1": 6 bytes do not fill the shape [3, 1, 1, 9]',
        ),
        ("tensors.1.buffer", 77, 'tensor "t1": there is no buffer 77'),
        ("tensors.1.buffer", 0, '"t1" is not an input, a constant or an earlier result'),
        ("tensors.1.quantization.quantizedDimension", 3, "3 scales for 2 channels"),
        ("tensors.0.quantization.scale", [-1.0], 'tensor "t0": it has the scale -1'),
        ("tensors.0.quantization.zeroPoint", [200], "int8 cannot have the zero point 200"),
        ("tensors.3.quantization", None, '"t3" is declared as int8 but turns out float32'),
        ("operators.0.inputs", [0, 9], "operator 0: there is no tensor 9"),
        ("operators.0.inputs", [0, -1], "input 1 is missing"),
        ("operators.0.opcodeIndex", 5, "there is no operator code 5"),
        ("operators.0.builtinOptions.strideH", 0, "the stride 0 is not positive"),
        ("outputs", [], "the model has no outputs"),
    ],
)
def test_invalid_models(path, value, message):
    with pytest.raises(tw.InvalidModel, match=re.escape(message)):
        tw.compile(change(path, value))


def test_all_unsupported_operators_are_listed_at_once():
    writer = Writer()
    x = writer.operand(Tensor("float32", (2,)))
    for name in ("LSH_PROJECTION", "FlexErf", "LSH_PROJECTION"):
        writer.add(name, [x])
    with pytest.raises(tw.Unsupported) as error:
        tw.compile(writer.finish())
    assert 'LSH_PROJECTION: nodes "t1", "t3"' in str(error.value)
    assert 'FlexErf: node "t2"; convert the model without SELECT_TF_OPS' in str(error.value)


def test_a_missing_operator_has_the_name_that_litert_gives_it():
    writer = Writer()
    x = writer.operand(Tensor("float32", (2,)))
    names = ("SKIP_GRAM", "UNIQUE", "HASHTABLE_SIZE", "UNSORTED_SEGMENT_MIN", "STABLEHLO_ADD")
    for name in names:
        writer.add(name, [x])
    with pytest.raises(tw.Unsupported) as error:
        tw.compile(writer.finish())
    listed = re.findall(r'(\w+|builtin \d+): node "t', str(error.value))
    assert sorted(listed) == sorted([*names[:-1], "builtin 163"])


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        (options("Softmax", beta=1.0), tw.InvalidModel, "the options of another operator"),
        (options("FullyConnected", quantSpec=[1]), tw.Unsupported, "an option that is not"),
    ],
)
def test_options_that_would_be_misread_are_refused(given, error, message):
    writer = Writer()
    inputs = [Tensor("float32", (1, 2)), constant(np.ones((3, 2), np.float32))]
    writer.add("FULLY_CONNECTED", inputs, Tensor("float32"), given)
    with pytest.raises(error, match=message):
        tw.compile(writer.finish())


def test_strings_are_refused_by_name():
    with pytest.raises(tw.Unsupported, match='"t0" has the type string'):
        tw.compile(change("tensors.0.type", 5))


def test_a_subgraph_that_calls_itself_is_refused():
    writer = Writer()
    x = writer.operand(Tensor("bool", (1,)))
    writer.add("IF", [x, x], Tensor("bool"), options("If"))
    with pytest.raises(tw.Unsupported, match="call themselves"):
        tw.compile(writer.finish())


def test_a_truncated_file_is_named(workdir):
    model = convolution().finish()
    for size in range(8, len(model) - 3):
        (workdir / "cut.tflite").write_bytes(model[:size])
        with pytest.raises(tw.InvalidModel, match=r"cut\.tflite: .*truncated"):
            tw.compile("cut.tflite")


def test_changed_bytes_are_refused_or_imported():
    model = convolution().finish()
    imported = 0
    for position in range(8, len(model)):
        changed = bytearray(model)
        changed[position] ^= 0x85
        with contextlib.suppress(tw.InvalidModel, tw.Unsupported):
            tw.import_model(bytes(changed))
            imported += 1
    assert 0 < imported < len(model) - 8
