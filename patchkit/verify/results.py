"""What a verification found, as values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from statistics import median, quantiles
from typing import NamedTuple

from patchkit.core.errors import Problem
from patchkit.core.model import Hunk
from patchkit.emulator.report import Counts
from patchkit.verify.cases.declaration import Case

BUILD_FAILED = "the build failed"  # why a case did not run


class RunOutcome(str, Enum):
    PASS = "pass"
    WRONG = "wrong"
    CRASH = "crash"
    UNSUPPORTED = "unsupported"
    NOT_RUN = "not run"


class CaseVerdict(str, Enum):
    FIXED = "fixed"
    DECLINED = "declined"  # it fails on stock, and the patch makes supports_op refuse it
    KEPT = "kept"  # it passes on stock, and still passes when patched
    REGRESSED = "regressed"
    FAILING = "failing"
    NOT_RUN = "not run"

    @property
    def is_bad(self) -> bool:
        return self in (CaseVerdict.REGRESSED, CaseVerdict.FAILING)

    @property
    def is_fix(self) -> bool:
        return self in (CaseVerdict.FIXED, CaseVerdict.DECLINED)


def verdict(stock: RunOutcome, patched: RunOutcome, may_decline: bool = False) -> CaseVerdict:
    if may_decline and stock in (RunOutcome.WRONG, RunOutcome.CRASH) and patched is RunOutcome.UNSUPPORTED:
        return CaseVerdict.DECLINED
    if RunOutcome.NOT_RUN in (stock, patched) or stock is patched is RunOutcome.UNSUPPORTED:
        return CaseVerdict.NOT_RUN
    if patched is RunOutcome.PASS:
        return CaseVerdict.KEPT if stock is RunOutcome.PASS else CaseVerdict.FIXED
    return CaseVerdict.REGRESSED if stock is RunOutcome.PASS else CaseVerdict.FAILING


def backend_label(name: str, is_emulated: bool) -> str:
    return f"{name} (emulated)" if is_emulated else name


@dataclass(frozen=True)
class ErrorMap:
    """Where an output is wrong: its rows and columns, pooled into a small grid."""

    shape: tuple[int, ...]  # of the output, in ggml's order
    cells: tuple[tuple[float, ...], ...]  # the largest error in each, in tolerances; inf for NaN


@dataclass(frozen=True)
class Timing:
    samples: tuple[float, ...]  # seconds a run
    bytes: int  # of the inputs and outputs

    @property
    def median(self) -> float:
        return median(self.samples)

    @property
    def quartiles(self) -> list[float]:
        return quantiles(self.samples, n=4)

    @property
    def spread(self) -> float:
        """The interquartile range, in seconds."""
        low, _, high = self.quartiles
        return high - low

    @property
    def bytes_per_second(self) -> float:
        return self.bytes / self.median


class SourceLine(NamedTuple):
    file: str  # in the tree
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Fault:
    """What a checker saw a kernel do, whatever values came of it."""

    kind: str  # race, out-of-bounds, misaligned or barrier
    line: SourceLine  # of a race, the write
    other: SourceLine | None = None  # the second access of a race, or where other threads wait
    message: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.kind} at {self.line}" + (f" and {self.other}" if self.other else "")


@dataclass(frozen=True)
class CaseRun:
    """One case on one build."""

    outcome: RunOutcome
    detail: str = ""  # why, unless it passed
    error: float | None = None  # the largest absolute error; inf where a value is NaN
    device: str = ""
    refused: str = ""  # the first op that supports_op said no to
    error_map: ErrorMap | None = None
    timing: Timing | None = None
    ops: tuple[str, ...] = ()  # the graph's ops, as ggml_op_name and ggml_op_desc call them
    parts: Mapping[str, RunOutcome] = field(default_factory=dict)  # of a program that runs many tests
    reads: frozenset[str] = frozenset()  # the paths of the case's own files that it read
    faults: tuple[Fault, ...] = ()
    counts: Counts | None = None  # where a real device has a timing
    has_no_test: bool = False  # test-backend-ops knows no test of the op
    has_timed_out: bool = False  # a patch's `test` did
    headline: str = ""  # a short form of `detail`, where its first line says too much

    @property
    def reason(self) -> str:
        """Why it did not pass, in one line."""
        return self.headline or self.detail.partition("\n")[0]


@dataclass(frozen=True)
class CaseResult:
    case: Case
    backend: str
    stock: CaseRun
    patched: CaseRun
    patches: tuple[str, ...] = ()  # those that list the case
    alone: bool = False  # the patched build held only that patch and what it requires
    seed: int = 0
    part: str = ""  # which of a program's tests
    emulated: bool = False

    @property
    def backend_label(self) -> str:
        return backend_label(self.backend, self.emulated)

    @property
    def verdict(self) -> CaseVerdict:
        return verdict(self.stock.outcome, self.patched.outcome, self.case.options.may_decline)

    @property
    def title(self) -> str:
        return f"{self.case.title} ({self.part})" if self.part else self.case.title

    @property
    def speedup(self) -> float | None:
        before, after = self.stock.timing, self.patched.timing
        return (
            before.median / after.median
            if before and after and not self.case.options.has_local_source
            else None
        )

    @property
    def speed_differs(self) -> bool:
        """By more than 5%, and more than the two spreads together."""
        before, after = self.stock.timing, self.patched.timing
        if not before or not after:
            return False
        return abs(before.median - after.median) > max(0.05 * before.median, before.spread + after.spread)

    @property
    def device(self) -> str:
        return self.patched.device or self.stock.device


@dataclass(frozen=True)
class HunkVerdict:
    patch: str
    hunk: Hunk
    needed: bool | None  # None where nothing ran that could tell
    reason: str
    comment_only: bool = False
    is_test: bool = False  # it goes to stock too, so it is not left out


class LineStatus(str, Enum):
    """A hunk has the first of these that any of its lines has."""

    RUN = "run"
    NOT_MEASURED = "not measured"
    MISSED = "missed"
    NOT_COMPILED = "not compiled"
    NO_CODE = "nothing to run"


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
    patch: str = ""  # not in evidence, which has a file for each patch


class Gap(NamedTuple):
    """Why a patch has no verdict that ran."""

    reason: str
    hint: str  # what to add or install


@dataclass
class VerifyReport:
    results: list[CaseResult] = field(default_factory=list)
    hunks: list[HunkVerdict] = field(default_factory=list)
    coverage: list[HunkCoverage] | None = None  # None unless it was asked for
    patch_verdicts: dict[str, PatchVerdict] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # patch -> why, where its verdict does not say
    not_compiled: dict[str, list[str]] = field(default_factory=dict)  # patch -> sources that no build read
    builds: list[BuildResult] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # builds that a patch broke
    skipped_tests: list[Problem] = field(default_factory=list)  # commands that gave no verdict
    gaps: dict[str, Gap | None] = field(default_factory=dict)  # each chosen patch; None if its verdict ran
    copy_bandwidth: dict[str, float] = field(default_factory=dict)  # backend -> bytes a second
    compiled: int = 0  # files
    reused: int = 0

    def is_emulated(self, patch: str) -> bool:
        """Whether its verdict rests on an emulated run."""
        return any(
            it.emulated and it.verdict is not CaseVerdict.NOT_RUN
            for it in self.results
            if patch in it.patches
        )
