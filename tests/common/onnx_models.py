"""Builds small ONNX models, and checks results against ONNX Runtime or stored test data."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tilewright as tw
from tilewright import onnx_backend

IR_VERSION = 10


def floats(*shape):
    """Normal numbers. Each test draws the same ones in every run, since conftest.py seeds them."""
    return np.asarray(np.random.standard_normal(shape), np.float32)


def declare(name, array, shape=None):
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape if shape is None else shape)


def parse(text, opset=21):
    """A model from ONNX's text format, in which the domain "local" holds functions."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(header + text)


def make_model(nodes, inputs, outputs, constants=None, opset=21):
    """`inputs` and `constants` are arrays by name."""
    graph = helper.make_graph(
        nodes,
        "test",
        [declare(name, array) for name, array in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def with_constants(model, feeds):
    """The model with these inputs as initializers."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph = model.graph
    inputs = [value for value in graph.input if value.name not in feeds]
    tensors = [tensor for tensor in graph.initializer if tensor.name not in feeds]
    tensors += [numpy_helper.from_array(array, name) for name, array in feeds.items()]
    del graph.input[:], graph.initializer[:]
    graph.input.extend(inputs)
    graph.initializer.extend(tensors)
    return model


def with_symbolic_sizes(model):
    """The model with a size of its own for every axis of every input."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return model


def reference_session(model):
    """ONNX Runtime without its own rewrites, some of which are wrong."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def assert_agree(outputs, expected, tolerance=1e-4):
    """Floats must be within `tolerance` of the largest one; all else must be equal."""
    for actual, wanted in zip(outputs, expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, wanted)
        else:
            largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0.1))
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * largest)


def check_feeds(model, all_feeds, constants=None):
    """The fast build and the plain one each meet all the feeds in turn."""
    model = with_constants(model, constants or {})
    reference = reference_session(model)
    for optimize in ("speed", "none"):
        compiled = tw.compile(model, optimize=optimize)
        for feeds in all_feeds:
            assert_agree(compiled.run(feeds), reference.run(None, feeds))


def _tensors(folder, kind):
    files = sorted(folder.glob(f"{kind}_*.pb"), key=lambda f: int(re.sub(r"\D", "", f.stem)))
    return [onnx.load_tensor(file) for file in files]


def check_stored_test(folder: Path, form="given", atol=1e-7, **options):
    """Runs a folder laid out as ONNX's backend tests, with its inputs in one of four forms.

    In "weights", the first input has open sizes and the others are constants.
    """
    model = onnx.load(folder / "model.onnx")
    if form in ("given", "symbolic"):
        prepared = onnx_backend.prepare(
            with_symbolic_sizes(model) if form == "symbolic" else model, **options
        )
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert data_sets
    for data in data_sets:
        feeds = {
            tensor.name or model.graph.input[position].name: numpy_helper.to_array(tensor)
            for position, tensor in enumerate(_tensors(data, "input"))
        }
        if form == "constant":
            outputs = onnx_backend.run_model(with_constants(model, feeds), {}, **options)
        elif form == "weights":
            data_feeds = {name: feeds.pop(name) for name in list(feeds)[:1]}
            variant = with_symbolic_sizes(with_constants(model, feeds))
            outputs = onnx_backend.run_model(variant, data_feeds, **options)
        else:
            outputs = prepared.run(feeds)
        for actual, tensor in zip(outputs, _tensors(data, "output"), strict=True):
            wanted = numpy_helper.to_array(tensor)
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(actual, wanted)
            else:
                rtol = 2**-6 if wanted.dtype.name == "bfloat16" else 1e-3
                np.testing.assert_allclose(actual.astype(float), wanted.astype(float), rtol, atol)
