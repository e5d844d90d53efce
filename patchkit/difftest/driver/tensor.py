"""Tensors, and their values as NumPy arrays."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from patchkit.difftest.driver.library import Library
from patchkit.difftest.driver.quantizing import Quantizer
from patchkit.difftest.driver.session import on_host
from patchkit.graphs.evaluation import Array
from patchkit.graphs.graph import trimmed

NUMPY_TYPES = {f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "fi" for bits in (16, 32, 64)}
NUMPY_TYPES["i8"] = np.dtype("i1")


class Tensor:
    def __init__(self, library: Library, pointer: Any) -> None:
        self._library = library
        self._pointer = pointer

    @property
    def pointer(self) -> Any:
        """The `struct ggml_tensor *`."""
        if self._pointer is None:
            raise ValueError("this tensor was made before g.free()")
        return self._pointer

    @property
    def ne(self) -> tuple[int, ...]:
        return tuple(self.pointer.ne)

    @property
    def nb(self) -> tuple[int, ...]:
        return tuple(self.pointer.nb)

    @property
    def type(self) -> str:
        return self._library.text(self._library.type_name(self.pointer.type)).lower()

    @property
    def name(self) -> str:
        return self._library.text(self.pointer.name)

    def forget(self) -> None:
        self._pointer = None

    def read(self) -> Array:
        """What the device holds now, in NumPy's order."""
        if not self.pointer.data:
            raise ValueError("this tensor has no values yet; call g.run() first")
        raw = self.read_bytes()
        shape = trimmed(self.ne)[::-1]
        if self.type in NUMPY_TYPES:
            return np.ndarray(shape, NUMPY_TYPES[self.type], raw, strides=self.nb[: len(shape)][::-1])
        block, size = self._library.blck_size(self.pointer.type), self._library.type_size(self.pointer.type)
        if block > 1 and not self._library.is_contiguous(self.pointer):
            raise ValueError(f"a {self.type} tensor must be contiguous to be read; pass it through g.cont")
        if block == 1:
            raw = np.ndarray((*self.ne[::-1], size), np.uint8, raw, strides=(*self.nb[::-1], 1)).ravel()
        return self._decode(raw, shape)

    def read_bytes(self) -> Array:
        return self._first_bytes(self._library.nbytes(self.pointer))

    def _first_bytes(self, size: int) -> Array:
        raw = np.empty(size, np.uint8)
        if raw.size:
            self._library.backend_tensor_get(self.pointer, self._library.ffi.from_buffer(raw), 0, raw.size)
        return raw

    def _decode(self, raw: Array, shape: tuple[int, ...]) -> Array:
        return Quantizer(self._library, self.pointer.type).decode(raw).reshape(shape)


class Input(Tensor):
    def __init__(
        self, library: Library, pointer: Any, values: Array, is_weight: bool, stored: Array | None = None
    ) -> None:
        super().__init__(library, pointer)
        self.is_weight = is_weight
        self.is_written = False  # by an op whose result is another tensor
        self.is_repacked = False  # then its buffer may have no way to read it
        self.set(values, stored)

    def set(self, values: Any, stored: Array | None = None) -> None:
        """Give it other values, for the next run."""
        values = on_host(values)
        if trimmed(values.shape[::-1]) != trimmed(self.ne):
            raise ValueError(f"an array of shape {values.shape} does not fit a tensor of {list(self.ne)}")
        self._shape = values.shape
        self.stored = self._encode(values) if stored is None else stored
        self._intact = self.stored if self.type in NUMPY_TYPES else None
        self.is_uploaded = False
        vars(self).pop("values", None)

    @cached_property
    def values(self) -> Array:
        """Exactly what the device is given, after rounding to the tensor's type: float64, or integers."""
        if self.type not in NUMPY_TYPES:
            return self._decode(self.stored, self._shape).astype(np.float64)
        values = self.stored.view(NUMPY_TYPES[self.type]).reshape(self._shape)
        return values.astype(np.float64 if self.type[0] == "f" else np.int64)

    def upload(self) -> None:
        if self.stored.size:
            data = self._library.ffi.from_buffer(self.stored)
            self._library.backend_tensor_set(self.pointer, data, 0, self.stored.size)
        # Backends repack quantized weights, so those do not read back as they were written.
        if self.is_repacked or self.type not in NUMPY_TYPES:
            self._intact = None if self.is_repacked else self._held()
        self.is_uploaded = True

    def read_bytes(self) -> Array:
        return self.stored if self.is_repacked else super().read_bytes()

    def is_intact(self) -> bool:
        return self._intact is None or np.array_equal(self._held(), self._intact)

    def _held(self) -> Array:
        """Repacked, it may take less room than ggml_nbytes, and what follows is not its own."""
        room = self._library.backend_buffer_get_alloc_size(self.pointer.buffer, self.pointer)
        return self._first_bytes(min(room, self.stored.size))

    def _encode(self, values: Array) -> Array:
        if self.type in NUMPY_TYPES:
            return np.array(values, NUMPY_TYPES[self.type], order="C").reshape(-1).view(np.uint8)
        return Quantizer(self._library, self.pointer.type).encode(values, self.ne[0])
