"""Descriptors for Hopper's tensor copies. CuPy has no binding for the driver's encoder."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from patchkit.graphs.evaluation import Array

_SIZE = 128  # of a CUtensorMap, and its alignment
# CUtensorMapDataType. A copy moves bits, so a type that it lacks goes as the unsigned one of its size.
_TYPES = {"u1": 0, "i1": 0, "u2": 1, "i2": 1, "u4": 2, "i4": 3, "u8": 4, "i8": 5, "f2": 6, "f4": 7, "f8": 8}
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}  # CUtensorMapSwizzle, by its span in bytes
_NO_INTERLEAVE, _L2_128_BYTES, _FILL_WITH_ZEROS = 0, 2, 0
_LAST_FAULTY_DRIVER, _SMALL_BYTES, _FAULTY_BIT = 13010, 128 << 10, 85


def encode(
    driver: ctypes.CDLL,
    address: int,
    dtype: np.dtype[Any],
    stored: Sequence[int],
    shape: Sequence[int],
    box: Sequence[int],
    swizzle: int,
) -> Array:
    """A map of the first `shape` elements of an array, in NumPy's order, as a record of one element."""
    strides = [dtype.itemsize * int(np.prod(stored[axis:])) for axis in range(1, len(stored))]
    _check(dtype, stored, strides, shape, box, swizzle)
    room = np.zeros(2 * _SIZE, np.uint8)
    record = room[-room.ctypes.data % _SIZE :][:_SIZE].view(f"V{_SIZE}")

    def fastest_first(kind: Any, values: Sequence[int]) -> Any:
        return (kind * len(stored))(*reversed(values))

    status = driver.cuTensorMapEncodeTiled(
        ctypes.c_void_p(record.ctypes.data),
        _TYPES[dtype.str[1:]],
        len(stored),
        ctypes.c_void_p(address),
        fastest_first(ctypes.c_uint64, shape),
        fastest_first(ctypes.c_uint64, strides),
        fastest_first(ctypes.c_uint32, box),
        fastest_first(ctypes.c_uint32, [1] * len(stored)),  # every element of the box
        _NO_INTERLEAVE,
        _SWIZZLES[swizzle],
        _L2_128_BYTES,
        _FILL_WITH_ZEROS,
    )
    if status:
        raise ValueError(f"cuTensorMapEncodeTiled refused the tensor map, with CUresult {status}")
    steps = zip(shape, [*strides, dtype.itemsize], strict=True)
    _work_around_driver(driver, record, sum((size - 1) * stride for size, stride in steps) + dtype.itemsize)
    return record


def _work_around_driver(driver: ctypes.CDLL, record: Array, span: int) -> None:
    """For Blackwell, CUTLASS and Triton clear a bit that drivers up to CUDA 13.1 set for a small tensor.

    `span` is the bytes from its first element to the end of its last.
    """
    version = ctypes.c_int()
    if status := driver.cuDriverGetVersion(ctypes.byref(version)):
        raise ValueError(f"cuDriverGetVersion failed, with CUresult {status}")
    if version.value <= _LAST_FAULTY_DRIVER and span < _SMALL_BYTES:
        record.view(np.uint8)[_FAULTY_BIT // 8] &= 0xFF ^ 1 << _FAULTY_BIT % 8


def _check(
    dtype: np.dtype[Any],
    stored: Sequence[int],
    strides: Sequence[int],
    shape: Sequence[int],
    box: Sequence[int],
    swizzle: int,
) -> None:
    """The rules of cuda.h, since the driver does not say which one is broken."""
    if not 1 <= len(stored) <= 5 or not len(stored) == len(shape) == len(box):
        raise ValueError("a tensor map's buffer, shape and box need the same 1 to 5 dimensions")
    row = box[-1] * dtype.itemsize
    rules = {
        "elements that are plain numbers": dtype.str[1:] in _TYPES,
        f"a shape within its buffer's, {list(stored)}, with sizes from 1 to 2^32": all(
            0 < size <= min(most, 1 << 32) for size, most in zip(shape, stored, strict=True)
        ),
        "rows that are a multiple of 16 bytes apart; pad the buffer, and give the rest as shape=": not any(
            stride % 16 for stride in strides
        ),
        "a box with sizes from 1 to 256": all(0 < size <= 256 for size in box),
        f"a box whose rows are a multiple of 16 bytes, not {row}": not row % 16,
        "a swizzle of 0, 32, 64 or 128 bytes": swizzle in _SWIZZLES,
        f"a swizzle that spans the box's rows, of {row} bytes": not swizzle or row <= swizzle,
    }
    for rule, holds in rules.items():
        if not holds:
            raise ValueError(f"a tensor map needs {rule}")
