"""The one way in from each kind of source."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

from tilewright import _core


@runtime_checkable
class ModelProto(Protocol):
    """An `onnx.ModelProto`, described so that onnx need not be installed."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


def compile(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto,
    *,
    target: str = "host",
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, Any] | None = None,
    optimize: Literal["speed", "size", "none"] = "speed",
    threads: int | None = None,
) -> _core.Model:
    """Compiles a model from its path, its bytes or an `onnx.ModelProto`.

    `shapes` pins the shapes of inputs and `dims` pins named sizes; any other size stays symbolic.
    `constants` fixes an input, or replaces an initializer. `threads` is how many run the model.
    """
    options = _core.Options(
        target=target,
        shapes=shapes,
        dims=dims,
        constants=constants,
        optimize=optimize,
        threads=threads,
    )
    if isinstance(source, str | os.PathLike):
        return _core.compile_file(source, options)
    if isinstance(source, bytes | bytearray | memoryview):
        return _core.compile_bytes(bytes(source), options)
    if isinstance(source, ModelProto):
        return _core.compile_bytes(source.SerializeToString(), options)
    raise _core.InvalidInput(
        f"the source must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}"
    )
