"""CUDA kernels, compiled by NVRTC, and launched by CuPy or on the emulator."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from patchkit.core.errors import BadInput, CannotRun, Problem
from patchkit.emulator import fatbin
from patchkit.verify.backends.base import Backend, BuildRequest, first_problem
from patchkit.verify.backends.cuda import sanitizer
from patchkit.verify.backends.cuda.device import Gpu, copy_bandwidth, find_device
from patchkit.verify.backends.cuda.emulated import Emulated, with_emulator_hint
from patchkit.verify.backends.standalone.backend import StandaloneBackend
from patchkit.verify.backends.standalone.includes import laid_out
from patchkit.verify.backends.standalone.kernel import Compiled, Kernel, Unusable
from patchkit.verify.backends.standalone.nvrtc import compile_kernel, find_nvrtc
from patchkit.verify.building.context import BuildContext
from patchkit.verify.building.tools import BuildFailed
from patchkit.verify.building.variants import Build, Sources, Variant
from patchkit.verify.cases.declaration import Case
from patchkit.verify.results import CaseRun, RunOutcome
from patchkit.verify.running.processes import ProcessExit

if TYPE_CHECKING:
    from patchkit.verify.driver.session import Session

_WITHOUT_A_DEVICE = 90
_ARCHITECTURE = re.compile(r"sm_(\d+)(a?)")  # "a" is for that one GPU alone, and no later one
# How ptxas and libcu++ say that an instruction is newer than the GPU.
_NEEDS = re.compile(r"(?:requires \.target sm_|not_supported_before_SM_)(\d+)")


class Target(NamedTuple):
    architecture: int
    description: str


class NvrtcBackend(StandaloneBackend):
    name = "cupy"

    @abstractmethod
    def target(self) -> Target | None:
        """The device that kernels are compiled for, if there is one."""

    def image(self, architecture: int, cubin: bytes, ptx: str) -> bytes:
        """What the device loads."""
        return cubin

    def cannot_build(self, sources: Sources) -> Problem | None:
        return first_problem(find_nvrtc)

    def skip_reason(self, case: Case) -> str:
        if case.options.device and not _ARCHITECTURE.fullmatch(case.options.device):
            hint = (
                'name the oldest that will do, as in device="sm_80", or the only one, as in device="sm_90a"'
            )
            raise BadInput(f"{case.options.device!r} is no CUDA architecture", case.place, hint)
        return ""  # a kernel that is too new for the GPU is still compiled

    def toolchain(self) -> object:
        return find_nvrtc(), self.target(), self.is_emulated

    def compile(self, kernel: Kernel, folder: Path) -> Compiled | Unusable:
        device = self.target()
        present = device.architecture if device else _WITHOUT_A_DEVICE
        asked = _ARCHITECTURE.fullmatch(kernel.device)
        least, suffix = (int(asked[1]), asked[2]) if asked else (0, "")
        level = least if suffix else max(least, present)
        path = folder / laid_out(kernel.source)
        flags = [*kernel.flags, *(f"-I{folder / laid_out(item)}" for item in kernel.include)]
        while True:
            if level not in find_nvrtc().architectures:
                raise CannotRun(f"{path.name} needs sm_{level}, for which this NVRTC does not compile")
            try:
                compiled, ptx = compile_kernel(path, kernel.entry, f"sm_{level}{suffix}", flags)
                break
            except BuildFailed as failure:
                needed = max(map(int, _NEEDS.findall(failure.output)), default=0)
                if needed <= level or suffix:
                    raise
                level = needed
        if device and level != present:
            reason = f"compiled, not run: it needs sm_{level}{suffix}, and this is {device.description}"
            return Unusable(RunOutcome.NOT_RUN, reason)
        return replace(compiled, code=self.image(level, compiled.code, ptx))


class Cupy(NvrtcBackend):
    runs_at_once = 1  # a case may take most of the GPU's memory
    has_sanitizer = True
    compiles_without_device = True

    @staticmethod
    def session() -> type[Session]:
        from patchkit.verify.backends.standalone.cupy_session import CupySession

        return CupySession

    def target(self) -> Target | None:
        try:
            device = find_device()
        except CannotRun:
            return None
        architecture = int(device.capability)
        return Target(architecture, _describe(device)) if architecture in find_nvrtc().architectures else None

    def emulator(self, architecture: str = "") -> Backend:
        emulator = EmulatedCupy(architecture)
        emulator._users = self._users  # the sources are indexed before a device is chosen
        return emulator

    def cannot_run(self) -> Problem | None:
        if problem := first_problem(find_device):
            return with_emulator_hint(problem)
        return (
            None if self.target() else Problem(f"this NVRTC does not compile for {_describe(find_device())}")
        )

    def skip_reason(self, case: Case) -> str:
        reason = super().skip_reason(case)
        if case.options.sanitize and self.target() and not sanitizer.find_sanitizer():
            return sanitizer.MISSING
        return reason

    def sanitizers(self) -> Sequence[Sequence[str]]:
        return sanitizer.prefixes()

    def interpret(self, case: Case, run: CaseRun, ended: ProcessExit) -> CaseRun:
        return sanitizer.interpret(run, ended)

    def copy_bandwidth(self) -> float:
        return copy_bandwidth()


class EmulatedCupy(Emulated, NvrtcBackend):
    uses_gpu = False

    @staticmethod
    def session() -> type[Session]:
        from patchkit.verify.backends.standalone.emulated_session import EmulatedCudaSession

        return EmulatedCudaSession

    def target(self) -> Target:
        return Target(self._device.architecture, self._device.name)

    def image(self, architecture: int, cubin: bytes, ptx: str) -> bytes:
        return fatbin.pack(
            architecture, ptx.encode(), cubin
        )  # the cubin's count of registers limits a launch

    def build(self, context: BuildContext, variant: Variant, request: BuildRequest) -> Build:
        self.build_runtime(context)
        return super().build(context, variant, request)


def _describe(device: Gpu) -> str:
    return f"{device.name} (sm_{device.capability})"
