"""Calls cuTensorMapEncodeTiled, NVIDIA's or the emulator's.

`encoding.py LIBRARY JSON` prints its result for each of a list of changes to a valid call.
"""

import ctypes
import json
import sys

import numpy as np


def blank():
    room = np.zeros(3 * 128, np.uint8)  # to align it, and for a `result_shift`
    return room[-room.ctypes.data % 128 :][:128]


def encode(runtime, result, address, **changes):
    """Axes are fastest first, and each mode is its number in cuda.h. Type 2 is UINT32."""
    valid = {"type": 2, "sizes": [64, 8], "strides": [256], "box": [8, 4], "steps": [1] * 6}
    valid |= {"interleave": 0, "swizzle": 0, "promotion": 0, "fill": 0, "shift": 0, "result_shift": 0}
    it = valid | changes
    driver = runtime if hasattr(runtime, "cuTensorMapEncodeTiled") else ctypes.CDLL("libcuda.so.1")
    return driver.cuTensorMapEncodeTiled(
        ctypes.c_void_p(result + it["result_shift"]),
        it["type"],
        len(it["sizes"]),
        ctypes.c_void_p(address + it["shift"]),
        *((ctypes.c_uint64 * 6)(*it[name]) for name in ("sizes", "strides")),
        *((ctypes.c_uint32 * 6)(*it[name]) for name in ("box", "steps")),
        *(it[name] for name in ("interleave", "swizzle", "promotion", "fill")),
    )


if __name__ == "__main__":
    runtime, address, result = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p(), blank()
    assert runtime.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(1 << 16)) == 0
    print(*(encode(runtime, result.ctypes.data, address.value, **it) for it in json.loads(sys.argv[2])))
