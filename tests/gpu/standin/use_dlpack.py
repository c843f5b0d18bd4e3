"""Runs ./model.so, which is `samples.dense`, on tensors in the stand-in driver's memory."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

CUDA = 2  # DLPack's type of device.
Word = ctypes.c_uint64
driver = ctypes.CDLL("libcuda.so.1")
capsule_pointer = ctypes.pythonapi.PyCapsule_GetPointer
capsule_pointer.restype = ctypes.c_void_p


def ask(function, *arguments):
    driver.cuCtxPushCurrent_v2(Word(1))
    assert function(*arguments) == 0
    driver.cuCtxPopCurrent_v2(ctypes.byref(Word()))


class DeviceTensor:
    def __init__(self, array, offset=0):
        self.array = array
        self.address = Word()
        ask(driver.cuMemAlloc_v2, ctypes.byref(self.address), Word(array.nbytes + offset))
        self.address.value += offset
        ask(driver.cuMemcpyHtoD_v2, self.address, Word(array.ctypes.data), Word(array.nbytes))

    def __dlpack__(self, **_):
        """numpy's description of the array, with the data and the device replaced."""
        capsule = self.array.__dlpack__()
        tensor = capsule_pointer(ctypes.py_object(capsule), b"dltensor")
        Word.from_address(tensor).value = self.address.value
        ctypes.c_int.from_address(tensor + 8).value = CUDA
        return capsule

    def __dlpack_device__(self):
        return CUDA, 0

    def read(self):
        copy = np.empty_like(self.array)
        ask(driver.cuMemcpyDtoH_v2, Word(copy.ctypes.data), self.address, Word(copy.nbytes))
        return copy


def transfers(model, x, y):
    Path("log").write_text("")
    model.run({"x": x}, out=[y])
    return [line.split()[0] for line in Path("log").read_text().splitlines()]


def main():
    driver.cuInit(0)
    model = tw.load("model.so")
    x = np.array([[1, 2, 3], [-4, 5, -6]], np.float32)
    results = model.run({"x": DeviceTensor(x)})

    y = DeviceTensor(np.zeros((2, 2), np.float32))
    assert transfers(model, DeviceTensor(x), y) == ["launch"]
    results.append(y.read())

    y = DeviceTensor(np.zeros((2, 2), np.float32), offset=4)
    assert transfers(model, DeviceTensor(x, offset=4), y).count("copy") == 2
    results.append(y.read())

    with pytest.raises(tw.InvalidInput, match="must be contiguous"):
        model.run({"x": DeviceTensor(np.asfortranarray(x))})
    np.save("results.npy", results)


main()
