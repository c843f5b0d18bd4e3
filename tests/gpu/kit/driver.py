"""CUDA's driver and Tilewright's C runtime, through ctypes."""

import ctypes as c
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

Array = Any
Word = c.c_uint64


class Cuda:
    """The device that the runtime takes, and a stream on it."""

    def __init__(self) -> None:
        self.library = c.CDLL("libcuda.so.1")
        self.context = None
        self.ask("cuInit", 0)
        self.ordinal = int(os.environ.get("TILEWRIGHT_DEVICE") or 0)
        self.device = self.get("cuDeviceGet", self.ordinal)
        self.context = self.get("cuDevicePrimaryCtxRetain", self.device)
        self.stream = self.get("cuStreamCreate", 1)

    def ask(self, name: str, *arguments: Any) -> None:
        """Numbers go as words."""
        if self.context:
            self.library.cuCtxPushCurrent_v2(Word(self.context))
        words = [Word(x) if isinstance(x, int) else x for x in arguments]
        status = getattr(self.library, name)(*words)
        if self.context:
            self.library.cuCtxPopCurrent_v2(c.byref(Word()))
        if status != 0:
            raise RuntimeError(f"{name} gives CUDA error {status}")

    def get(self, name: str, *arguments: Any) -> int:
        result = Word()
        self.ask(name, c.byref(result), *arguments)
        return result.value

    def wait(self) -> None:
        self.ask("cuStreamSynchronize", self.stream)

    def __str__(self) -> str:
        name = c.create_string_buffer(256)
        self.ask("cuDeviceGetName", name, len(name), self.device)
        major, minor = (self.get("cuDeviceGetAttribute", key, self.device) for key in (75, 76))
        version = self.get("cuDriverGetVersion")
        driver = f"{version // 1000}.{version % 1000 // 10}"
        return f"{name.value.decode()}, sm_{major}{minor}, with a driver for CUDA {driver}"


class DLTensor(c.Structure):
    _fields_ = (
        *[("data", Word), ("device_type", c.c_int), ("device_id", c.c_int), ("ndim", c.c_int)],
        *[("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16)],
        *[("shape", c.c_void_p), ("strides", c.c_void_p), ("byte_offset", Word)],
    )


class Tensor:
    """A copy of an array, on the host or else on the device."""

    def __init__(self, array: Array, cuda: Cuda | None = None) -> None:
        self.array, self.cuda = np.array(array, order="C"), cuda
        self.shape = np.array(array.shape, np.int64)
        self.address = self.array.ctypes.data
        if cuda and array.size:
            self.address = cuda.get("cuMemAlloc_v2", array.nbytes)
            self.move("cuMemcpyHtoDAsync_v2", self.address, self.array.ctypes.data)
        place = (2, cuda.ordinal) if cuda else (1, 0)
        dtype = ({"i": 0, "u": 1, "f": 2, "b": 6}[array.dtype.kind], 8 * array.itemsize, 1)
        self.described = DLTensor(self.address, *place, array.ndim, *dtype, self.shape.ctypes.data)

    def move(self, function: str, target: int, source: int) -> None:
        if self.cuda and self.array.size:
            self.cuda.ask(function, target, source, self.array.nbytes, self.cuda.stream)
            self.cuda.wait()

    def read(self) -> Array:
        self.move("cuMemcpyDtoHAsync_v2", self.array.ctypes.data, self.address)
        return self.array

    def free(self) -> None:
        if self.cuda and self.array.size:
            self.cuda.ask("cuMemFree_v2", self.address)


class Session:
    def __init__(self, path: str) -> None:
        self.library = c.CDLL(str(Path(__file__).absolute().with_name("libtilewright_runtime.so")))
        self.library.tw_last_error.restype = c.c_char_p
        model, self.handle = c.c_void_p(), c.c_void_p()
        self.check(self.library.tw_model_open(path.encode(), c.byref(model)))
        self.check(self.library.tw_session_create(model, 1, c.byref(self.handle)))
        self.library.tw_model_close(model)

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.tw_last_error().decode(errors="replace"))

    def bind(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], stream: int | None) -> Any:
        """A function that runs on these tensors, which must outlast it."""
        arguments: list[Any] = [self.handle]
        for tensors in (inputs, outputs):
            described = (DLTensor * len(tensors))(*(tensor.described for tensor in tensors))
            arguments += [described, c.c_size_t(len(tensors))]
        if stream is None:
            return lambda: self.check(self.library.tw_session_run(*arguments))
        return lambda: self.check(self.library.tw_session_run_on_stream(*arguments, Word(stream)))

    def reset(self) -> None:
        self.check(self.library.tw_session_reset(self.handle))

    def close(self) -> None:
        self.library.tw_session_destroy(self.handle)
