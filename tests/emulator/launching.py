"""`launching.py LIBRARY FILE` runs PTX through a CUDA runtime, NVIDIA's or the emulator's.

The file holds a pickled launch, and afterwards its arrays as the kernel left them. A dict among the arrays
stands for a tensor map of the first one; see encoding.py.
"""

import ctypes
import pickle
import sys
from pathlib import Path

import encoding

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2


class Dim3(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


def launch(runtime, ptx, grid, block, shared, arrays):
    def call(name, *arguments):
        if error := getattr(runtime, name)(*arguments):
            sys.exit(f"{name} gave error {error}")

    library, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    call("cudaLibraryLoadData", ctypes.byref(library), ptx.encode(), None, None, 0, None, None, 0)
    call("cudaLibraryGetKernel", ctypes.byref(kernel), library, b"kernel")
    maps = {index: fields for index, fields in enumerate(arrays) if isinstance(fields, dict)}
    arrays = [encoding.blank() if index in maps else array for index, array in enumerate(arrays)]
    buffers = [
        (ctypes.c_void_p(), array.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(array.nbytes))
        for array in arrays
    ]
    for index, (device, host, size) in enumerate(buffers):
        call("cudaMalloc", ctypes.byref(device), size)
        if index in maps and (
            error := encoding.encode(runtime, host.value, buffers[0][0].value, **maps[index])
        ):
            sys.exit(f"cuTensorMapEncodeTiled gave error {error}")
        call("cudaMemcpy", device, host, size, HOST_TO_DEVICE)
    arguments = (ctypes.c_void_p * len(arrays))(*(ctypes.addressof(device) for device, _, _ in buffers))
    call("cudaLaunchKernel", kernel, Dim3(*grid), Dim3(*block), arguments, ctypes.c_size_t(shared), None)
    call("cudaDeviceSynchronize")
    for device, host, size in buffers:
        call("cudaMemcpy", host, device, size, DEVICE_TO_HOST)
    return arrays


if __name__ == "__main__":
    file = Path(sys.argv[2])
    file.write_bytes(pickle.dumps(launch(ctypes.CDLL(sys.argv[1]), *pickle.loads(file.read_bytes()))))
