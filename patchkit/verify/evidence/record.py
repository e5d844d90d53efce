"""One patch's evidence, as a value."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from patchkit.core.errors import Place
from patchkit.difftest.cases import Case, CaseOptions
from patchkit.difftest.runs import CaseRun, Reach, RunOutcome, Timing
from patchkit.verify.results import Basis, BuildResult, CaseResult


@dataclass(frozen=True)
class FileDigest:
    """A file that a case read, such as a stored reference."""

    file: str  # from the folder of cases
    text: str  # its digest


@dataclass(frozen=True)
class EvidenceRow:
    """One result. A row with no basis only says that the patch has this case."""

    backend: str
    case: str
    part: str = ""
    stock: RunOutcome = RunOutcome.NOT_RUN
    patched: RunOutcome = RunOutcome.NOT_RUN
    stock_error: float | None = None
    patched_error: float | None = None
    stock_seconds: tuple[float, ...] = ()  # the three quartiles
    patched_seconds: tuple[float, ...] = ()
    bytes: int = 0
    device: str = ""
    emulated: bool = False
    stock_faults: tuple[str, ...] = ()  # each with its lines
    patched_faults: tuple[str, ...] = ()
    alone: bool = False
    seed: int = 0
    sanitized: bool = False
    bench: bool = False  # the case is only for timing
    basis: Basis | None = None
    file: str = ""  # the case's, in the folder of cases
    text: str = ""  # a digest of that file and its helpers
    reads: tuple[FileDigest, ...] = ()  # besides those
    settings: str = ""  # a digest of what upstream.toml says of its backend
    may_decline: bool = False
    reach: Reach | None = None  # of the patch's cases on this backend
    stock_tree: str = ""  # a digest of how the stock side differs from upstream
    series: str = ""  # a digest of the other patches that the result rests on, besides those that it requires
    guard: bool = False  # as in CaseResult

    @property
    def result(self) -> CaseResult:
        def run(outcome: RunOutcome, error: float | None, seconds: tuple[float, ...]) -> CaseRun:
            timing = Timing(seconds, self.bytes) if seconds else None  # three quartiles are their own
            return CaseRun(outcome, error=error, device=self.device, timing=timing)

        return CaseResult(
            Case(self.case, {}, CaseOptions(bench=self.bench, may_decline=self.may_decline), Place(""), 0),
            self.backend,
            run(self.stock, self.stock_error, self.stock_seconds),
            run(self.patched, self.patched_error, self.patched_seconds),
            alone=self.alone,
            seed=self.seed,
            part=self.part,
            emulated=self.emulated,
            is_guard=self.guard,
        )


@dataclass(frozen=True)
class Record:
    listed: tuple[str, ...] = ()  # the patch's `cases`, `ops` and `test`
    backends: tuple[str, ...] = ()  # those that it touches
    builds: tuple[BuildResult, ...] = ()
    rows: tuple[EvidenceRow, ...] = ()

    @property
    def bases(self) -> set[Basis]:
        return {it.basis for it in self.rows if it.basis} | {it.basis for it in self.builds if it.basis}


def by_case(rows: Iterable[EvidenceRow]) -> dict[tuple[str, str], list[EvidenceRow]]:
    groups: dict[tuple[str, str], list[EvidenceRow]] = {}
    for row in rows:
        groups.setdefault((row.backend, row.case), []).append(row)
    return groups
