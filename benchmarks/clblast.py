"""CLBlast's matrix product, on the OpenCL device that Tilewright chooses."""

import ctypes
import os
from ctypes import byref, c_float, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import numpy as np

from benchmarks.settings import Tensor

ALL_DEVICES, GPU = 0xFFFFFFFF, 4
DEVICE_TYPE, DEVICE_NAME = 0x1000, 0x102B
READ_WRITE = 1
ROW_MAJOR, AS_IT_IS = 101, 111


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"OpenCL or CLBlast failed with the status {status}")


class Device:
    def __init__(self) -> None:
        self.cl = ctypes.CDLL("libOpenCL.so.1")
        platforms, count = (c_void_p * 16)(), c_uint()
        check(self.cl.clGetPlatformIDs(16, platforms, byref(count)))
        devices = []
        for platform in platforms[: count.value]:
            found = (c_void_p * 64)()
            self.cl.clGetDeviceIDs(c_void_p(platform), c_uint64(ALL_DEVICES), 64, found, None)
            devices += [c_void_p(device) for device in found if device]
        devices.sort(key=lambda device: not self._is_gpu(device))
        self.id = devices[int(os.environ.get("TILEWRIGHT_DEVICE") or 0)]
        self.is_gpu = self._is_gpu(self.id)
        self.name = self._ask(self.id, DEVICE_NAME, ctypes.create_string_buffer(1024)).decode()
        self.context = self._create("clCreateContext", None, 1, byref(self.id), None, None)
        self.queue = self._create("clCreateCommandQueue", self.context, self.id, c_uint64(0))

    def _ask(self, device: c_void_p, what: int, answer: Any) -> Any:
        size = c_size_t(ctypes.sizeof(answer))
        check(self.cl.clGetDeviceInfo(device, what, size, byref(answer), None))
        return answer.value

    def _is_gpu(self, device: c_void_p) -> bool:
        return bool(self._ask(device, DEVICE_TYPE, c_uint64()) & GPU)

    def _create(self, name: str, *arguments: Any) -> c_void_p:
        function, status = self.cl[name], ctypes.c_int()
        function.restype = c_void_p
        handle = c_void_p(function(*arguments, byref(status)))
        check(status.value)
        return handle

    def buffer(self, like: Tensor) -> c_void_p:
        size = c_size_t(like.nbytes)
        return self._create("clCreateBuffer", self.context, c_uint64(READ_WRITE), size, None)

    def move(self, direction: str, buffer: c_void_p, array: Tensor) -> None:
        """Waits until the buffer has been "Read" or "Write"."""
        place = c_size_t(0), c_size_t(array.nbytes), c_void_p(array.ctypes.data)
        check(self.cl[f"clEnqueue{direction}Buffer"](self.queue, buffer, 1, *place, 0, None, None))


class Product:
    """As `Model.run` does, a call sends both operands to the device and fetches the result."""

    def __init__(self, device: Device, a: Tensor, b: Tensor) -> None:
        self.device = device
        self.blast = ctypes.CDLL("libclblast.so.1")
        self.arrays = a, b, np.zeros((a.shape[0], b.shape[1]), np.float32)
        self.buffers = [device.buffer(array) for array in self.arrays]
        device.move("Write", self.buffers[2], self.arrays[2])

    def __call__(self) -> Tensor:
        a, b, c = self.arrays
        self.device.move("Write", self.buffers[0], a)
        self.device.move("Write", self.buffers[1], b)
        left, right, result = (
            (buffer, c_size_t(0), c_size_t(array.shape[1]))
            for buffer, array in zip(self.buffers, self.arrays, strict=True)
        )
        sizes = map(c_size_t, (*c.shape, a.shape[1]))
        operands = (c_float(1), *left, *right, c_float(0), *result)
        queue = byref(self.device.queue)
        check(
            self.blast.CLBlastSgemm(ROW_MAJOR, AS_IT_IS, AS_IT_IS, *sizes, *operands, queue, None)
        )
        self.device.move("Read", self.buffers[2], c)
        return c
