"""DLPack on the GPU, with the stand-in for the driver that TRACEJIT_TEST_STAND_IN names."""

import ctypes as c
import os

import numpy as np
import pytest

import tracejit

CUDA, FLOAT = 2, 2
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
capsule_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))


class ManagedTensor(c.Structure):
    _fields_ = [
        ("data", c.c_uint64),
        ("device", c.c_int32 * 2),
        ("rank", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("rest", c.c_uint64 * 3),
    ]


class Vector:
    def __init__(self, data, count, stride=1, gpu=0):
        shape, strides = c.pointer(c.c_int64(count)), c.pointer(c.c_int64(stride))
        self.managed = ManagedTensor(data, (CUDA, gpu), 1, FLOAT, 32, 1, shape, strides)

    def __dlpack__(self):
        return new_capsule(c.addressof(self.managed), b"dltensor", None)


@pytest.fixture
def driver(monkeypatch):
    path = os.environ["TRACEJIT_TEST_STAND_IN"]
    monkeypatch.setenv("TRACEJIT_NVRTC", path)
    driver, context = c.CDLL(path), c.c_void_p()
    assert not driver.cuInit(0) and not driver.cuDevicePrimaryCtxRetain(c.byref(context), 0)
    assert not driver.cuCtxPushCurrent_v2(context)
    yield driver
    assert not driver.cuCtxPopCurrent_v2(c.byref(context)) and not driver.cuDevicePrimaryCtxRelease_v2(0)


def test_arrays_stay_on_the_gpu(driver):
    text, inputs = b"def f(x):\n    return x * 2 + 1\n", [tracejit.Port("x", "float32", ("n",))]
    function = tracejit.load(text, device="cuda", inputs=inputs, cache_folder="")
    host, data = np.float32([1, 2, 3, 4]), c.c_uint64()
    size = c.c_size_t(host.nbytes)
    assert not driver.cuMemAlloc_v2(c.byref(data), size)
    assert not driver.cuMemcpyHtoDAsync_v2(data, host.ctypes, size, None)

    y = function(function(Vector(data, 4)))
    assert (y.shape, y.dtype, y.__dlpack_device__()) == ((4,), "float32", (CUDA, 0))
    capsule = y.__dlpack__()
    address = c.c_uint64(ManagedTensor.from_address(capsule_pointer(capsule, b"dltensor")).data)
    assert not driver.cuMemcpyDtoHAsync_v2(host.ctypes, address, size, None)
    assert not driver.cuStreamSynchronize(None)
    assert host.tolist() == [7, 11, 15, 19]
    assert function(host).tolist() == [15, 23, 31, 39]

    with pytest.raises(BufferError, match="on the GPU"):
        memoryview(y)
    with pytest.raises(tracejit.UnsupportedError, match="contiguous"):
        function(Vector(data, 2, stride=2))
    with pytest.raises(tracejit.ArgumentError, match="on GPU 1"):
        function(Vector(data, 4, gpu=1))
    with pytest.raises(tracejit.UnsupportedError, match="the function is not"):
        tracejit.load(text, inputs=inputs)(Vector(data, 4))
    assert not driver.cuMemFree_v2(data)
