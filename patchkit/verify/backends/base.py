"""What a backend is asked. It is made before anything is known, and looks at the machine only on demand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from patchkit.core.errors import CannotRun, Problem
from patchkit.core.files import Snapshot
from patchkit.verify.building.context import BuildContext
from patchkit.verify.building.tools import cores
from patchkit.verify.building.variants import Build, Sources, Variant
from patchkit.verify.cases.declaration import Case
from patchkit.verify.results import CaseRun, SourceLine, backend_label
from patchkit.verify.running.processes import Launch, ProcessExit, run_all

if TYPE_CHECKING:
    from patchkit.verify.driver.session import Session


@dataclass(frozen=True)
class BuildRequest:
    """What a build is for."""

    cases: Sequence[Case] = ()
    program: str = ""  # a target to build besides ggml
    bench: bool = False
    full: bool = False  # build all of the backend, even where a part would do
    files: frozenset[str] = frozenset()  # those that the patches under test change, which must be compiled
    baseline: bool = False  # it is the stock side
    next_variant: Variant | None = None  # what is built next, for a backend that would compile both at once
    trace: Callable[[Sequence[Case], Build], list[CaseRun]] | None = None  # finds the ops that cases use
    instrument: bool = False  # for coverage of `files`


class RebuildNeeded(CannotRun):
    """A run showed that its build left something out, which the next build will hold."""


class UpstreamDoesNotBuild(CannotRun):
    """With no patch applied, so the machine is at fault."""


def first_problem(*probes: Callable[[], object]) -> Problem | None:
    """What the first of these to raise CannotRun found missing."""
    try:
        for probe in probes:
            probe()
    except CannotRun as error:
        return error.problems[0]
    return None


class Backend(ABC):
    name: str  # as in --backend, a case's `backends` and the evidence
    ggml_device = ""  # for ggml_backend_init_by_name; empty where cases are not ggml graphs
    is_default = False  # it runs the cases that name no backend, and builds the project around ggml
    is_reference = False  # test-backend-ops compares every backend with this one
    runs_at_once: int | None = None  # at most, however many cores there are
    uses_gpu = False  # then --gpu-jobs says how many run at once
    has_sanitizer = False
    is_emulated = False  # then it times no run, and unless it has a sanitizer it checks each as one would
    emulator_name = "the emulator"  # in messages
    falls_back_to_emulator = False  # even when --backend names it
    slowdown = 1  # by which a case's time limit is multiplied
    compiles_without_device = False  # even when that was not asked for with --build-only
    may_lack_toolkit = False  # and only a failure to build upstream tells, so that passes it over

    def index_sources(self, cases: Sequence[Case], tree: Snapshot) -> None:  # noqa: B027
        """Called first, with every known case and the patched tree."""

    @staticmethod
    def session() -> type[Session]:
        """The class of a case's `g`. Only the case's process calls this, and pays for its imports."""
        from patchkit.verify.driver.session import Session

        return Session

    @abstractmethod
    def owns(self, path: str, sources: Sources) -> bool:
        """Whether this file of the tree is the backend's own code."""

    def touched_by(self, path: str, sources: Sources) -> bool:
        """Whether a change to this file can change the backend: its own code, or code that it shares."""
        return self.owns(path, sources)

    def is_in(self, sources: Sources) -> bool:
        """Whether this version of upstream has the backend."""
        return True

    @abstractmethod
    def build(self, context: BuildContext, variant: Variant, request: BuildRequest) -> Build:
        """Raises BuildFailed where the sources are at fault, and CannotRun where the machine is."""

    @property
    def jobs(self) -> int:
        return min(cores(), self.runs_at_once or cores())

    def cannot_build(self, sources: Sources) -> Problem | None:
        return None

    def cannot_run(self) -> Problem | None:
        return None

    def emulator(self, architecture: str = "") -> Backend | None:
        """The same backend on an emulated device, if it has one."""
        return None

    @property
    def label(self) -> str:
        return backend_label(self.name, self.is_emulated)

    def accepts(self, case: Case) -> bool:
        return self.name in case.options.backends if case.options.backends else bool(self.ggml_device)

    def skip_reason(self, case: Case) -> str:
        """Why this machine cannot run a case that the backend accepts, or "" if it may."""
        return f"{self.name} has no device named {case.options.device}" if case.options.device else ""

    def environment(self, case: Case) -> Mapping[str, str]:
        return {}

    def sanitizers(self) -> Sequence[Sequence[str]]:
        """Command prefixes. A sanitized case runs under each in turn, until one does not pass."""
        return ()

    def run_all(self, launches: Sequence[Launch], jobs: int) -> Iterator[tuple[int, ProcessExit]]:
        return run_all(launches, jobs)

    def interpret(self, case: Case, run: CaseRun, ended: ProcessExit) -> CaseRun:
        """Correct a run from its process's log and exit status. Raise for a fault of the harness."""
        return run

    def coverage_environment(self) -> Mapping[str, str]:
        """What makes the device record the lines that it executes."""
        return {}

    def executable_lines(self, stored: Path) -> set[SourceLine]:
        """The lines of an object's device code, if the device can tell which it executes."""
        return set()

    def executed_lines(self, ended: ProcessExit) -> set[SourceLine]:
        return set()

    def copy_bandwidth(self) -> float | None:
        """Bytes read plus bytes written in a second, by a plain copy on the device."""
        return None
