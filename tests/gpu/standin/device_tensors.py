"""Streams and DLPack tensors of the stand-in driver, for scripts that run with it."""

import ctypes
from pathlib import Path

import numpy as np

CUDA = 2  # DLPack's type of device.
Word = ctypes.c_uint64
driver = ctypes.CDLL("libcuda.so.1")
driver.cuInit(0)
capsule_pointer = ctypes.pythonapi.PyCapsule_GetPointer
capsule_pointer.restype = ctypes.c_void_p


def ask(name, *arguments):
    """Numbers go as words."""
    driver.cuCtxPushCurrent_v2(Word(1))
    status = getattr(driver, name)(*(Word(x) if isinstance(x, int) else x for x in arguments))
    driver.cuCtxPopCurrent_v2(ctypes.byref(Word()))
    assert status == 0, f"{name} gives {status}"


def make(name, *arguments):
    handle = Word()
    ask(name, ctypes.byref(handle), *arguments)
    return handle.value


def new_stream():
    return make("cuStreamCreate", 1)


def backlog():
    return driver.standin_backlog()


def calls(action):
    """What the driver notes meanwhile."""
    start = Path("log").stat().st_size
    action()
    return [line.split()[0] for line in Path("log").read_text()[start:].splitlines()]


class DeviceTensor:
    """Its stream has yet to fill it, as in a framework whose kernels are still running."""

    def __init__(self, array, offset=0, stream=0):
        self.array, self.stream = array, stream
        self.address = make("cuMemAlloc_v2", array.nbytes + offset) + offset
        ask("cuMemcpyHtoDAsync_v2", self.address, array.ctypes.data, array.nbytes, stream)
        tensors.append(self)

    def __dlpack__(self, stream=-1):
        """numpy's description of the array, with the data and the device replaced."""
        assert stream != 0
        if stream != -1:
            ask("cuEventRecord", event, self.stream)
            ask("cuStreamWaitEvent", stream, event, 0)
        capsule = self.array.__dlpack__()
        tensor = capsule_pointer(ctypes.py_object(capsule), b"dltensor")
        Word.from_address(tensor).value = self.address
        ctypes.c_int.from_address(tensor + 8).value = CUDA
        return capsule

    def __dlpack_device__(self):
        return CUDA, 0

    def read(self):
        copy = np.empty_like(self.array)
        ask("cuMemcpyDtoHAsync_v2", copy.ctypes.data, self.address, copy.nbytes, self.stream)
        ask("cuStreamSynchronize", self.stream)
        return copy


event = make("cuEventCreate", 2)
tensors = []  # Their arrays must last until they are copied.
