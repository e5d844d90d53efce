"""What a patch's recorded evidence says of it today."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from patchkit.core.model import Patch
from patchkit.verify.evidence.basis import Bases, listed_by
from patchkit.verify.evidence.record import Basis, Compilation, Record, Row, by_case
from patchkit.verify.not_compiled import missed_by_all
from patchkit.verify.results import Attempt, Report, Standing
from patchkit.verify.standing import standing


@dataclass(frozen=True)
class Summary:
    standing: Standing  # by what is current
    rows: list[Row] = field(default_factory=list)  # current, and cases that have not run
    builds: list[Compilation] = field(default_factory=list)  # current
    stale_rows: list[Row] = field(default_factory=list)  # of cases that have not run since
    stale: str = ""  # why some of the evidence is
    was: Standing | None = None  # by the stale evidence, where that said more than the current does

    @property
    def not_compiled(self) -> list[str]:
        return missed_by_all(self.builds)


def summarize(patch: Patch, record: Record, bases: Bases) -> Summary:
    if not record.bases:
        return Summary(_standing(patch, record, (), ()))
    now = bases.of(patch)
    is_relisted = record.listed != listed_by(patch)  # only `verify` can tell which rows still count
    edited = [row for row in record.rows if bases.is_edited(row)]
    stale_rows = [
        row for row in record.rows if row.basis and (is_relisted or row.basis != now or row in edited)
    ]
    rows = _telling(row for row in record.rows if row not in stale_rows)
    builds = [build for build in record.builds if build.basis == now]
    open_cases = [Row(row.backend, row.case, bench=row.bench) for row in stale_rows]
    summary = Summary(
        _standing(patch, record, [*rows, *open_cases], builds), rows, builds, _telling(stale_rows)
    )
    has_run = any(row.basis for row in rows)
    if stale_rows or not (has_run or builds):
        old = {row.basis for row in stale_rows if row.basis} or record.bases
        was = None if has_run else _standing(patch, record, _telling(record.rows), record.builds)
        return replace(summary, stale=_why(old, now, bool(edited)), was=was)
    return summary


def _telling(rows: Iterable[Row]) -> list[Row]:
    """A patch alone says more than the whole series, where a neighbour may do the fixing."""
    return [
        row
        for group in by_case(rows).values()
        for row in group
        if row.basis or not row.bench
        if not _is_outweighed(
            row, [other for other in group if other.alone and other.emulated == row.emulated]
        )
    ]


def _is_outweighed(row: Row, alone: Sequence[Row]) -> bool:
    """A failure never is, nor a timing that the same verdict alone lacks."""
    verdict = row.result.verdict
    if row.alone or verdict.is_bad or not alone:
        return False
    return not row.bytes or any(other.bytes or other.result.verdict is not verdict for other in alone)


def _standing(patch: Patch, record: Record, rows: Iterable[Row], builds: Iterable[Compilation]) -> Standing:
    report = Report(
        [replace(row.result, patches=(patch.name,)) for row in rows],
        builds=[
            Attempt(patch.name, it.backend, it.alone, it.built, it.not_compiled, it.partial) for it in builds
        ],
    )
    return standing(patch, report, record.backends, partial=False)


def _why(old: set[Basis], now: Basis, has_edited_case: bool) -> str:
    changed = {
        "the patch": any(basis.patch != now.patch for basis in old),
        "the pin": any(basis.pin != now.pin for basis in old),
        "a case": has_edited_case,
    }
    return f"{' and '.join(filter(changed.get, changed)) or 'its list of cases'} changed"
