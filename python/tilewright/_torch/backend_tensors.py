"""How PyTorch's tensors reach a compiled model, and leave it, without a copy.

A model takes and gives each tensor with its axes in the order of its memory. So channels-last data
and transposed weights are dense to it, and the permutation is part of its graph.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright import _core
from tilewright._torch import private

Order = list[int]
Call = Callable[[list[torch.Tensor], list[torch.Tensor]], None]


def why_not_passed(tensor: torch.Tensor) -> str | None:
    if tensor.device.type != "cpu" and tensor.device != torch.device("cuda", 0):
        return f"it has a tensor on {tensor.device}, and only cpu and cuda:0 are supported"
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return "it has a sparse, nested or quantized tensor"
    if tensor.is_neg() or tensor.is_conj():
        return "it has a tensor whose sign or conjugation is not in its memory yet"
    return None


def memory_order(tensor: torch.Tensor) -> Order:
    """The axes from the outermost inward. Those whose stride means nothing stay where they are."""
    strides = [private.example_of(stride) for stride in tensor.stride()]
    sizes = [private.example_of(size) for size in tensor.shape]
    axes = [axis for axis in range(tensor.dim()) if sizes[axis] > 1 and strides[axis] > 0]
    moved = dict(zip(axes, sorted(axes, key=lambda axis: -strides[axis]), strict=True))
    return [moved.get(axis, axis) for axis in range(tensor.dim())]


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements fill its storage from the start, each in a place of its own."""
    sizes = [private.example_of(size) for size in tensor.shape]
    expected = 1
    for axis in reversed(memory_order(tensor)):
        if sizes[axis] != 1 and private.example_of(tensor.stride(axis)) != expected:
            return 0 in sizes
        expected *= sizes[axis]
    return private.example_of(tensor.storage_offset()) == 0


def bind(
    model: _core.Model, device: torch.device, inputs: list[Order], outputs: list[Order]
) -> Call:
    """A function that runs the model on a list of inputs, and fills a list of outputs."""
    if device.type == "cpu":
        exchange = torch.Tensor.__dlpack_c_exchange_api__
        return _core.DirectCall(model, exchange, inputs, outputs, openmp_team())
    names = [port.name for port in model.inputs]

    def call(given: list[torch.Tensor], results: list[torch.Tensor]) -> None:
        dense = [tensor.contiguous() for tensor in permuted(given, inputs)]
        stream = torch.cuda.current_stream(device).cuda_stream
        model.run(dict(zip(names, dense, strict=True)), permuted(results, outputs), stream=stream)

    return call


def permuted(tensors: Sequence[torch.Tensor], orders: Sequence[Order]) -> list[Any]:
    return [tensor.detach().permute(order) for tensor, order in zip(tensors, orders, strict=True)]


@functools.cache
def openmp_team() -> int:
    """The address of `GOMP_parallel` in the OpenMP that PyTorch is linked to, or 0 without one."""
    if not torch.backends.openmp.is_available():
        return 0
    function = ctypes.CDLL(private.EXTENSION_FILE).GOMP_parallel
    return ctypes.cast(function, ctypes.c_void_p).value or 0
