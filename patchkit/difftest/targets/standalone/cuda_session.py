"""The `g` of a case whose source is CUDA. Only the kernels under test run on the device."""

from __future__ import annotations

import ctypes
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from patchkit.difftest.targets.standalone import tensor_map
from patchkit.difftest.targets.standalone.buffer import Buffer
from patchkit.difftest.targets.standalone.kernel import Compiled, Kernel, KernelParameter
from patchkit.difftest.targets.standalone.session import KernelSession, Shape, launch_shape
from patchkit.graphs.evaluation import Array

_GRID_LIMITS, _BLOCK_LIMITS, _MOST_THREADS = ((1 << 31) - 1, 65535, 65535), (1024, 1024, 64), 1024
_KINDS = {"f": "float", "i": "integer", "u": "integer", "b": "integer"}
OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_TO_DEVICE, _TO_HOST = 1, 2  # cudaMemcpyKind


@dataclass(frozen=True)
class CudaAllocation:
    """An allocation of its own, outside CuPy's pool, so that a sanitizer sees its edges."""

    address: int
    memcpy: Callable[[int, int, int, int], object]

    def write(self, offset: int, data: Array) -> None:
        if data.size:
            self.memcpy(self.address + offset, data.ctypes.data, data.size, _TO_DEVICE)

    def read(self, offset: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        if size:
            self.memcpy(data.ctypes.data, self.address + offset, size, _TO_HOST)
        return data


@dataclass(frozen=True)
class Argument:
    value: Array  # of one element, which CuPy passes by value, byte for byte
    buffer: Buffer | None = None  # the one that it leads to


@dataclass(frozen=True)
class KernelLaunch:
    function: Any
    grid: tuple[int, ...]
    block: tuple[int, ...]
    values: tuple[Array, ...]
    shared: int


class CudaSession(KernelSession):
    def open(self) -> None:
        super().open()
        self._functions: dict[Kernel, Any] = {}

    def pointer(self, buffer: Buffer, start: int = 0) -> Argument:
        """The address of an element, counted from the buffer's first."""
        if not 0 <= start <= math.prod(buffer.shape):
            raise ValueError(f"{buffer.name} has no element {start}")
        assert isinstance(buffer.memory, CudaAllocation)
        address = buffer.memory.address + buffer.margin + int(start) * buffer.dtype.itemsize
        return Argument(np.array([address], np.uint64), buffer)

    def tensor_map(
        self, buffer: Buffer, box: Sequence[int], shape: Sequence[int] = (), swizzle: int = 0
    ) -> Argument:
        """A CUtensorMap, by value. Copies read zeros outside `shape`, which is the buffer's by default."""
        if self._architecture() < 90:
            self.skip(f"compiled, not run: tensor maps need sm_90, and this is sm_{self._architecture()}")
        address = self.pointer(buffer).value.item()
        record = tensor_map.encode(
            self._driver(), address, buffer.dtype, buffer.shape, shape or buffer.shape, box, swizzle
        )
        return Argument(record, buffer)

    def launch(self, grid: Shape, block: Shape, *arguments: object, shared: int = 0, entry: str = "") -> None:
        """Launch at the next run, with `shared` bytes of dynamic shared memory."""
        # CuPy would turn a size of 0 into 1.
        grid, block = launch_shape("grid", grid, _GRID_LIMITS), launch_shape("block", block, _BLOCK_LIMITS)
        if math.prod(block) > _MOST_THREADS:
            raise ValueError(f"a block has at most {_MOST_THREADS} threads, not {math.prod(block)}")
        given = [*map(self._argument, arguments)]
        kernel, compiled = self._kernel(entry, given)
        for number, (argument, parameter) in enumerate(zip(given, compiled.parameters, strict=True), 1):
            if not _fits(argument.value.dtype, parameter):
                what = f"a pointer to {argument.buffer.name}" if argument.buffer else argument.value.dtype
                what = "a tensor map" if argument.buffer and argument.value.dtype.kind == "V" else what
                self._reject_arguments(
                    kernel, f"takes {_describe(parameter)} as argument {number}, not {what}"
                )
        function = self._function(kernel, compiled)
        self._allow_shared(function, int(shared))
        launch = KernelLaunch(function, grid, block, tuple(item.value for item in given), int(shared))
        self._queue(launch, [item.buffer for item in given if item.buffer])

    def _argument(self, given: object) -> Argument:
        if isinstance(given, Argument):
            return given
        if isinstance(given, Buffer):
            return self.pointer(given)
        if given is None:
            return Argument(np.zeros(1, np.uint64))
        if isinstance(given, np.generic):
            return Argument(np.array([given]))
        if isinstance(given, int | float):
            example = "bool_" if isinstance(given, bool) else "int32" if isinstance(given, int) else "float32"
            raise TypeError(f"{given} has no width; give it the kernel's, as in np.{example}({given})")
        raise TypeError(f"a kernel takes buffers and NumPy scalars, not {type(given).__name__}; see g.input")

    def _function(self, kernel: Kernel, compiled: Compiled) -> Any:
        if kernel not in self._functions:
            self._functions[kernel] = self._load(kernel, compiled)
        return self._functions[kernel]

    def _allow_shared(self, function: Any, size: int) -> None:
        """Past 48 KiB, static and dynamic together, a kernel has to ask."""
        if size < 0:
            raise ValueError(f"shared={size} is negative")
        allowed, most = self._shared_limits(function)
        if size > most:
            self.skip(f"it needs {size:,} bytes of shared memory, and this GPU leaves it {most:,}")
        if size > allowed:
            self._ask_for_shared(function, size)

    def _no_room(self, size: int) -> NoReturn:
        self.skip(f"the device has no room for {size:,} bytes")

    # For subclasses

    @abstractmethod
    def _architecture(self) -> int: ...

    @abstractmethod
    def _driver(self) -> ctypes.CDLL:
        """The library that encodes tensor maps."""

    @abstractmethod
    def _load(self, kernel: Kernel, compiled: Compiled) -> Any:
        """The function that a launch names."""

    @abstractmethod
    def _shared_limits(self, function: Any) -> tuple[int, int]:
        """The dynamic shared memory that it may have now, and the most that it can ask for."""

    @abstractmethod
    def _ask_for_shared(self, function: Any, size: int) -> None: ...


def _fits(dtype: np.dtype[Any], parameter: KernelParameter) -> bool:
    """PTX tells neither signs nor pointers, and a struct or a __half is only so many bytes."""
    return dtype.itemsize == parameter.size and parameter.kind in ("bytes", _KINDS.get(dtype.kind))


def _describe(parameter: KernelParameter) -> str:
    if parameter.kind == "bytes":
        return f"{parameter.size} bytes"
    pointer = " or a pointer" if (parameter.kind, parameter.size) == ("integer", 8) else ""
    return f"{'an' if parameter.size == 1 else 'a'} {8 * parameter.size}-bit {parameter.kind}{pointer}"
