"""A target is where tests run. It is put together from parts, which look at the machine only on demand."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from patchkit.core.errors import Problem
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.gcov import find_gcov
from patchkit.difftest.cases import Case
from patchkit.difftest.driver.job import Job
from patchkit.difftest.processes import ProcessExit
from patchkit.difftest.runs import CaseRun, Hit, SourceLine, backend_label
from patchkit.difftest.tools import cores, first_problem
from patchkit.difftest.trees import Build, Pair, Sources, Variant


def nothing(*_: object) -> None:
    """For a part that has nothing to say."""


@dataclass(frozen=True)
class BuildRequest:
    """What a build is for."""

    cases: Sequence[Case] = ()
    program: str = ""  # a target to build besides ggml
    files: frozenset[str] = frozenset()  # as in Pair
    after: Variant | None = None  # if it is the stock side, the other one: it gets that one's tests
    needs: frozenset[str] = frozenset()  # what runs have found missing, where only a part is built
    bench: bool = False
    only_builds: bool = False  # no test will run, so none will show what it needs
    full: bool = False  # build everything, and from nothing, even where less would do
    trace: Callable[[Sequence[Case], Build], list[CaseRun]] | None = None  # finds the ops that cases use
    counted: frozenset[str] = frozenset()  # the files whose lines get counters
    marked: frozenset[Hit] = frozenset()  # the lines, labels and conditions that note when they run
    preprocess: bool = False  # to find those of their lines that are in a false #if


class Builder(ABC):
    is_opaque = False  # then no line can be counted, since the project runs the compiler

    @abstractmethod
    def owns(self, path: str, sources: Sources) -> bool:
        """Whether this file of the tree is the target's own code."""

    def touched_by(self, path: str, sources: Sources) -> bool:
        """Whether a change to this file can change the target: its own code, or code that it shares."""
        return self.owns(path, sources)

    def is_in(self, sources: Sources) -> bool:
        """Whether this version of upstream has its code."""
        return True

    def is_test(self, path: str) -> bool:
        """Whether this file belongs to the tests, and so goes to both sides."""
        return False

    def may_be_test(self, path: str) -> bool:
        """Whether a new file may be one, though nothing says so."""
        return False

    def may_be_harness(self, path: str, pair: Pair) -> bool:
        """Whether a file that stays on its own side may be part of the tests all the same."""
        return False

    @abstractmethod
    def check(self, sources: Sources) -> None:
        """Raises CannotRun if this machine cannot build it."""

    @abstractmethod
    def build(self, context: BuildContext, variant: Variant, request: BuildRequest) -> Build:
        """Raises BuildFailed where the sources are at fault, and CannotRun where the machine is."""


@dataclass(frozen=True)
class Device:
    session: str = "patchkit.difftest.driver.session:Session"  # as in Job
    ggml_name: str = ""  # for ggml_backend_init_by_name; empty where tests are not ggml graphs
    find: Callable[[], object] = nothing  # raises CannotRun if this machine has none
    environment: Callable[[Case], Mapping[str, str] | None] = nothing
    # Why it cannot run a case. None leaves the usual answer to one that names a `device`.
    skip_reason: Callable[[Case], str | None] = nothing
    jobs: Callable[[], int] = cores  # runs at a time
    is_gpu: bool = False  # then --gpu-jobs says how many
    is_precise: bool = False  # it multiplies float32 matrices in float32, where a GPU need not
    emulator: str = ""  # what messages call it, if it is emulated. Then nothing is timed
    architecture: str = ""  # as in --device emulated:NAME, where one run may use several
    gcov: Callable[[], str] = find_gcov  # raises CannotRun where lines cannot be counted
    copy_bandwidth: Callable[[], float | None] = nothing  # bytes read plus bytes written in a second
    # If it counts its own lines, as a checker reports: the variables that ask for it, and an object's lines.
    counting: Mapping[str, str] = field(default_factory=dict)
    executable_lines: Callable[[Path], set[Hit] | None] = nothing


