"""The workaround for Blackwell, on a driver that sets every bit of a map."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

from patchkit.difftest.targets.standalone.tensor_map import encode


@pytest.mark.parametrize(
    ("version", "stored", "shape", "cleared"),
    [
        (13010, (128, 256), (128, 255), [85]),  # four bytes under 128 KiB
        (12080, (4,), (4,), [85]),
        (13010, (128, 256), (128, 256), []),
        (13010, (129, 256), (129, 4), []),  # the padding between its rows counts
        (13010, (129, 256), (4, 256), [85]),  # and the rest of its buffer does not
        (13020, (4,), (4,), []),
    ],
)
def test_bit_85_is_cleared_for_a_small_tensor_on_an_old_driver(version, stored, shape, cleared):
    def fill(record, *_):
        ctypes.memset(record, 0xFF, 128)

    def tell(pointer):
        ctypes.cast(pointer, ctypes.POINTER(ctypes.c_int))[0] = version

    driver = SimpleNamespace(cuTensorMapEncodeTiled=fill, cuDriverGetVersion=tell)
    record = encode(driver, 1 << 20, np.dtype("f4"), stored, shape, [4] * len(shape), 0)
    bits = np.unpackbits(record.view(np.uint8), bitorder="little")
    assert np.flatnonzero(bits == 0).tolist() == cleared
