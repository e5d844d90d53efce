"""Lets the real CuPy load and launch kernels on driver.cpp, in every Python process of a test.

CuPy has CUDA's runtime library linked in, and that one accepts only NVIDIA's driver. So the few calls
that go to it are replaced here, before the rest of CuPy binds to them.
"""

import ctypes
import os

driver = ctypes.CDLL(os.environ["STAND_IN_DRIVER"])  # from now on, it is this process's libcuda.so.1

from cupy_backends.cuda.api import runtime  # noqa: E402

CAPABILITY, MEMORY = os.environ.get("STAND_IN_CAPABILITY", "90"), 1 << 30
FROM_CYTHON = {
    "getDevice": ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0),
    "getDeviceCount": ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 1),
    "_ensure_context": ctypes.CFUNCTYPE(ctypes.py_object)(lambda: None),
}
for name, function in FROM_CYTHON.items():
    ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(runtime.__pyx_capi__[name]), function)

import cupy  # noqa: E402

allocations = {}


def malloc(size):
    if size > MEMORY:
        raise runtime.CUDARuntimeError(2)  # cudaErrorMemoryAllocation
    room = ctypes.create_string_buffer(size + 256)
    address = ctypes.addressof(room) + -ctypes.addressof(room) % 256
    allocations[address, address + size] = room
    return address


def memcpy(target, source, size, kind):
    on_device = {runtime.memcpyHostToDevice: target, runtime.memcpyDeviceToHost: source}[kind]
    assert any(start <= on_device and on_device + size <= end for start, end in allocations)
    ctypes.memmove(target, source, size)


def synchronize():
    if driver.kernel_failed():
        raise runtime.CUDARuntimeError(719)  # cudaErrorLaunchFailure


def properties(index):
    sizes = {"totalGlobalMem": MEMORY, "sharedMemPerBlockOptin": 227 << 10}
    return {"name": b"a stand-in", "major": int(CAPABILITY[:-1]), "minor": int(CAPABILITY[-1]), **sizes}


FROM_PYTHON = {
    "malloc": malloc,
    "free": lambda address: None,
    "memcpy": memcpy,
    "deviceSynchronize": synchronize,
    "getDeviceProperties": properties,
}
for name, function in FROM_PYTHON.items():
    assert hasattr(cupy.cuda.runtime, name)
    setattr(cupy.cuda.runtime, name, function)
