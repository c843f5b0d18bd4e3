"""A compiled model behind the interface of ONNX Runtime's `InferenceSession`."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright import _core
from tilewright._compile import Source, bytes_of, compile

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

# Where ONNX's name for an element type is not numpy's.
TYPE_NAMES = {"float32": "float", "float64": "double"}

# Keywords that steer parts of ONNX Runtime which Tilewright does not have.
IGNORED = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}

Size = int | str | None


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A size is a number, a name, or `None` if it has neither."""

    name: str
    type: str
    shape: list[Size]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Takes the place of `onnxruntime.InferenceSession`, and compiles the model at once.

    Of `sess_options`, only `intra_op_num_threads` counts. The model runs on an NVIDIA GPU if
    `providers` lists CUDA before the CPU and there is one, and else on the CPU. Further keywords
    are those of `compile`. The attribute `model` is the compiled `Model`.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        options = {name: value for name, value in options.items() if name not in IGNORED}
        options.setdefault("threads", getattr(sess_options, "intra_op_num_threads", 0) or None)
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        source: Any = path_or_bytes if is_path else bytes_of(path_or_bytes)
        self.model = _compile_for(source, providers or (), options)
        describe = _core.describe_file if is_path else _core.describe_bytes
        metadata, self._declared, self._labels = describe(source)
        self._metadata = ModelMetadata(**metadata)
        self._names = [output.name for output in self.model.outputs]
        self._places = {name: place for place, name in enumerate(self._names)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs, or all. That of a ZipMap is a list with a dictionary for each row."""
        for name in output_names or ():
            if name not in self._places:
                raise _core.InvalidInput(f"the model has no output {name!r}; it has {self._names}")
        arrays = self.model.run(input_feed)
        return [self._as_given(name, arrays) for name in output_names or self._names]

    def get_inputs(self) -> list[NodeArg]:
        return [self._argument(tensor) for tensor in self.model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [self._argument(tensor) for tensor in self.model.outputs]

    def get_providers(self) -> list[str]:
        return [CUDA, CPU] if self.model.target.startswith("cuda") else [CPU]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def _as_given(self, name: str, arrays: list[Any]) -> Any:
        array = arrays[self._places[name]]
        if name not in self._labels:
            return array
        return [dict(zip(self._labels[name], row, strict=True)) for row in array.tolist()]

    def _argument(self, tensor: _core.TensorInfo) -> NodeArg:
        if labels := self._labels.get(tensor.name):
            key = "string" if isinstance(labels[0], str) else "int64"
            return NodeArg(tensor.name, f"seq(map({key},tensor(float)))", [])
        declared = self._declared.get(tensor.name, [])
        if len(declared) != len(tensor.shape):
            declared = [None] * len(tensor.shape)
        # The compiler's own names and formulas for sizes mean nothing to the caller.
        named = {size for shape in self._declared.values() for size in shape}
        shape: list[Size] = [
            found if isinstance(found, int) or (given is None and found in named) else given
            for found, given in zip(tensor.shape, declared, strict=True)
        ]
        element = TYPE_NAMES.get(tensor.dtype.name, tensor.dtype.name)
        return NodeArg(tensor.name, f"tensor({element})", shape)


def _compile_for(source: Source, providers: Sequence[Any], options: dict[str, Any]) -> _core.Model:
    names = (provider if isinstance(provider, str) else provider[0] for provider in providers)
    if "target" not in options and next((n for n in names if n in (CPU, CUDA)), CPU) == CUDA:
        # As in ONNX Runtime, the CPU stands in for a provider that cannot be had.
        with contextlib.suppress(_core.Unsupported):
            model = compile(source, target="cuda", **options)
            model.session()
            return model
    return compile(source, **options)
