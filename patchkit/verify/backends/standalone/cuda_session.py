"""The `g` of a case whose source is CUDA. Only the kernels under test run on the GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from patchkit.verify.backends.cuda.device import find_device, import_cupy
from patchkit.verify.backends.standalone import tensor_map
from patchkit.verify.backends.standalone.buffer import Buffer
from patchkit.verify.backends.standalone.kernel import Compiled, Kernel, KernelParameter
from patchkit.verify.backends.standalone.session import KernelSession, Shape, launch_shape
from patchkit.verify.driver.compare import Array
from patchkit.verify.driver.session import StopRun
from patchkit.verify.results import RunOutcome

cupy = import_cupy()
runtime = cupy.cuda.runtime

_GRID_LIMITS, _BLOCK_LIMITS, _MOST_THREADS = ((1 << 31) - 1, 65535, 65535), (1024, 1024, 64), 1024
_KINDS = {"f": "float", "i": "integer", "u": "integer", "b": "integer"}
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_UNKNOWN = 999  # cudaErrorUnknown, as where a sanitizer cannot attach to the device


@dataclass(frozen=True)
class _CudaAllocation:
    """An allocation of its own, outside CuPy's pool, so that a sanitizer sees its edges."""

    address: int

    def write(self, offset: int, data: Array) -> None:
        if data.size:
            runtime.memcpy(self.address + offset, data.ctypes.data, data.size, runtime.memcpyHostToDevice)

    def read(self, offset: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        if size:
            runtime.memcpy(data.ctypes.data, self.address + offset, size, runtime.memcpyDeviceToHost)
        return data


@dataclass(frozen=True)
class Argument:
    value: Array  # of one element, which CuPy passes by value, byte for byte
    buffer: Buffer | None = None  # the one that it leads to


@dataclass(frozen=True)
class _Launch:
    function: Any
    grid: tuple[int, ...]
    block: tuple[int, ...]
    values: tuple[Array, ...]
    shared: int


class CudaSession(KernelSession):
    def open(self) -> None:
        self.record(device=find_device().name)
        super().open()
        self._functions: dict[Kernel, Any] = {}
        try:
            runtime.free(0)  # makes the context now, so that a busy GPU counts against no kernel
        except runtime.CUDARuntimeError as error:
            self.skip(f"compiled, not run: {error}")

    def pointer(self, buffer: Buffer, start: int = 0) -> Argument:
        """The address of an element, counted from the buffer's first."""
        if not 0 <= start <= math.prod(buffer.shape):
            raise ValueError(f"{buffer.name} has no element {start}")
        assert isinstance(buffer.memory, _CudaAllocation)
        address = buffer.memory.address + buffer.margin + int(start) * buffer.dtype.itemsize
        return Argument(np.array([address], np.uint64), buffer)

    def tensor_map(
        self, buffer: Buffer, box: Sequence[int], shape: Sequence[int] = (), swizzle: int = 0
    ) -> Argument:
        """A CUtensorMap, by value. Copies read zeros outside `shape`, which is the buffer's by default."""
        if int(find_device().capability) < 90:
            self.skip(f"compiled, not run: tensor maps need sm_90, which {find_device().name} is not")
        address = self.pointer(buffer).value.item()
        record = tensor_map.encode(address, buffer.dtype, buffer.shape, shape or buffer.shape, box, swizzle)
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
        launch = _Launch(function, grid, block, tuple(item.value for item in given), int(shared))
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
            cubin = Path(f"{kernel.key}.cubin").absolute()  # the run works in a scratch folder
            cubin.write_bytes(compiled.code)
            self._functions[kernel] = cupy.RawModule(path=str(cubin)).get_function(compiled.symbol)
        return self._functions[kernel]

    def _allow_shared(self, function: Any, size: int) -> None:
        """Past 48 KiB, static and dynamic together, a kernel has to ask."""
        if size < 0:
            raise ValueError(f"shared={size} is negative")
        if size > function.max_dynamic_shared_size_bytes:
            most = runtime.getDeviceProperties(0)["sharedMemPerBlockOptin"] - function.shared_size_bytes
            if size > most:
                self.skip(f"it needs {size:,} bytes of shared memory, and this GPU leaves it {most:,}")
            function.max_dynamic_shared_size_bytes = size

    def _allocate(self, size: int) -> _CudaAllocation:
        try:
            return _CudaAllocation(runtime.malloc(max(1, size)))
        except runtime.CUDARuntimeError as error:
            if error.status == _OUT_OF_MEMORY:
                self.skip(f"the device has no room for {size:,} bytes")
            if error.status == _UNKNOWN:
                self.skip(f"compiled, not run: {error}")
            raise

    def _submit(self, launches: Sequence[_Launch], times: int) -> None:
        try:
            for item in [*launches] * times:
                item.function(item.grid, item.block, item.values, shared_mem=item.shared)
            runtime.deviceSynchronize()
        except (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
            raise StopRun(RunOutcome.CRASH, str(error)) from None


def _fits(dtype: np.dtype[Any], parameter: KernelParameter) -> bool:
    """PTX tells neither signs nor pointers, and a struct or a __half is only so many bytes."""
    return dtype.itemsize == parameter.size and parameter.kind in ("bytes", _KINDS.get(dtype.kind))


def _describe(parameter: KernelParameter) -> str:
    if parameter.kind == "bytes":
        return f"{parameter.size} bytes"
    pointer = " or a pointer" if (parameter.kind, parameter.size) == ("integer", 8) else ""
    return f"{'an' if parameter.size == 1 else 'a'} {8 * parameter.size}-bit {parameter.kind}{pointer}"
