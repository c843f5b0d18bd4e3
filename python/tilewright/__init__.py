"""Tilewright compiles deep-learning models to fast native libraries."""

import importlib
from types import ModuleType

from tilewright import _tvm, ops, te
from tilewright._arguments import InvalidArgument
from tilewright._compile import compile, import_model
from tilewright._core import (
    Error,
    Generation,
    Graph,
    InvalidInput,
    InvalidModel,
    KernelInfo,
    KernelProfile,
    LanguageSession,
    Loop,
    Model,
    Node,
    Schedule,
    ScheduleError,
    Session,
    TensorInfo,
    Timing,
    Trace,
    TunedKernel,
    TuneReport,
    Unsupported,
    Value,
    __version__,
    auto_schedule,
    build,
    load,
    multipliers,
)
from tilewright._implementations import register_implementation
from tilewright._inference_session import InferenceSession
from tilewright._language import LanguageModel
from tilewright._operators import register_op
from tilewright._passes import convert_layout, partition
from tilewright._tune import tune

__all__ = [
    "Error",
    "Generation",
    "Graph",
    "InferenceSession",
    "InvalidArgument",
    "InvalidInput",
    "InvalidModel",
    "KernelInfo",
    "KernelProfile",
    "LanguageModel",
    "LanguageSession",
    "Loop",
    "Model",
    "Node",
    "Schedule",
    "ScheduleError",
    "Session",
    "TensorInfo",
    "Timing",
    "Trace",
    "TuneReport",
    "TunedKernel",
    "Unsupported",
    "Value",
    "__version__",
    "auto_schedule",
    "build",
    "compile",
    "convert_layout",
    "import_model",
    "load",
    "multipliers",
    "ops",
    "partition",
    "register_implementation",
    "register_op",
    "te",
    "tune",
]


def __getattr__(name: str) -> ModuleType:
    # It is imported on first use, since nothing else needs the onnx package.
    if name == "onnx_backend":
        return importlib.import_module("tilewright.onnx_backend")
    raise _tvm.no_attribute("module 'tilewright'", name, _tvm.PACKAGE)


_tvm.add_hints()
