"""An array in device memory, with guard values around it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

import numpy as np

from patchkit.graphs.evaluation import Array

GUARD_BYTES = 1024  # a multiple of every alignment that a device asks for
_NAN = 0xFF  # in every byte, it is NaN in every float type
_KINDS = {"f": (16, 32, 64), "i": (8, 16, 32, 64), "u": (8, 16, 32, 64)}
_TYPES = {f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind, sizes in _KINDS.items() for bits in sizes}


class Allocation(Protocol):
    """One allocation on a device."""

    def write(self, offset: int, data: Array) -> None: ...

    def read(self, offset: int, size: int) -> Array: ...


class Role(Enum):
    INPUT = auto()  # uploaded before every run; a kernel may write to it only if a result is expected there
    OUTPUT = auto()  # NaN before every run
    MANUAL = auto()  # the case fills it and reads it


@dataclass(eq=False)
class Buffer:
    name: str
    role: Role
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    memory: Allocation
    margin: int  # bytes of guard on each side
    given: Array | None = None  # what an input holds

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def values(self) -> Array:
        """An input as the kernel gets it, rounded to its type, in float64 or int64."""
        if self.given is None:
            raise ValueError(f"{self.name} is no input, so it has no values; .read() gives what it holds")
        wide = {"f": np.float64, "i": np.int64, "u": np.uint64 if self.dtype.itemsize == 8 else np.int64}
        return self.given.astype(wide.get(self.dtype.kind, self.dtype))

    def read(self) -> Array:
        """What the device holds now."""
        return self._read(0, self.shape)

    def __getitem__(self, row: int) -> Array:
        return self._read(self._start_of(row), self.shape[1:])

    def __setitem__(self, row: int, values: Any) -> None:
        if self.role is not Role.MANUAL:
            raise ValueError(f"{self.name} is filled before every run; g.buffer makes one that is not")
        data = np.broadcast_to(np.asarray(values, self.dtype), self.shape[1:])
        self.memory.write(self.margin + self._start_of(row), raw(data))

    def _start_of(self, row: int) -> int:
        return range(self.shape[0])[row] * (self.nbytes // self.shape[0])

    def _read(self, start: int, shape: tuple[int, ...]) -> Array:
        data = self.memory.read(self.margin + start, math.prod(shape) * self.dtype.itemsize)
        return data.view(self.dtype).reshape(shape)

    def reset(self) -> None:
        """So that no earlier run's result can pass for the next one's."""
        if self.given is not None:
            self.memory.write(self.margin, raw(self.given))
        elif self.role is Role.OUTPUT:
            self.memory.write(self.margin, np.full(self.nbytes, _NAN, np.uint8))
        for _, offset, pattern in self._guards():
            self.memory.write(offset, pattern)

    def is_intact(self) -> bool:
        return self.given is None or np.array_equal(raw(self.read()), raw(self.given))

    def overwritten_guard(self) -> str:
        """Where a guard was written over, or "" if none was."""
        for side, offset, pattern in self._guards():
            if not np.array_equal(self.memory.read(offset, pattern.size), pattern):
                return f"{side} {self.name}"
        return ""

    def _guards(self) -> list[tuple[str, int, Array]]:
        # Numbers, and other ones for each buffer: a stray y[n] = x[n] must change them.
        rng = np.random.default_rng(list(self.name.encode()))
        before, after = rng.uniform(100, 200, (2, self.margin // 4)).astype(np.float32)
        guards = [("before", 0, raw(before)), ("after", self.margin + self.nbytes, raw(after))]
        return guards if self.margin else []


def raw(values: Array) -> Array:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def element_type(name: str) -> np.dtype[Any]:
    if name not in _TYPES:
        raise ValueError(f"there is no type named {name!r}; choose from {', '.join(_TYPES)}")
    return _TYPES[name]


def as_type(values: Array, name: str) -> Array:
    """A copy. With no name, NumPy's defaults become f32 and i32, and any other type stays."""
    defaults = {np.dtype(np.float64).str: "f32", np.dtype(np.int64).str: "i32"}
    name = name or defaults.get(values.dtype.str, "")
    with np.errstate(invalid="ignore"):
        typed = values.astype(element_type(name) if name else values.dtype, order="C")
    if typed.dtype.kind in "iu" and not np.array_equal(typed, values):
        raise ValueError(f"these values do not fit in {name}")
    return typed
