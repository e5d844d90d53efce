"""The GPU, as CuPy sees it. $CUDA_VISIBLE_DEVICES chooses among several."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

from patchkit.core.errors import CannotRun
from patchkit.difftest.tools import install_hint

_WITHOUT_A_DEVICE = "90-real"  # H100
_CUDA_OF_THE_EXTRAS = 13
_OLDEST_DRIVERS = {12: 525, 13: 580}  # for each major version of CUDA


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str  # "90" for compute capability 9.0
    memory: int  # bytes


def import_cupy() -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about libraries that it may never need
            import cupy
    except ImportError as error:
        hint = f"{install_hint('cupy')}; --build-only needs neither CuPy nor a GPU"
        raise CannotRun("CuPy, which finds the GPU, cannot be imported", None, hint, str(error)) from None
    return cupy


@cache
def find_device() -> Gpu:
    """Raises CannotRun where there is none. It makes no context, so it takes none of the GPU's memory."""
    runtime = import_cupy().cuda.runtime
    try:
        found = runtime.getDeviceProperties(0)
    except RuntimeError as error:  # CUDARuntimeError is one, and so is a library that does not load
        hint = "--build-only compiles and links without one"
        if "insufficient" in str(error).lower():  # which the runtime also says where there is no driver
            major = _version("runtimeGetVersion") // 1000 or _CUDA_OF_THE_EXTRAS
            need_driver(major)
            hint = f"{_needs(major)}, and none that new was found; {hint}"
        raise CannotRun("no CUDA device was found", hint=hint, detail=str(error)) from None
    return Gpu(found["name"].decode(), f"{found['major']}{found['minor']}", found["totalGlobalMem"])


def need_driver(major: int) -> None:
    """Raises CannotRun if there is a driver, and it is too old for this version of CUDA."""
    version = _version("driverGetVersion")
    if 0 < version // 1000 < major:
        message = (
            f"{_needs(major)}, and this machine's goes up to CUDA {version // 1000}.{version % 1000 // 10}"
        )
        raise CannotRun(
            message, hint=f"update the driver, or use a toolkit and a CuPy for CUDA {version // 1000}"
        )


def _needs(major: int) -> str:
    oldest = _OLDEST_DRIVERS.get(major)
    return f"CUDA {major} needs {f'NVIDIA driver {oldest} or later' if oldest else 'a newer NVIDIA driver'}"


def _version(query: str) -> int:
    """As CUDA counts, where 12040 is 12.4; or 0 if it cannot tell."""
    try:
        return int(getattr(import_cupy().cuda.runtime, query)())
    except (RuntimeError, AttributeError):
        return 0


def architectures() -> str:
    """What to compile for, in CMake's words: $CUDAARCHS, or else the present GPU only."""
    try:
        return os.environ.get("CUDAARCHS") or f"{find_device().capability}-real"
    except CannotRun:
        return _WITHOUT_A_DEVICE


def copy_bandwidth(copies: int = 10) -> float:
    """Bytes read plus bytes written in a second: the best of five rounds, on more than a cache holds."""
    cupy, size = import_cupy(), min(1 << 30, find_device().memory // 8)
    source, target = cupy.zeros(size, "uint8"), cupy.zeros(size, "uint8")
    milliseconds = []
    for _ in range(5):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        for _ in range(copies):
            target.data.copy_from_device_async(source.data, size)
        end.record()
        end.synchronize()
        milliseconds.append(cupy.cuda.get_elapsed_time(start, end))
    del source, target
    cupy.get_default_memory_pool().free_all_blocks()
    return float(2 * size * copies / (min(milliseconds) / 1000))
