"""What a patch's recorded evidence says of it today."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from patchkit.core.model import Patch
from patchkit.verify.evidence.basis import EvidenceHasher, listed_by
from patchkit.verify.evidence.record import EvidenceRow, Record, by_case
from patchkit.verify.judging.not_compiled import missed_by_all
from patchkit.verify.judging.patches import patch_verdict
from patchkit.verify.results import Basis, BuildResult, PatchVerdict, VerifyReport


@dataclass(frozen=True)
class EvidenceSummary:
    verdict: PatchVerdict  # by what is current
    rows: list[EvidenceRow] = field(default_factory=list)  # current, and cases that have not run
    builds: list[BuildResult] = field(default_factory=list)  # current
    stale_rows: list[EvidenceRow] = field(default_factory=list)  # of cases that have not run since
    stale: str = ""  # why some of the evidence is
    was: PatchVerdict | None = None  # by the stale evidence, where that said more than the current does

    @property
    def not_compiled(self) -> list[str]:
        return missed_by_all(self.builds)


def summarize(patch: Patch, record: Record, hasher: EvidenceHasher) -> EvidenceSummary:
    if not record.bases:
        return EvidenceSummary(_verdict(patch, record, (), ()))
    now = hasher.of(patch)
    is_relisted = record.listed != listed_by(patch)  # only `verify` can tell which rows still count
    edited = [row for row in record.rows if hasher.is_edited(row)]
    reset = [row for row in record.rows if row.basis and row.settings != hasher.settings_of(row.backend)]
    moved = [row for row in record.rows if row.series not in ("", hasher.series)]
    if moved:
        neighbours = hasher.neighbours(patch)
        moved = [row for row in moved if row.series != neighbours]
    stale_rows = [
        row
        for row in record.rows
        if row.basis and (is_relisted or row.basis != now or row in edited + reset + moved)
    ]
    rows = _most_specific(row for row in record.rows if row not in stale_rows)
    builds = [build for build in record.builds if build.basis == now]
    open_cases = [EvidenceRow(row.backend, row.case, bench=row.bench) for row in stale_rows if not row.guard]
    summary = EvidenceSummary(
        _verdict(patch, record, [*rows, *open_cases], builds), rows, builds, _most_specific(stale_rows)
    )
    has_run = any(row.basis for row in rows)
    if stale_rows or not (has_run or builds):
        old = {row.basis for row in stale_rows if row.basis} or record.bases
        was = None if has_run else _verdict(patch, record, _most_specific(record.rows), record.builds)
        others = {"a case": bool(edited), "upstream.toml": bool(reset), "another patch": bool(moved)}
        return replace(summary, stale=_why(old, now, others), was=was)
    return summary


def _most_specific(rows: Iterable[EvidenceRow]) -> list[EvidenceRow]:
    """A patch alone says more than the whole series, where a neighbour may do the fixing."""
    return [
        row
        for group in by_case(rows).values()
        for row in group
        if (row.basis or not row.bench) and not _is_overridden(row, group)
    ]


def _is_overridden(row: EvidenceRow, group: Sequence[EvidenceRow]) -> bool:
    """A failure never is, nor a timing that the same verdict alone lacks."""
    verdict, alone = row.result.verdict, [it for it in group if it.alone and it.emulated == row.emulated]
    if row.alone or verdict.is_bad or not alone:
        return False
    return not row.bytes or any(other.bytes or other.result.verdict is not verdict for other in alone)


def _verdict(
    patch: Patch, record: Record, rows: Iterable[EvidenceRow], builds: Iterable[BuildResult]
) -> PatchVerdict:
    report = VerifyReport(
        [
            replace(row.result, patches=(patch.name,), reach={patch.name: row.reach} if row.reach else {})
            for row in rows
        ],
        builds=[replace(build, patch=patch.name) for build in builds],
    )
    return patch_verdict(patch, report, record.backends, partial=False)


def _why(old: set[Basis], now: Basis, others: Mapping[str, bool]) -> str:
    changed = {
        "the patch": any(basis.patch != now.patch for basis in old),
        "the pin": any(basis.pin != now.pin for basis in old),
        **others,
    }
    return f"{' and '.join(filter(changed.get, changed)) or 'the list of its tests'} changed"
