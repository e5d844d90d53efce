"""Tensors, and their values as NumPy arrays."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from patchkit.verify.driver.compare import Array, ggml_shape
from patchkit.verify.driver.library import Library
from patchkit.verify.driver.session import on_host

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
        shape = ggml_shape(self.ne[::-1])[::-1]
        if self.type in NUMPY_TYPES:
            return np.ndarray(shape, NUMPY_TYPES[self.type], raw, strides=self.nb[: len(shape)][::-1])
        if not self._library.is_contiguous(self.pointer):
            raise ValueError(f"a {self.type} tensor must be contiguous to be read; pass it through g.cont")
        return self._decode(raw, shape)

    def read_bytes(self) -> Array:
        return self._first_bytes(self._library.nbytes(self.pointer))

    def _first_bytes(self, size: int) -> Array:
        raw = np.empty(size, np.uint8)
        if raw.size:
            self._library.backend_tensor_get(self.pointer, self._library.ffi.from_buffer(raw), 0, raw.size)
        return raw

    def _decode(self, raw: Array, shape: tuple[int, ...]) -> Array:
        values, buffer = np.empty(shape, np.float32), self._library.ffi.from_buffer
        traits = self._library.get_type_traits(self.pointer.type)
        if not traits.to_float:
            raise ValueError(f"ggml cannot turn {self.type} into numbers")
        traits.to_float(buffer(raw), buffer("float[]", values), values.size)
        return values


class Input(Tensor):
    def __init__(
        self, library: Library, pointer: Any, values: Array, is_weight: bool, stored: Array | None = None
    ) -> None:
        super().__init__(library, pointer)
        self.is_weight = is_weight
        self.is_written = False  # by an op whose result is another tensor
        self.set(values, stored)

    def set(self, values: Any, stored: Array | None = None) -> None:
        """Give it other values, for the next run."""
        values = on_host(values)
        if ggml_shape(values.shape) != ggml_shape(self.ne[::-1]):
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
        if self.type not in NUMPY_TYPES:
            self._intact = self._held()
        self.is_uploaded = True

    def is_intact(self) -> bool:
        return self._intact is None or np.array_equal(self._held(), self._intact)

    def _held(self) -> Array:
        """Repacked, it may take less room than ggml_nbytes, and what follows is not its own."""
        room = self._library.backend_buffer_get_alloc_size(self.pointer.buffer, self.pointer)
        return self._first_bytes(min(room, self.stored.size))

    def _encode(self, values: Array) -> Array:
        if self.type in NUMPY_TYPES:
            return np.array(values, NUMPY_TYPES[self.type], order="C").reshape(-1).view(np.uint8)
        library, buffer = self._library, self._library.ffi.from_buffer
        raw = np.empty(library.nbytes(self.pointer), np.uint8)
        source = buffer("float[]", np.ascontiguousarray(values, np.float32))
        importance = buffer("float[]", np.ones(self.ne[0], np.float32))
        rows = values.size // self.ne[0]
        library.quantize_chunk(self.pointer.type, source, buffer(raw), 0, rows, self.ne[0], importance)
        return raw
