"""What a test did on one build, and what the two sides together say."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from statistics import median, quantiles
from typing import NamedTuple

from patchkit.difftest.cases import Case
from patchkit.emulator.report import Counts


class RunOutcome(str, Enum):
    PASS = "pass"
    WRONG = "wrong"
    CRASH = "crash"
    UNSUPPORTED = "unsupported"
    NOT_RUN = "not run"
    FLAKY = "flaky"  # it ended otherwise when it ran again

    @property
    def is_failure(self) -> bool:
        return self in (RunOutcome.WRONG, RunOutcome.CRASH)


class Cause(Enum):
    """Why a run did not pass, where that decides what it counts for."""

    NO_TEST = auto()  # there was nothing to run, or all of it was skipped
    UNTESTABLE = auto()  # a command exited with 125, which tells `git bisect run` to skip the commit
    NO_BUILD = auto()  # this side does not build
    NO_REFERENCE = auto()  # nothing but the code under test says what is right, so even a pass shows little
    TIMEOUT = auto()
    DRIVER_LIMIT = auto()  # a software driver may have cut a loop short
    NO_ANSWER = auto()  # from QEMU or another machine
    STRAY_WRITE = auto()  # outside its outputs, so the heap may be spoiled


class CaseVerdict(str, Enum):
    FIXED = "fixed"
    DECLINED = "declined"  # it fails on stock, and the patch makes supports_op refuse it
    KEPT = "kept"  # it passes on stock, and still passes when patched
    REGRESSED = "regressed"
    FAILING = "failing"
    FLAKY = "flaky"
    NOT_RUN = "not run"

    @property
    def is_bad(self) -> bool:
        return self in (CaseVerdict.REGRESSED, CaseVerdict.FAILING, CaseVerdict.FLAKY)

    @property
    def is_fix(self) -> bool:
        return self in (CaseVerdict.FIXED, CaseVerdict.DECLINED)


def verdict(stock: RunOutcome, patched: RunOutcome, may_decline: bool = False) -> CaseVerdict:
    """With `may_decline`, to refuse a graph is a right answer too."""
    if RunOutcome.FLAKY in (stock, patched):
        return CaseVerdict.FLAKY
    if RunOutcome.NOT_RUN in (stock, patched) or stock is patched is RunOutcome.UNSUPPORTED:
        return CaseVerdict.NOT_RUN
    if patched is RunOutcome.PASS:
        return CaseVerdict.KEPT if stock is RunOutcome.PASS else CaseVerdict.FIXED
    if stock is RunOutcome.PASS or (may_decline and stock is RunOutcome.UNSUPPORTED):
        return CaseVerdict.REGRESSED
    return CaseVerdict.DECLINED if may_decline and patched is RunOutcome.UNSUPPORTED else CaseVerdict.FAILING


def backend_label(name: str, is_emulated: bool, architecture: str = "") -> str:
    return f"{name} ({f'emulated {architecture}'.strip()})" if is_emulated else name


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


class Hit(NamedTuple):
    """A line that ran, or can. The other fields narrow that down."""

    line: SourceLine
    function: str = ""  # its symbol, its kernel's or its shader variant's name, which tells instances apart
    branch: str = ""  # one way that a condition on it went
    is_stock: bool = False


@dataclass(frozen=True)
class Fault:
    """What a checker saw a kernel do, whatever values came of it."""

    kind: str  # race, out-of-bounds, misaligned, barrier, trap or launch
    line: SourceLine  # of a race, the write
    other: SourceLine | None = None  # the second access of a race, or where other threads wait
    message: str = field(default="", compare=False)

    def __str__(self) -> str:
        where = f" at {self.line}" if self.line.line else ""  # a copy has none
        return f"{self.kind}{where}" + (f" and {self.other}" if self.other else "")


@dataclass(frozen=True)
class CaseRun:
    """One case on one build."""

    outcome: RunOutcome
    detail: str = ""  # why, unless it passed
    error: float | None = None  # the largest absolute error; inf where a value is NaN
    device: str = ""
    is_emulated: bool = False  # a command ran the emulator, though its target is no emulator
    refused: str = ""  # the first op that supports_op said no to
    error_map: ErrorMap | None = None
    timing: Timing | None = None
    ops: tuple[str, ...] = ()  # the graph's ops, as ggml_op_name and ggml_op_desc call them
    parts: Mapping[str, RunOutcome] = field(default_factory=dict)  # of a program that runs many tests
    may_skip: bool = False  # a command that passed spoke of skipping, though it may not have named a test
    reads: frozenset[str] = frozenset()  # the paths of the case's own files that it read
    faults: tuple[Fault, ...] = ()
    counts: Counts | None = None  # where a real device has a timing
    cause: Cause | None = None
    needs: str = ""  # a function or a shader that the build left out, so that the run says nothing yet
    used: frozenset[str] = frozenset()  # the tree's files in the kernels that it loaded
    hits: frozenset[Hit] = frozenset()  # that the device executed, in a run that counts them
    form: str = field(default="", compare=False)  # of a generated graph's result: its type, shape and place
    output: str = field(default="", compare=False)  # the digest of what a generated graph gave
    seconds: float = field(default=0, compare=False)
    headline: str = ""  # a short form of `detail`, where its first line says too much

    @property
    def reason(self) -> str:
        """Why it did not pass, in one line."""
        return self.headline or self.detail.partition("\n")[0]


@dataclass(frozen=True)
class Comparison:
    """One test on both sides. A kernel that is not in the tree has one run, which stands for both."""

    case: Case
    backend: str
    stock: CaseRun
    patched: CaseRun
    _: KW_ONLY
    seed: int = 0
    part: str = ""  # which of a program's tests
    emulated: bool = False
    architecture: str = ""  # as in Device

    @property
    def backend_label(self) -> str:
        return backend_label(self.backend, self.emulated, self.architecture)

    @property
    def verdict(self) -> CaseVerdict:
        return verdict(self.stock.outcome, self.patched.outcome, self.case.options.may_decline)

    @property
    def title(self) -> str:
        return f"{self.case.title} ({self.part})" if self.part else self.case.title

    @property
    def speedup(self) -> float | None:
        before, after = self.stock.timing, self.patched.timing
        return before.median / after.median if before and after and self.case.is_of_tree else None

    @property
    def speed_differs(self) -> bool:
        """By more than 5%, and more than the two spreads together."""
        before, after = self.stock.timing, self.patched.timing
        if not before or not after:
            return False
        return abs(before.median - after.median) > max(0.05 * before.median, before.spread + after.spread)

    @property
    def device(self) -> str:
        by_name = self.architecture and f"emulated {self.architecture}"
        return self.patched.device or self.stock.device or by_name


class LineStatus(str, Enum):
    """A hunk has the first of these that any of its lines has."""

    RUN = "run"
    NOT_MEASURED = "not measured"
    MISSED = "missed"
    NOT_COMPILED = "not compiled"
    NO_CODE = "nothing to run"


class Reach(str, Enum):
    """What shows that tests reached a change. Evidence and JSON have these words."""

    LINES = "lines"  # they ran: for a fix those of some hunk, and otherwise of every one
    SOME = "some hunks"  # and of the others, none is known to
    SOME_TESTS = "some tests"  # a command skipped others, or the change edits what they check
    NEEDED = "needed"  # its own tests pass without it, but another change does not get by
    FILES = "files"  # a run loaded a kernel that is made of them, or a command depends on their data
    OUTCOME = "outcome"  # the test fails without the change
    COMPILED = "compiled"  # and nothing more can be seen
    WITH_OTHERS = "with other patches"  # the test fails without the change, and also without them
    NONE = "none"

    @property
    def is_whole(self) -> bool:
        """Whether a test that passes without the change says something of all of it."""
        return self in (Reach.LINES, Reach.FILES)
