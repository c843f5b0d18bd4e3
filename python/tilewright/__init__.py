"""Tilewright compiles deep-learning models to fast native libraries."""

from tilewright._compile import compile
from tilewright._core import (
    Error,
    InvalidInput,
    InvalidModel,
    KernelInfo,
    KernelProfile,
    Model,
    ScheduleError,
    TensorInfo,
    Timing,
    Unsupported,
    __version__,
    load,
)

__all__ = [
    "Error",
    "InvalidInput",
    "InvalidModel",
    "KernelInfo",
    "KernelProfile",
    "Model",
    "ScheduleError",
    "TensorInfo",
    "Timing",
    "Unsupported",
    "__version__",
    "compile",
    "load",
]
