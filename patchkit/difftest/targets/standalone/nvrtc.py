"""Compiling with NVRTC through CuPy's bindings. Its RawModule would need a GPU, and flushes denormals."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest.targets.cuda.device import import_cupy
from patchkit.difftest.targets.standalone.kernel import Compiled, KernelParameter
from patchkit.difftest.tools import BuildFailed, install_hint

# Unmarked functions are for the device, as in CuPy; and a sanitizer names lines.
_OPTIONS = ("--device-as-default-execution-space", "--generate-line-info")


@dataclass(frozen=True)
class Nvrtc:
    version: tuple[object, ...]
    architectures: tuple[int, ...]
    include: tuple[str, ...]  # as CuPy has them: its own copy of CCCL first, and the toolkit's headers last


@cache
def find_nvrtc() -> Nvrtc:
    """Raises CannotRun where there is none."""
    cupy = import_cupy()
    from cuda.pathfinder import find_nvidia_header_directory  # it comes with CuPy

    try:
        version, architectures = cupy.cuda.nvrtc.getVersion(), cupy.cuda.nvrtc.getSupportedArchs()
    except RuntimeError as error:
        raise CannotRun("NVRTC was not found", None, install_hint("cuda"), str(error)) from None
    if not (toolkit := find_nvidia_header_directory("cudart")):
        raise CannotRun("CUDA's headers were not found", hint=install_hint("cuda"))
    own = Path(cupy.__file__).parent / "_core/include"
    include = (*sorted(own.glob("cupy/_cccl/*/")), own, Path(toolkit, "cccl"), toolkit)
    return Nvrtc((cupy.__version__, *version), architectures, tuple(map(str, include)))


def compile_kernel(path: Path, entry: str, architecture: str, flags: Sequence[str]) -> tuple[Compiled, str]:
    """The kernel and its PTX. The entry is a C++ name, such as scale<float>. Raises BuildFailed."""
    nvrtc = import_cupy().cuda.nvrtc
    options = [f"-arch={architecture}", *_OPTIONS, *flags, *(f"-I{item}" for item in find_nvrtc().include)]
    program = nvrtc.createProgram(path.read_text("utf-8-sig", "replace"), str(path), [], [])
    try:
        if entry:
            nvrtc.addNameExpression(program, entry)
        nvrtc.compileProgram(program, options)
        symbol = nvrtc.getLoweredName(program, entry) if entry else ""
        cubin = nvrtc.getCUBIN(program) + b"\0"  # CuPy takes its last byte for the end of a string
        ptx = nvrtc.getPTX(program).decode(errors="replace")
    except nvrtc.NVRTCError as error:
        step = f"compile {entry} of {path.name}" if entry else f"compile {path.name}"
        raise BuildFailed(step, nvrtc.getProgramLog(program) or str(error), path.name) from None
    finally:
        nvrtc.destroyProgram(program)
    header = re.search(rf"\.entry {re.escape(symbol)}\(([^)]*)\)", ptx)
    if entry and not header:
        raise BuildFailed(f"find {entry} in {path.name}", f"error: {entry} is not a __global__ function")
    return Compiled(cubin, symbol, _parameters(header[1] if header else "")), ptx


def _parameters(declared: str) -> tuple[KernelParameter, ...]:
    """From PTX, such as `.param .u64 k_param_0, .param .align 8 .b8 k_param_1[24]`."""
    kinds = {"u": "integer", "s": "integer", "f": "float", "b": "bytes"}
    return tuple(
        KernelParameter(kinds[letter], int(bits) // 8 * int(length or 1))
        for letter, bits, length in re.findall(r"\.([usfb])(\d+)\s[^,\[]*(?:\[(\d+)\])?", declared)
    )
