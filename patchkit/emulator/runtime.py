"""The library that takes the place of NVIDIA's, and the environment in which a program then runs."""

from __future__ import annotations

import ctypes
import hashlib
import json
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path

import locket

from patchkit.emulator.compiling import FLAGS, NATIVE, RUNTIME, appearing, run_compiler
from patchkit.emulator.devices import Device
from patchkit.emulator.report import OUTER_REPORT_VARIABLE, REPORT_VARIABLE
from patchkit.emulator.toolkit import Toolkit

NVCC_FLAGS = "-cudart=shared", "--no-compress", "-lineinfo"  # with these, the emulator can run a program
CACHE_VARIABLE = "PATCHKIT_EMULATOR_CACHE"
# The rest is not worth optimizing.
_HOT = """accesses api_cublas barriers bulk_copies clock copies counts handovers host_pages memory ordering
races scheduler textures"""
_EXPORTS = """{
    global: cu*; __cu*; nvrtc*; read*; write*; pread*; pwrite*; fread; fwrite; recv*; send*;
        exec*; fexecve; system; popen; posix_spawn*; pthread_*; sem_*; *sleep; poll; epoll_wait; GOMP_*;
    extern "C++" { emulator::*; void?emulator::*; };
    local: *;
};"""
_NAMING_ERRORS = "cudaGetErrorName", "cudaGetErrorString"
_KEPT_SECONDS = 30 * 24 * 3600
_RLIMIT_LOCKS = 10


