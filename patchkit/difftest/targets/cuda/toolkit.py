"""The emulator's search for a CUDA toolkit, with patchkit's cache and errors."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest.tools import compiler, install_hint
from patchkit.emulator.errors import NoToolkit
from patchkit.emulator.runtime import Runtime
from patchkit.emulator.toolkit import Toolkit
from patchkit.tree.cache import cache_folder

INSTALL = f"{install_hint('cuda')}; it brings a toolkit as wheels"


@cache
def find_toolkit() -> Toolkit:
    try:
        return Toolkit.find(Path(cache_folder("verify", "toolkits")))
    except NoToolkit as missing:
        raise CannotRun(str(missing), hint=missing.hint or INSTALL) from None


@cache
def find_runtime() -> Runtime:
    """It may not be built yet."""
    return Runtime(Path(cache_folder("verify", "emulator")).resolve(), compiler(), find_toolkit())


def cmake_options(architectures: str) -> dict[str, str]:
    """What ggml's CMake files need, to build its CUDA backend."""
    toolkit = find_toolkit()
    options = {"GGML_CUDA": "ON", "CMAKE_CUDA_ARCHITECTURES": architectures}
    options["CMAKE_CUDA_COMPILER"] = str(toolkit.nvcc)
    options["CUDAToolkit_ROOT"] = str(toolkit.root)
    options["CMAKE_BUILD_RPATH"] = str(toolkit.root / "lib64")  # CMake assumes that the loader looks there
    # Virtual memory is the one part of ggml that links to the driver, and the wheels have no stub of it.
    return options | ({"GGML_CUDA_NO_VMM": "ON"} if toolkit.from_wheels else {})