@dataclass(frozen=True)
class Sanitizer:
    # Commands to run a case under, each in turn until one does not pass. Raises CannotRun if it is missing.
    prefixes: Callable[[], Sequence[Sequence[str]]]
    checker: Checker
    # If it can check a whole program for races between kernels: the variables for that, given a run's `work`.
    race_variables: Callable[[Path], Mapping[str, str]] = lambda folder: {}


# It corrects a run from what its process left, and raises for a fault of the machine.
Checker = Callable[[Job, CaseRun, ProcessExit], CaseRun]
# It runs jobs, so many at a time and under a sanitizer's prefix, and gives each one's index as it ends.
Launcher = Callable[["Target", Sequence[Job], int, Sequence[str]], Iterator[tuple[int, CaseRun]]]


class DeviceChoice(NamedTuple):
    """The devices to test a change on."""

    targets: Sequence[Target]
    # For each file, a changed line that none of the targets which ran a test compiles. It is given those,
    # and a way to ask whether one's tests fail on a variant.
    left_out: Callable[[Sequence[Target], Callable[[Target, Variant], bool]], Sequence[SourceLine]] = (
        lambda *_: ()
    )
    # Another device, for which the change does not build. That takes a compiler's time to find out.
    find_broken: Callable[[], Target | None] = nothing


@dataclass(frozen=True, eq=False)
class Target:
    name: str  # as in --backend, a case's `backends` and the evidence
    builder: Builder
    device: Device
    launcher: Launcher
    checkers: Sequence[Checker] = ()
    sanitizer: Sanitizer | None = None
    emulated: Mapping[str, Callable[[], Target]] = field(default_factory=dict)  # by NAME in emulated:NAME
    # Where a change may be to the code of other devices: those to test it on, which may include this one.
    devices_for: Callable[[Target, BuildContext, Pair], DeviceChoice] = lambda own, *_: DeviceChoice([own])
    is_default: bool = False  # it runs the cases that name no backend, and builds the project around ggml
    is_sliced: bool = False  # an op's kernels are compiled only once a test needs them, at length
    falls_back_to_emulator: bool = False  # even when --backend names it
    compiles_without_device: bool = False  # even when that was not asked for with --build-only
    may_lack_toolkit: bool = False  # and only a failure to build upstream tells, so that passes it over

    @property
    def is_emulated(self) -> bool:
        return bool(self.device.emulator)

    @property
    def slowdown(self) -> int:
        """By which a time limit is multiplied."""
        return 10 if self.is_emulated else 1

    @property
    def label(self) -> str:
        return backend_label(self.name, self.is_emulated, self.device.architecture)

    @property
    def build_label(self) -> str:
        """It names the device only where that has a compiler of its own."""
        return self.label if self.device.architecture else self.name

    def accepts(self, case: Case) -> bool:
        return self.name in case.options.backends if case.options.backends else bool(self.device.ggml_name)

    def cannot_build(self, sources: Sources) -> Problem | None:
        return first_problem(lambda: self.builder.check(sources))

    def cannot_run(self) -> Problem | None:
        return first_problem(self.device.find)

    def skip_reason(self, case: Case, variant: Variant) -> str:
        """Why it does not run here, or "" if it does."""
        options = case.options
        if not self.accepts(case):
            return f"it is only for {', '.join(options.backends) or 'the backends of ggml'}"
        if missing := [path for path in options.files if path not in variant.tree]:
            return f"the tree has no {missing[0]}"
        # macOS binds each call to a library at link time, so a preloaded function would silently go unused.
        preloads = options.preload or (case.is_ops_test and self.is_default)
        needed = ["LD_PRELOAD"] if preloads else [it for it in options.env if it.startswith("LD_")]
        if needed and sys.platform == "darwin":
            return f"it needs {needed[0]}, which macOS lacks"
        # Run plainly, it would pass on stock too, and make its patch look needless.
        is_watched = options.sanitize and not self.cannot_run()
        if is_watched and self.sanitizer and (problem := first_problem(self.sanitizer.prefixes)):
            return f"{problem.message}; {problem.hint}"
        if (reason := self.device.skip_reason(case)) is not None:
            return reason
        return f"{self.name} has no device named {options.device}" if options.device else ""
