"""CUDA kernels on a GPU, through CuPy."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.runs import RunOutcome
from patchkit.difftest.targets.cuda.device import find_device, import_cupy
from patchkit.difftest.targets.standalone.cuda_session import (
    OUT_OF_MEMORY,
    CudaAllocation,
    CudaSession,
    KernelLaunch,
)
from patchkit.difftest.targets.standalone.kernel import Compiled, Kernel

cupy = import_cupy()
runtime = cupy.cuda.runtime

_UNKNOWN = 999  # cudaErrorUnknown, as where a sanitizer cannot attach to the device


class CupySession(CudaSession):
    def open(self) -> None:
        self.record(device=find_device().name)
        super().open()
        try:
            runtime.free(0)  # makes the context now, so that a busy GPU counts against no kernel
        except runtime.CUDARuntimeError as error:
            self.skip(f"compiled, not run: {error}")

    def _architecture(self) -> int:
        return int(find_device().capability)

    def _driver(self) -> ctypes.CDLL:
        return ctypes.CDLL("libcuda.so.1")

    def _load(self, kernel: Kernel, compiled: Compiled) -> Any:
        cubin = Path(f"{kernel.key}.cubin").absolute()  # the run works in a scratch folder
        cubin.write_bytes(compiled.code)
        return cupy.RawModule(path=str(cubin)).get_function(compiled.symbol)

    def _shared_limits(self, function: Any) -> tuple[int, int]:
        most = runtime.getDeviceProperties(0)["sharedMemPerBlockOptin"] - function.shared_size_bytes
        return function.max_dynamic_shared_size_bytes, most

    def _ask_for_shared(self, function: Any, size: int) -> None:
        function.max_dynamic_shared_size_bytes = size

    def _allocate(self, size: int) -> CudaAllocation:
        try:
            return CudaAllocation(runtime.malloc(max(1, size)), runtime.memcpy)
        except runtime.CUDARuntimeError as error:
            if error.status == OUT_OF_MEMORY:
                self._no_room(size)
            if error.status == _UNKNOWN:
                self.skip(f"compiled, not run: {error}")
            raise

    def _submit(self, launches: Sequence[KernelLaunch], times: int) -> None:
        try:
            for item in [*launches] * times:
                item.function(item.grid, item.block, item.values, shared_mem=item.shared)
            runtime.deviceSynchronize()
        except (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
            raise StopRun(RunOutcome.CRASH, str(error)) from None