@dataclass(frozen=True)
class Runtime:
    root: Path  # for the cache
    compiler: Sequence[str]
    toolkit: Toolkit  # whose headers fix the layout of the API's structures

    @cached_property
    def folder(self) -> Path:
        """Another emulator, compiler, processor or toolkit has another."""
        ours = sorted([*NATIVE.iterdir(), *NATIVE.parent.glob("*.py")])
        digest = hashlib.sha256(run_compiler([*self.compiler, *FLAGS, "-dM", "-E", "-xc++", "-"]).encode())
        for path in (*ours, self.toolkit.headers / "cuda_runtime_api.h"):
            digest.update(path.read_bytes())
        digest.update(repr([path.resolve().name for path in self.toolkit.libraries.values()]).encode())
        return self.root / digest.hexdigest()[:16]

    @property
    def library(self) -> Path:
        return self.folder / RUNTIME

    def build(self, jobs: int) -> Path:
        for name in ("forms", "kernels", "driver"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        self.folder.touch()
        with locket.lock_file(self.folder / "lock"):
            for kernel in self.folder.glob("kernels/*-*"):
                if time.time() - kernel.stat().st_mtime > _KEPT_SECONDS:
                    kernel.unlink()
            for name in ("libcuda.so", "libcuda.so.1"):
                with suppress(FileExistsError):
                    (self.folder / "driver" / name).symlink_to(f"../{RUNTIME}")
            if not self.library.exists():
                with appearing(self.library) as output:
                    self._link(output, jobs)
        return self.library

    def environment(self, device: Device) -> dict[str, str]:
        """For a program that is linked to the library."""
        python = "env", f"PYTHONPATH={NATIVE.parents[2]}", sys.executable, "-S", "-m", str(__package__)
        arguments = str(self.folder), str(self.toolkit.root / "bin/ptxas"), *self.compiler
        return {
            CACHE_VARIABLE: str(self.folder),
            "PATCHKIT_EMULATOR_TRANSLATOR": shlex.join([*python, *arguments]),
            "PATCHKIT_EMULATOR_DEVICE": " ".join([*map(str, device), device.name]),
            "PATCHKIT_EMULATOR_BLAS": _blas(),
        }

    def command_environment(self, device: Device, report: Path, given: Mapping[str, str]) -> dict[str, str]:
        """For any command: nvcc builds for the emulator in it, and every CUDA program runs on that.

        The library is the driver too, so a program with a runtime of its own is stopped, and finds no GPU.
        """
        driver, libraries = self.folder / "driver", {path.parent for path in self.toolkit.libraries.values()}
        is_on_path = shutil.which("nvcc", path=given.get("PATH")) == str(self.toolkit.nvcc)
        lists: dict[str, list[object]] = {
            "PATH": [not is_on_path and self.toolkit.nvcc.parent, given.get("PATH", os.defpath)],
            "LIBRARY_PATH": [driver, given.get("LIBRARY_PATH"), *libraries],
            "LD_LIBRARY_PATH": [self.folder, driver, given.get("LD_LIBRARY_PATH"), *libraries],
            "LD_PRELOAD": [RUNTIME, given.get("LD_PRELOAD")],  # by name, since it cannot hold a space
            "ASAN_OPTIONS": ["verify_asan_link_order=0", given.get("ASAN_OPTIONS")],  # ours has no malloc
        }
        env = {"CUDAARCHS": str(device.architecture), **given, **self.environment(device)}
        env |= {name: os.pathsep.join(map(str, filter(None, items))) for name, items in lists.items()}
        # The command's own -arch comes later, and wins.
        env["NVCC_PREPEND_FLAGS"] = f"-arch=sm_{device.architecture} {given.get('NVCC_PREPEND_FLAGS', '')}"
        guard = f'-include "{NATIVE / "outside.h"}"'
        env["NVCC_APPEND_FLAGS"] = " ".join([given.get("NVCC_APPEND_FLAGS", ""), *NVCC_FLAGS, guard])
        return env | dict.fromkeys((REPORT_VARIABLE, OUTER_REPORT_VARIABLE), str(report))

    def _link(self, output: Path, jobs: int) -> None:
        generated, exports = output.with_name("generated.cpp"), output.with_name("exports")
        generated.write_text(self._stubs() + self._error_texts(), encoding="utf-8")
        exports.write_text(_EXPORTS, encoding="utf-8")

        def compile_one(source: Path) -> Path:
            made = output.with_name(f"{source.stem}.o")
            flags = [*FLAGS, *([] if source.stem in _HOT.split() else ["-O0"])]
            run_compiler([*self.compiler, *flags, "-isystem", self.toolkit.headers, "-c", source, "-o", made])
            return made

        with ThreadPoolExecutor(jobs) as pool:
            objects = [*pool.map(compile_one, [*sorted(NATIVE.glob("*.cpp")), generated])]
        # It stays loaded, since the program's handlers call it at exit.
        options = (
            f"-Wl,-soname,{RUNTIME},--no-undefined,-z,nodelete",
            "-Xlinker",
            f"--version-script={exports}",
        )
        run_compiler([*self.compiler, "-shared", *options, *objects, "-pthread", "-ldl", "-o", output])

    def _stubs(self) -> str:
        """Each function of NVIDIA's libraries and driver exists here, if only to say that it is lacking."""
        listing = run_compiler(["nm", "--dynamic", "--defined-only", *self.toolkit.libraries.values()])
        header = (self.toolkit.headers / "cuda.h").read_text("latin-1")
        driver = re.findall(r"(?:CUDAAPI\s+|#define cu\w+ +(?:\w+\()?)(cu[A-Z]\w+)", header)
        names = dict.fromkeys(re.findall(r" T ((?:__)?cu\w+)", listing), "the function")
        names |= dict.fromkeys(driver, "the driver's function")
        return "namespace emulator::report { void lacks_function(const char *); }\n" + "".join(
            f'extern "C" __attribute__((weak)) void {name}() '
            f'{{ emulator::report::lacks_function("{kind} {name}"); }}\n'
            for name, kind in sorted(names.items())
            if name not in _NAMING_ERRORS
        )

    def _error_texts(self) -> str:
        """NVIDIA's runtime gives them with no driver."""
        runtime, source = ctypes.CDLL(str(self.toolkit.libraries["cudart"])), ""
        for function in (runtime[name] for name in _NAMING_ERRORS):
            function.restype = ctypes.c_char_p
            texts = {code: json.dumps(function(code).decode()) for code in range(-1, 1000)}
            cases = "".join(f"case {code}: return {it};\n" for code, it in texts.items() if it != texts[-1])
            source += f"const char * {function.__name__}(int code) {{\n"
            source += f"switch (code) {{\n{cases}}}\nreturn {texts[-1]};\n}}\n"
        return f'extern "C" {{\n{source}}}\n'


def marking(report: int) -> Callable[[], None]:
    """For a child to call. It tells native/outside.h which process has the report open, and as which file.

    No launcher drops a resource limit, and Linux has no use for this one.
    """
    import resource  # Windows has none

    mark = 0x706B << 48 | os.getpid() << 24 | report
    return partial(resource.setrlimit, _RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def _blas() -> str:
    package = find_spec("scipy_openblas32")
    return (
        str(Path(package.origin).with_name("lib") / "libscipy_openblas.so")
        if package and package.origin
        else ""
    )
