"""The one way in from each kind of source."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

from tilewright import _core, _hub
from tilewright._implementations import offer_implementations
from tilewright._operators import offer_registered

Libraries = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@runtime_checkable
class ModelProto(Protocol):
    """An `onnx.ModelProto`, described so that onnx need not be installed."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


class TorchModel(Protocol):
    """A `torch.nn.Module` or a `torch.export.ExportedProgram`."""

    def named_parameters(self) -> Any: ...


Source = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto | TorchModel


def compile(
    source: Source | _core.Graph,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    target: str | Sequence[str] = "host",
    precision: Literal["tf32", "float16", "bfloat16"] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, Any] | None = None,
    state: Mapping[str, str] | None = None,
    signature: str | None = None,
    layouts: Mapping[str, Sequence[str]] | None = None,
    libs: Libraries | None = None,
    offload: Libraries | None = None,
    offload_exclude: Sequence[str] | None = None,
    records: str | os.PathLike[str] | None = None,
    optimize: Literal["speed", "size", "none"] = "speed",
    weights: Literal["float16", "int8", "int4"] | None = None,
    threads: int | None = None,
    cache: bool | None = None,
) -> _core.Model:
    """Compiles a model from its path, its bytes, an `onnx.ModelProto`, a `Graph`, or PyTorch.

    A `torch.nn.Module` is traced on `example_inputs`, and `dynamic_shapes` says which of their
    sizes stay open, as in `torch.export`. An `ExportedProgram` needs neither.
    A language model may also be given by its name on the Hugging Face Hub.
    `target` may be a list of CPUs, or "x86-64" or "aarch64"; the best that can run is then used.
    `shapes` pins the shapes of inputs and `dims` pins named sizes; any other size stays symbolic.
    `constants` fixes an input, or replaces an initializer. `threads` is how many run the model.
    `state` feeds outputs to the inputs of the next run, such as `{"past.*": "present.*"}`.
    `signature` picks one of a TFLite file's signatures, with its own names for tensors.
    `precision` lets float32 products round their operands, where the target gains by it.
    `layouts` sets the layouts of operators, such as `{"conv2d": ["NHWC", "default"]}`.
    `libs` lets libraries compute products and convolutions, and `offload` hands them whole regions.
    Each library is "dnnl", "cblas", or a plug-in. None gets the nodes named in `offload_exclude`.
    `records` is a file that `tune` has written.
    `weights` rounds the float weights of products to a narrower type; see docs/quantization.md.
    `cache` keeps the library for the next time. By default only language models are kept.
    """
    options = options_among(locals())
    source = _from_torch(source, example_inputs, dynamic_shapes, copy=False) or source
    if isinstance(source, _core.Graph):
        return _core.compile_graph(source, options)
    if isinstance(source, str | os.PathLike):
        return _core.compile_file(_hub.local_path(source), options)
    return _core.compile_bytes(bytes_of(source), options)


def import_model(
    source: Source,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, Any] | None = None,
    state: Mapping[str, str] | None = None,
    signature: str | None = None,
) -> _core.Graph:
    """Reads a model as `compile` does, and stops at its graph."""
    options = options_among(locals())
    if graph := _from_torch(source, example_inputs, dynamic_shapes, copy=True):
        return _core.pin_inputs(graph, options)
    if isinstance(source, str | os.PathLike):
        return _core.import_file(source, options)
    return _core.import_bytes(bytes_of(source), options)


def _from_torch(
    source: object, example_inputs: Any, dynamic_shapes: Any, copy: bool
) -> _core.Graph | None:
    """The graph of a PyTorch model, or None for another source. `copy` concerns the weights."""
    torch = sys.modules.get("torch")
    if torch and isinstance(source, torch.nn.Module | torch.export.ExportedProgram):
        from tilewright._torch import program, tracing

        return program.import_program(*tracing.trace(source, example_inputs, dynamic_shapes), copy)
    if example_inputs is not None or dynamic_shapes is not None:
        raise _core.InvalidInput(
            "`example_inputs` and `dynamic_shapes` are for a torch.nn.Module, "
            f"not {type(source).__name__}"
        )
    return None


def restore_model(library: bytes, threads: int) -> _core.Model:
    """Stored pickles of a `Model` name this function, so it keeps its name and its place."""
    return _core.restore_model(library, threads)


def options_among(arguments: Mapping[str, Any]) -> _core.Options:
    """Those of a call's arguments that are keywords of `compile`, and all that is registered."""
    keywords = (compile.__kwdefaults__ or {}).keys() - {"example_inputs", "dynamic_shapes"}
    options = _core.Options(**{name: arguments[name] for name in keywords if name in arguments})
    offer_registered(options)
    offer_implementations(options)
    return options


def bytes_of(source: object) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, ModelProto):
        return source.SerializeToString()
    raise _core.InvalidInput(
        "the source must be a path, bytes, an onnx.ModelProto or a PyTorch model, "
        f"not {type(source).__name__}"
    )
