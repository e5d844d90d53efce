"""Finding a CUDA toolkit: the machine's own, or one put together from NVIDIA's wheels."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from patchkit.emulator.compiling import run_compiler
from patchkit.emulator.errors import CompilerFailed, NoToolkit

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
        found = re.search(r"release (\d+)\.", run_compiler([self.nvcc, "--version"]))
        return int(found[1]) if found else 0

    @cached_property
    def headers(self) -> Path:
        return _locate(self.nvcc, "cuda_runtime_api.h").parent

    @cached_property
    def libraries(self) -> dict[str, Path]:
        """Those of REPLACED that it has."""
        beside_cublas = _locate(self.nvcc, "cublas_v2.h").parents[1] / "lib"
        folders = self.root / "lib64", self.headers.parent / "lib", beside_cublas
        return {
            name: path
            for folder in folders
            for name in REPLACED
            for path in sorted(folder.rglob(f"lib{name}.so"))[:1]
        }

    @staticmethod
    def find(cache: Path) -> Toolkit:
        """The machine's if it has cuBLAS, else the wheels', else its compiler with the wheels' cuBLAS."""
        installed = [toolkit for nvcc in _compilers() if (toolkit := _describe(nvcc))]
        for toolkit in installed:
            if _has_cublas(toolkit.nvcc):
                return toolkit
        wheels = wheel_folders()
        mixed = [[item.root, wheel] for item in installed for wheel in wheels if _fits(wheel, item)]
        for layers in [[wheel] for wheel in wheels] + mixed:
            if (layers[0] / "bin/nvcc").exists():
                root = _assemble(layers, cache)
                if _has_cublas(root / "bin/nvcc"):
                    return Toolkit(root / "bin/nvcc", root, from_wheels=True)
        if installed:
            raise NoToolkit(f"the CUDA toolkit in {installed[0].root} has no cuBLAS")
        raise NoToolkit("no CUDA toolkit was found")


def wheel_folders() -> list[Path]:
    """From CUDA 13 on, all wheels of one major version share a folder."""
    return [path for entry in sys.path for path in sorted(Path(entry).glob("nvidia/cu[0-9][0-9]"))[::-1]]


def _compilers() -> list[str]:
    if named := os.environ.get("CUDACXX"):
        if not (found := shutil.which(named)):
            raise NoToolkit(f"$CUDACXX names {named!r}, which was not found", "correct it, or unset it")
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
        _preprocess(nvcc, "cublas_v2.h")
    except CompilerFailed:
        return False
    return True


def _fits(wheel: Path, toolkit: Toolkit) -> bool:
    return wheel.name == f"cu{toolkit.major}"


def _assemble(layers: list[Path], cache: Path) -> Path:
    """Links in the cache that give the layers a toolkit's layout. The first layer to have a file wins."""
    root = (cache / hashlib.sha256(f"{layers}\0".encode()).hexdigest()[:32]).resolve()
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


def _locate(nvcc: Path, header: str) -> Path:
    paths = re.findall(r'(?m)^# \d+ "(.*)"', _preprocess(nvcc, header))
    return Path(next(path for path in paths if path.endswith(f"/{header}")))


def _preprocess(nvcc: Path, header: str) -> str:
    return run_compiler([nvcc, "-x", "c++", "-E", "-include", header, os.devnull])
