"""The library that a program links in place of NVIDIA's, and the environment in which it then runs."""

from __future__ import annotations

import hashlib
import re
import shlex
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import locket

from patchkit.emulator.compiling import FLAGS, NATIVE, RUNTIME, appearing, run_compiler
from patchkit.emulator.devices import Device

_HOT = (
    "accesses",
    "api_cublas",
    "barriers",
    "bulk_copies",
    "copies",
    "counts",
    "memory",
    "races",
    "scheduler",
)  # the rest is not worth optimizing
_KEPT_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Runtime:
    root: Path  # for the cache
    compiler: Sequence[str]
    headers: Path  # the toolkit's, which fix the layout of the API's structures
    replaced: Sequence[
        Path
    ]  # NVIDIA's libraries. Each of their functions exists here, if only to say that it is lacking

    @cached_property
    def folder(self) -> Path:
        """Another emulator, compiler, processor or toolkit has another."""
        ours = sorted([*NATIVE.iterdir(), *NATIVE.parent.glob("*.py")])
        digest = hashlib.sha256(run_compiler([*self.compiler, *FLAGS, "-dM", "-E", "-xc++", "-"]).encode())
        for path in (*ours, self.headers / "cuda_runtime_api.h"):
            digest.update(path.read_bytes())
        digest.update(repr([path.resolve().name for path in self.replaced]).encode())
        return self.root / digest.hexdigest()[:16]

    @property
    def library(self) -> Path:
        return self.folder / RUNTIME

    def build(self, jobs: int) -> Path:
        for name in ("forms", "kernels"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        self.folder.touch()
        with locket.lock_file(self.folder / "lock"):
            for kernel in self.folder.glob("kernels/*-*"):
                if time.time() - kernel.stat().st_mtime > _KEPT_SECONDS:
                    kernel.unlink()
            if not self.library.exists():
                with appearing(self.library) as output:
                    self._link(output, jobs)
        return self.library

    def environment(self, device: Device, threads: int) -> dict[str, str]:
        path = f"PYTHONPATH={NATIVE.parents[2]}"
        translator = [
            "env",
            path,
            sys.executable,
            "-S",
            "-m",
            str(__package__),
            str(self.folder),
            *self.compiler,
        ]
        return {
            "PATCHKIT_EMULATOR_CACHE": str(self.folder),
            "PATCHKIT_EMULATOR_TRANSLATOR": shlex.join(translator),
            "PATCHKIT_EMULATOR_DEVICE": " ".join([*map(str, device), device.name]),
            "PATCHKIT_EMULATOR_BLAS": _blas(),
            "PATCHKIT_EMULATOR_THREADS": str(threads),
        }

    def _link(self, output: Path, jobs: int) -> None:
        stubs = output.with_name("lacking.cpp")
        stubs.write_text(self._stubs(), encoding="utf-8")

        def compile_one(source: Path) -> Path:
            made = output.with_name(f"{source.stem}.o")
            quickly = [] if source.stem in _HOT else ["-O0"]
            run_compiler(
                [*self.compiler, *FLAGS, *quickly, "-isystem", self.headers, "-c", source, "-o", made]
            )
            return made

        with ThreadPoolExecutor(jobs) as pool:
            objects = [*pool.map(compile_one, [*sorted(NATIVE.glob("*.cpp")), stubs])]
        # It stays loaded, since the program's handlers call it at exit.
        options = f"-Wl,-soname,{RUNTIME},--no-undefined,-z,nodelete"
        run_compiler([*self.compiler, "-shared", options, *objects, "-pthread", "-ldl", "-o", output])

    def _stubs(self) -> str:
        listing = run_compiler(["nm", "--dynamic", "--defined-only", *self.replaced])
        names = sorted(set(re.findall(r" T ((?:__)?cu\w+)", listing)))
        return (
            '#include "report.h"\nstatic void lacks(const char * name) { emulator::report::lacks(name); }\n'
            + "".join(
                f'extern "C" __attribute__((weak)) void {name}() {{ lacks("the function {name}"); }}\n'
                for name in names
            )
        )


def _blas() -> str:
    package = find_spec("scipy_openblas32")
    return (
        str(Path(package.origin).with_name("lib") / "libscipy_openblas.so")
        if package and package.origin
        else ""
    )
