"""What a verification found, as values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from patchkit.core.errors import Problem
from patchkit.core.model import Hunk
from patchkit.difftest.runs import CaseVerdict, Comparison, LineStatus, Reach, SourceLine

THIS_MACHINE = "this machine"


@dataclass(frozen=True)
class CaseResult(Comparison):
    patches: tuple[str, ...] = ()  # those that list the case
    alone: bool = False  # the patched build held only that patch and what it requires
    reach: Mapping[str, Reach] = field(default_factory=dict)  # of each one's cases on this backend, together
    stock_tree: str = ""  # a digest of how the stock side differs from upstream
    is_guard: bool = False  # it is another patch's test, which an optional patch must not break


@dataclass(frozen=True)
class HunkVerdict:
    patch: str
    hunk: Hunk
    needed: bool | None  # None where nothing ran that could tell
    reason: str
    comment_only: bool = False
    is_test: bool = False  # it goes to stock too, so it is not left out


@dataclass(frozen=True)
class CoveredLine:
    number: int  # in the file that was built
    text: bytes
    status: LineStatus
    in_tree: SourceLine | None  # with every patch applied, unless another patch replaces it


@dataclass(frozen=True)
class HunkCoverage:
    patch: str
    hunk: Hunk
    file: str  # its name in the tree that was built
    lines: tuple[CoveredLine, ...]  # those that the hunk adds or changes
    is_instrumented: bool  # whether a measured build read the file

    def numbers(self, *statuses: LineStatus) -> list[int]:
        return [line.number for line in self.lines if line.status in statuses]

    @property
    def executable(self) -> list[int]:
        return self.numbers(LineStatus.RUN, LineStatus.MISSED)

    @property
    def status(self) -> LineStatus:
        return next(filter(self.numbers, LineStatus), LineStatus.NO_CODE)


class PatchVerdict(str, Enum):
    """What the results say of a patch. JSON calls it `standing`."""

    FIXED = "fixed"
    KEPT = "kept"  # so are its cases, but too little ran to call it needless
    NEEDLESS = "perhaps no longer needed"
    FASTER = "faster"
    NO_FASTER = "no faster"
    SLOWER = "slower"
    NOT_TIMED = "not timed"
    REGRESSED = "regressed"
    FAILING = "failing"
    FLAKY = "flaky"
    NOT_REACHED = "not reached"
    BROKEN = "does not build"
    PARTLY_RUN = "partly run"
    BUILT = "compiled, not run"
    NOT_RUN = "not run"
    UNVERIFIED = "unverified"


@dataclass(frozen=True)
class Basis:
    """Digests of what was verified."""

    patch: str  # with all that it requires
    pin: str


@dataclass(frozen=True)
class BuildResult:
    """Whether a patch builds on one backend. Evidence stores these fields under their names."""

    backend: str
    basis: Basis | None = None  # only in evidence
    built: bool = True
    alone: bool = False  # the build held only this patch and what it requires
    not_compiled: tuple[str, ...] = ()  # the patch's sources that this build did not read
    partial: bool = False  # some of those are this backend's own
    emulated: bool = False
    architecture: str = ""  # as in Device
    left_out: tuple[str, ...] | None = ()  # FILE:LINE of changes that no processor ran. None if not asked
    patch: str = ""  # not in evidence, which has a file for each patch


class Gap(NamedTuple):
    """Why a patch was not tested."""

    reason: str
    hint: str  # what to add or install


@dataclass
class VerifyReport:
    results: list[CaseResult] = field(default_factory=list)
    guards: list[CaseResult] = field(default_factory=list)  # those that held. The others are results
    hunks: list[HunkVerdict] = field(default_factory=list)
    coverage: list[HunkCoverage] | None = None  # None unless it was asked for
    patch_verdicts: dict[str, PatchVerdict] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # patch -> why, where its verdict does not say
    not_compiled: dict[str, list[str]] = field(default_factory=dict)  # patch -> sources that no build read
    builds: list[BuildResult] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # builds that a patch broke
    skipped_tests: list[Problem] = field(default_factory=list)  # tests that gave no verdict
    gaps: dict[str, Gap | None] = field(default_factory=dict)  # each chosen patch; None if its verdict ran
    copy_bandwidth: dict[str, float] = field(default_factory=dict)  # backend -> bytes a second
    compiled: int = 0  # files
    reused: int = 0

    def results_of(self, patch: str) -> list[CaseResult]:
        return [it for it in self.results if patch in it.patches]

    def builds_of(self, patch: str) -> list[BuildResult]:
        return [it for it in self.builds if it.patch == patch]

    def reach(self, patch: str) -> Reach | None:
        """The strongest fact. None where no verdict rests on it."""
        facts = {it.reach.get(patch) for it in self.results}
        return next((it for it in Reach if it in facts), None)

    def left_out(self, patch: str) -> list[str]:
        """As in BuildResult."""
        return sorted({line for it in self.builds_of(patch) for line in it.left_out or ()})

    def processors(self, patch: str) -> list[str]:
        """Those on which the cpu backend ran a test of it."""
        ran = (it for it in self.results if patch in it.patches and it.verdict is not CaseVerdict.NOT_RUN)
        return [*dict.fromkeys(it.architecture or THIS_MACHINE for it in ran if it.backend == "cpu")]

    def is_emulated(self, patch: str) -> bool:
        """Whether its verdict rests on an emulated run."""
        return any(it.emulated and it.verdict is not CaseVerdict.NOT_RUN for it in self.results_of(patch))
