"""Writes small TFLite models, and runs any on LiteRT."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


@dataclass
class Tensor:
    """An input if it has a shape, a constant if it has data, and otherwise a result."""

    dtype: str = "float32"
    shape: tuple | None = None
    scale: object = None
    zero: object = 0
    axis: int = 0
    data: np.ndarray | None = None
    variable: bool = False


def constant(data, scale=None, zero=0, axis=0):
    """Python's integers become int32."""
    data = data if isinstance(data, np.ndarray | np.generic) else np.int32(data)
    return Tensor(data.dtype.name, data.shape, scale, zero, axis, np.asarray(data))


def options(name, /, **fields):
    table = getattr(schema, f"{name}OptionsT")()
    for field, value in fields.items():
        assert hasattr(table, field), field
        setattr(table, field, value)
    return table


class Writer:
    """Tensors are named t0, t1 and so on. A size of -1 is left open."""

    def __init__(self, model=None):
        self.model = model or schema.ModelT()
        if not model:
            self.model.version = 3
            self.model.operatorCodes, self.model.subgraphs = [], []
            self.model.buffers = [schema.BufferT()]
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.inputs, self.graph.operators = [], [], []
        self.graph.outputs = []
        self.model.subgraphs.append(self.graph)

    def declare(self, tensor):
        table = schema.TensorT()
        table.name = f"t{len(self.graph.tensors)}"
        table.type = getattr(schema.TensorType, tensor.dtype.upper())
        table.shape = [abs(size) for size in tensor.shape or ()]
        table.shapeSignature = tensor.shape if -1 in (tensor.shape or ()) else None
        table.isVariable = tensor.variable
        if tensor.scale is not None:
            table.quantization = schema.QuantizationParametersT()
            table.quantization.scale = np.float32(tensor.scale).ravel()
            table.quantization.zeroPoint = np.full(np.size(tensor.scale), tensor.zero, np.int64)
            table.quantization.quantizedDimension = tensor.axis
        if tensor.data is not None:
            table.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(tensor.data.tobytes(), np.uint8)
        self.graph.tensors.append(table)
        return len(self.graph.tensors) - 1

    def operand(self, tensor):
        """Takes a `Tensor`, the index of one, or None for an input that is left out."""
        if not isinstance(tensor, Tensor):
            return -1 if tensor is None else tensor
        index = self.declare(tensor)
        if tensor.data is None and not tensor.variable:
            self.graph.inputs.append(index)
        return index

    def add(self, name, inputs, outputs=None, settings=None):
        """Gives the index of the output, or a list of them for a list of `outputs`."""
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if name == "BROADCAST_TO" else 1
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode = name
            operator.customOptions = list(settings or b"")
        elif settings:
            operator.builtinOptions = settings
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(settings).__name__[:-1]
            )
        several = isinstance(outputs, list)
        operator.inputs = [self.operand(tensor) for tensor in inputs]
        operator.outputs = [
            self.declare(t or Tensor()) for t in (outputs if several else [outputs])
        ]
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = list(operator.outputs) or self.graph.outputs
        return operator.outputs if several else operator.outputs[0]

    def finish(self):
        """The file. Unless they were set since, its outputs are those of the last operator."""
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def single(name, inputs, outputs=None, settings=None):
    writer = Writer()
    writer.add(name, inputs, outputs, settings)
    return writer.finish()


def random_array(rng, dtype, shape):
    if np.issubdtype(dtype, np.floating):
        return rng.standard_normal(shape).astype(dtype)
    if np.dtype(dtype) == bool:
        return rng.random(shape) < 0.5
    limits = np.iinfo(dtype if np.dtype(dtype).itemsize <= 2 else np.int8)
    return rng.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)


def random_feeds(model, seed=0):
    rng = np.random.default_rng(seed)
    graph = schema.ModelT.InitFromPackedBuf(model, 0).subgraphs[0]
    names = {code: name.lower() for name, code in vars(schema.TensorType).items()}
    tensors = [graph.tensors[index] for index in graph.inputs]
    return {t.name.decode(): random_array(rng, names[t.type], tuple(t.shape)) for t in tensors}


def run_litert(model, feeds, reference=True):
    """With the reference kernels, or else the default ones."""
    return stream_litert(model, [feeds], reference)[0]


def stream_litert(model, frames, reference=True):
    """The outputs for each frame in turn, from one interpreter. The frames have one shape."""
    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    for details in interpreter.get_input_details():
        interpreter.resize_tensor_input(details["index"], frames[0][details["name"]].shape)
    interpreter.allocate_tensors()
    results = []
    for feeds in frames:
        for details in interpreter.get_input_details():
            interpreter.set_tensor(details["index"], feeds[details["name"]])
        interpreter.invoke()
        outputs = interpreter.get_output_details()
        results.append([interpreter.get_tensor(output["index"]) for output in outputs])
    return results


def assert_follows_litert(model, count=12, steps=0, tolerance=1e-5, **options):
    """Over a stream of random frames. Gives the compiled model."""
    import tilewright as tw  # The fuzzers' seeds are written without the module.

    frames = [random_feeds(model, seed) for seed in range(count)]
    compiled = tw.compile(model, **options)
    for feeds, expected in zip(frames, stream_litert(model, frames), strict=True):
        assert_agree(compiled.run(feeds), expected, steps, tolerance)
    return compiled


def assert_agree(found, expected, steps=0, tolerance=1e-5):
    """Integers within `steps`, and floats within `tolerance` of the largest."""
    assert [(y.dtype, y.shape) for y in found] == [(y.dtype, y.shape) for y in expected]
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        limit = tolerance * np.abs(theirs).max() if ours.dtype.kind == "f" else steps
        np.testing.assert_allclose(
            ours.astype(float), theirs.astype(float), 0, limit, err_msg=f"output {index}"
        )
