"""CUDA kernels on the emulator. CuPy has NVIDIA's runtime linked in, so this calls the emulator's itself."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.runs import RunOutcome
from patchkit.difftest.targets.cuda.counting import EmulatedSession
from patchkit.difftest.targets.standalone.buffer import Buffer
from patchkit.difftest.targets.standalone.cuda_session import (
    OUT_OF_MEMORY,
    Argument,
    CudaAllocation,
    CudaSession,
    KernelLaunch,
)
from patchkit.difftest.targets.standalone.kernel import Compiled, Kernel
from patchkit.emulator.compiling import RUNTIME
from patchkit.emulator.runtime import CACHE_VARIABLE

_MAJOR, _MINOR, _MOST_SHARED = 75, 76, 97  # cudaDeviceAttr
_MOST_DYNAMIC_SHARED = 8  # cudaFuncAttribute


class _Dim3(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


class _FunctionAttributes(ctypes.Structure):
    """cudaFuncAttributes, with room for the fields that each version of CUDA adds."""

    _fields_ = (
        ("static_shared", c_size_t),
        ("other_sizes", c_size_t * 2),
        ("other_numbers", c_int * 5),
        ("dynamic_shared", c_int),
        ("rest", c_int * 256),
    )


class EmulatedCudaSession(EmulatedSession, CudaSession):
    def open(self) -> None:
        super().open()
        self._runtime = ctypes.CDLL(str(Path(os.environ[CACHE_VARIABLE], RUNTIME)))
        self._runtime.cudaGetErrorName.restype = self._runtime.cudaGetErrorString.restype = ctypes.c_char_p

    def tensor_map(
        self, buffer: Buffer, box: Sequence[int], shape: Sequence[int] = (), swizzle: int = 0
    ) -> Argument:
        with self.under_test():  # the emulator ends the process where it lacks a mode
            return super().tensor_map(buffer, box, shape, swizzle)

    def _check(self, status: int) -> None:
        """For a call that only a fault of patchkit's can fail."""
        if status:
            raise RuntimeError(self._describe(status))

    def _describe(self, status: int) -> str:
        name, text = self._runtime.cudaGetErrorName(status), self._runtime.cudaGetErrorString(status)
        return f"{name.decode()}: {text.decode()}"

    def _attribute(self, attribute: int) -> int:
        value = c_int()
        self._check(self._runtime.cudaDeviceGetAttribute(byref(value), attribute, 0))
        return value.value

    def _architecture(self) -> int:
        return 10 * self._attribute(_MAJOR) + self._attribute(_MINOR)

    def _driver(self) -> ctypes.CDLL:
        return self._runtime

    def _load(self, kernel: Kernel, compiled: Compiled) -> c_void_p:
        library, function, options = c_void_p(), c_void_p(), (None, None, 0) * 2
        # The runtime keeps reading the image, which lives as long as this session.
        self._check(self._runtime.cudaLibraryLoadData(byref(library), compiled.code, *options))
        self._check(self._runtime.cudaLibraryGetKernel(byref(function), library, compiled.symbol.encode()))
        return function

    def _shared_limits(self, function: c_void_p) -> tuple[int, int]:
        found = _FunctionAttributes()
        with self.under_test():  # it translates the kernel, which may end the process
            self._check(self._runtime.cudaFuncGetAttributes(byref(found), function))
        return found.dynamic_shared, self._attribute(_MOST_SHARED) - found.static_shared

    def _ask_for_shared(self, function: c_void_p, size: int) -> None:
        self._check(self._runtime.cudaFuncSetAttribute(function, _MOST_DYNAMIC_SHARED, size))

    def _allocate(self, size: int) -> CudaAllocation:
        address = c_void_p()
        status = self._runtime.cudaMalloc(byref(address), c_size_t(max(1, size)))
        if status == OUT_OF_MEMORY:
            self._no_room(size)
        self._check(status)
        return CudaAllocation(address.value or 0, self._copy)

    def _copy(self, target: int, source: int, size: int, kind: int) -> None:
        self._check(self._runtime.cudaMemcpy(c_void_p(target), c_void_p(source), c_size_t(size), kind))

    def _submit(self, launches: Sequence[KernelLaunch], times: int) -> None:
        with self.counting():
            for item in [*launches] * times:
                if status := self._launch(item) or self._runtime.cudaDeviceSynchronize():
                    raise StopRun(RunOutcome.CRASH, self._describe(status))

    def _launch(self, item: KernelLaunch) -> int:
        arguments = (c_void_p * len(item.values))(*(value.ctypes.data for value in item.values))
        shape = _Dim3(*item.grid), _Dim3(*item.block)
        return int(
            self._runtime.cudaLaunchKernel(item.function, *shape, arguments, c_size_t(item.shared), None)
        )
