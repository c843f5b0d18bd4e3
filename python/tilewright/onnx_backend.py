"""The `onnx.backend` interface. It needs the `onnx` package."""

import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx.backend import base

from tilewright._compile import compile
from tilewright._core import InvalidInput, Model, Unsupported

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_KEPT_MODELS = 64

_Feeds = dict[str, npt.NDArray[Any]]


class _Prepared(base.BackendRep):
    """A model, compiled once for each set of values that it cannot take at run time."""

    def __init__(self, model: onnx.ModelProto, options: dict[str, Any]) -> None:
        self._source = model.SerializeToString()
        self._constants = dict(options.pop("constants", None) or {})
        self._shapes = dict(options.pop("shapes", None) or {})
        self._options = options
        graph = model.graph
        self._initializers = {tensor.name for tensor in graph.initializer}
        self._initializers |= {tensor.values.name for tensor in graph.sparse_initializer}
        self._inputs = [value.name for value in graph.input if value.name not in self._constants]
        self._outputs = base.namedtupledict("Outputs", [value.name for value in graph.output])
        self._by_value: set[str] = set()
        self._by_shape: set[str] = set()
        self._models: dict[tuple[Any, ...], Model] = {}
        self._lock = threading.Lock()
        try:
            self._compiled({})
        except Unsupported as error:
            if not self._learn(error):
                raise

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the model's order, a dict by name, or the only input."""
        feeds = self._by_name(inputs)
        model = self._model_for(feeds)
        fixed = self._by_value | self._initializers
        taken = {info.name for info in model.inputs}
        outputs = model.run({k: v for k, v in feeds.items() if k in taken or k not in fixed})
        return self._outputs(*outputs)

    def _by_name(self, inputs: Any) -> _Feeds:
        if isinstance(inputs, Mapping):
            return {name: np.asarray(value) for name, value in inputs.items()}
        values = list(inputs) if isinstance(inputs, Sequence) else [inputs]
        # Values beyond the required ones replace the first initializers that are listed as inputs.
        defaults = [name for name in self._inputs if name in self._initializers]
        required = len(self._inputs) - len(defaults)
        if not required <= len(values) <= len(self._inputs):
            raise InvalidInput(f"the model takes {required} inputs, not {len(values)}")
        left_out = set(defaults[len(values) - required :])
        names = [name for name in self._inputs if name not in left_out]
        return {name: np.asarray(value) for name, value in zip(names, values, strict=True)}

    def _model_for(self, feeds: _Feeds) -> Model:
        with self._lock:
            while True:
                try:
                    return self._compiled(feeds)
                except Unsupported as error:
                    if not self._learn(error):
                        raise

    def _compiled(self, feeds: _Feeds) -> Model:
        if missing := (self._by_value | self._by_shape) - feeds.keys():
            raise InvalidInput(f'the input "{min(missing)}" is missing')
        fixed = sorted(self._by_value | (self._initializers & feeds.keys()))
        constants = {name: feeds[name] for name in fixed}
        shapes = {name: feeds[name].shape for name in sorted(self._by_shape)}
        values = ((name, str(x.dtype), x.shape, x.tobytes()) for name, x in constants.items())
        key = (*shapes.items(), *values)
        model = self._models.pop(key, None) or compile(
            self._source,
            constants=self._constants | constants,
            shapes=self._shapes | shapes,
            **self._options,
        )
        self._models[key] = model
        if len(self._models) > _KEPT_MODELS:
            del self._models[next(iter(self._models))]
        return model

    def _learn(self, error: Unsupported) -> bool:
        """Notes the inputs that the error says to fix. False if it names no new one."""
        before = len(self._by_value) + len(self._by_shape)
        for name in self._inputs:
            shown = re.sub(r"[\x00-\x1f\x7f]", lambda match: f"\\x{ord(match[0]):02x}", name)
            for option, names in (("--constant", self._by_value), ("--shape", self._by_shape)):
                if f'{option} "{shown}"=' in str(error):
                    names.add(name)
        return len(self._by_value) + len(self._by_shape) > before


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Whether the device is supported. `prepare` says what a model lacks."""
    return supports_device(device)


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> base.BackendRep:
    """Compiles a model, with the options of `tilewright.compile`.

    Where an input's value decides a rank or an axis, or replaces an initializer, `run` compiles
    for that value and keeps the result.
    """
    if not supports_device(device):
        raise Unsupported(f'the device "{device}" is not supported; use "CPU"')
    # onnx's test runner hands its tolerances on to the backend.
    return _Prepared(model, {k: v for k, v in options.items() if k not in ("rtol", "atol")})


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Any = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node on a value for each input that it does not leave out."""
    names = [name for name in node.input if name]
    if len(names) != len(inputs):
        raise InvalidInput(f"the node takes {len(names)} inputs, not {len(inputs)}")
    feeds = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True)}
    helper = onnx.helper
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid(node.domain, opset_version or onnx.defs.onnx_opset_version())
    graph = helper.make_graph([node], "node", declared, results)
    return run_model(helper.make_model(graph, opset_imports=[opset]), feeds, device, **options)
