"""Finding a CUDA toolkit: the machine's own, or one put together from NVIDIA's wheels."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest.building.compiler import prerequisites
from patchkit.difftest.tools import BuildFailed, compiler, digest, install_hint, run
from patchkit.emulator.runtime import Runtime
from patchkit.tree.cache import cache_folder

INSTALL = f"{install_hint('cuda')}; it brings a toolkit as wheels"
REPLACED = "cudart", "cublas", "cublasLt"  # the libraries whose place the emulator takes
_ROOT_VARIABLES = ("CUDAToolkit_ROOT", "CUDA_HOME", "CUDA_PATH")
_USUAL_ROOT = "/usr/local/cuda"


@dataclass(frozen=True)
class Toolkit:
    nvcc: Path
    root: Path
    from_wheels: bool = False

    @cached_property
    def major(self) -> int:
        """CUDA's version, or 0 if nvcc does not say."""
        found = re.search(r"release (\d+)\.", run([str(self.nvcc), "--version"], "run nvcc"))
        return int(found[1]) if found else 0

    def cmake_options(self, architectures: str) -> dict[str, str]:
        """What ggml's CMake files need, to build its CUDA backend with this toolkit."""
        options = {"GGML_CUDA": "ON", "CMAKE_CUDA_ARCHITECTURES": architectures}
        options["CMAKE_CUDA_COMPILER"] = str(self.nvcc)
        options["CUDAToolkit_ROOT"] = str(self.root)
        options["CMAKE_BUILD_RPATH"] = str(self.root / "lib64")  # CMake assumes that the loader looks there
        # Virtual memory is the one part of ggml that links to the driver, and the wheels have no stub of it.
        return options | ({"GGML_CUDA_NO_VMM": "ON"} if self.from_wheels else {})


@cache
def find_toolkit() -> Toolkit:
    """The machine's toolkit if it has cuBLAS, else the wheels', else its compiler with the wheels' cuBLAS."""
    installed = [toolkit for nvcc in _compilers() if (toolkit := _describe(nvcc))]
    for toolkit in installed:
        if _has_cublas(toolkit.nvcc):
            return toolkit
    wheels = wheel_folders()
    mixed = [[item.root, wheel] for item in installed for wheel in wheels if _fits(wheel, item)]
    for layers in [[wheel] for wheel in wheels] + mixed:
        if (layers[0] / "bin/nvcc").exists():
            root = _assemble(layers)
            if _has_cublas(root / "bin/nvcc"):
                return Toolkit(root / "bin/nvcc", root, from_wheels=True)
    if installed:
        raise CannotRun(f"the CUDA toolkit in {installed[0].root} has no cuBLAS", hint=INSTALL)
    raise CannotRun("no CUDA toolkit was found", hint=INSTALL)


def wheel_folders() -> list[Path]:
    """From CUDA 13 on, all wheels of one major version share a folder."""
    return [path for entry in sys.path for path in sorted(Path(entry).glob("nvidia/cu[0-9][0-9]"))[::-1]]


def _compilers() -> list[str]:
    if named := os.environ.get("CUDACXX"):
        if not (found := shutil.which(named)):
            raise CannotRun(f"$CUDACXX names {named!r}, which was not found", hint="correct it, or unset it")
        return [found]
    roots = [f"{root}/bin/nvcc" for name in _ROOT_VARIABLES if (root := os.environ.get(name))]
    return [*dict.fromkeys(filter(None, map(shutil.which, [*roots, "nvcc", f"{_USUAL_ROOT}/bin/nvcc"])))]


def _describe(nvcc: str) -> Toolkit | None:
    """Ask nvcc where it lives: the one on the PATH is often a script that runs another."""
    plan = subprocess.run([nvcc, "--dryrun", "-x", "cu", "-E", os.devnull], capture_output=True, text=True)
    here = re.search(r"^#\$ _HERE_=(.+)", plan.stderr, re.MULTILINE)
    return Toolkit(Path(nvcc).absolute(), Path(here[1]).resolve().parent) if here else None


def _has_cublas(nvcc: Path) -> bool:
    try:
        _headers_read(nvcc, "cublas_v2.h")
    except BuildFailed:
        return False
    return True


def _fits(wheel: Path, toolkit: Toolkit) -> bool:
    return wheel.name == f"cu{toolkit.major}"


def _assemble(layers: list[Path]) -> Path:
    """Links in the cache that give the layers a toolkit's layout. The first layer to have a file wins."""
    root = Path(cache_folder("verify", "toolkits", digest(layers))).resolve()
    links = {"lib64": Path("lib"), "nvvm": layers[0] / "nvvm"}
    for layer in layers:
        for theirs, ours in (("bin", "bin"), ("include", "include"), ("lib64", "lib"), ("lib", "lib")):
            (root / ours).mkdir(parents=True, exist_ok=True)
            for path in (layer / theirs).glob("*"):
                links.setdefault(f"{ours}/{path.name}", path)
                # A wheel cannot hold a link, so it lacks the unversioned name that the linker asks for.
                links.setdefault(f"{ours}/{re.sub(r'[.]so[.0-9]+$', '.so', path.name)}", path)
    for name, path in links.items():
        with suppress(FileExistsError):
            (root / name).symlink_to(path)
    root.touch()  # in use, so the store keeps it
    return root


@cache
def find_runtime() -> Runtime:
    """The emulator's runtime for this toolkit. It may not be built yet."""
    toolkit = find_toolkit()
    headers = _locate(toolkit.nvcc, "cuda_runtime_api.h").parent
    folders = (
        toolkit.root / "lib64",
        headers.parent / "lib",
        _locate(toolkit.nvcc, "cublas_v2.h").parents[1] / "lib",
    )
    found = {
        path.name: path for folder in folders for name in REPLACED for path in folder.rglob(f"lib{name}.so")
    }
    return Runtime(Path(cache_folder("verify", "emulator")).resolve(), compiler(), headers, [*found.values()])


def _locate(nvcc: Path, header: str) -> Path:
    return Path(next(path for path in _headers_read(nvcc, header) if path.endswith(f"/{header}")))


def _headers_read(nvcc: Path, header: str) -> list[str]:
    return prerequisites(
        run([str(nvcc), "-x", "c++", "-M", "-include", header, os.devnull], f"find {header}")
    )
