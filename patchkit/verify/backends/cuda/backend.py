"""ggml's CUDA backend: a slice of it, for the present GPU, with upstream's flags."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from patchkit.core.errors import CannotRun, Problem
from patchkit.verify.backends.base import Backend, first_problem
from patchkit.verify.backends.cuda import device, sanitizer
from patchkit.verify.backends.cuda.emulated import EmulatedCuda, with_emulator_hint
from patchkit.verify.backends.cuda.toolkit import find_toolkit
from patchkit.verify.backends.ggml import GgmlLibrary
from patchkit.verify.backends.sliced import SlicedBackend
from patchkit.verify.building.variants import Sources
from patchkit.verify.building.workspace import CMakeSetup
from patchkit.verify.cases.declaration import Case
from patchkit.verify.results import CaseRun, RunOutcome
from patchkit.verify.running.batches import run_batched
from patchkit.verify.running.processes import Launch, ProcessExit, last_lines

if TYPE_CHECKING:
    from patchkit.verify.driver.session import Session

# ggml aborts on these as it does on a kernel's fault, but they say nothing of the code under test.
_MACHINE_FAULT = re.compile(
    r"CUDA error: (out of memory|no kernel image|.*busy or unavailable|.*unsupported toolchain"
    r"|CUDA driver version|uncorrectable ECC|initialization error|unknown error|the resource allocation)"
)
_MEMORY_FOR_A_RUN = 4 << 30


class Cuda(SlicedBackend):
    name = "cuda"
    ggml_device = "CUDA0"
    library = GgmlLibrary.named("cuda")
    has_sanitizer = True
    uses_gpu = True
    runs_at_once = 8

    @staticmethod
    def session() -> type[Session]:
        from patchkit.verify.backends.cuda.graph import CudaGraphSession

        return CudaGraphSession

    @property
    def jobs(self) -> int:
        return max(1, min(super().jobs, device.find_device().memory // _MEMORY_FOR_A_RUN))

    def cannot_build(self, sources: Sources) -> Problem | None:
        return super().cannot_build(sources) or first_problem(find_toolkit)

    def cannot_run(self) -> Problem | None:
        problem = first_problem(device.find_device, lambda: device.need_driver(find_toolkit().major))
        return problem and with_emulator_hint(problem)

    def emulator(self, architecture: str = "") -> Backend:
        return EmulatedCuda(architecture)

    def setup(self) -> CMakeSetup:
        return CMakeSetup(find_toolkit().cmake_options(device.architectures()))

    def skip_reason(self, case: Case) -> str:
        # Run plainly, it would pass on stock too, and make its patch look needless.
        if case.options.sanitize and not self.cannot_run() and not sanitizer.find_sanitizer():
            return sanitizer.MISSING
        return super().skip_reason(case)

    def sanitizers(self) -> Sequence[Sequence[str]]:
        return sanitizer.prefixes()

    def run_all(self, launches: Sequence[Launch], jobs: int) -> Iterator[tuple[int, ProcessExit]]:
        return run_batched(launches, jobs)

    def interpret(self, case: Case, run: CaseRun, ended: ProcessExit) -> CaseRun:
        run = sanitizer.interpret(super().interpret(case, run, ended), ended)
        is_explained = run.outcome is RunOutcome.NOT_RUN or sanitizer.first_finding(ended.log)
        if not is_explained and (fault := _MACHINE_FAULT.search(ended.log)):
            raise CannotRun(f"{case.id} could not use the GPU: {fault[0]}", detail=last_lines(ended.log))
        return run

    def copy_bandwidth(self) -> float:
        return device.copy_bandwidth()
