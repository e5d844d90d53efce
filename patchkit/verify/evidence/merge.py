"""How the evidence of a new run joins what was recorded before."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from patchkit.difftest.runs import CaseVerdict, Reach, RunOutcome
from patchkit.verify.evidence.record import EvidenceRow, Record, by_case
from patchkit.verify.results import BuildResult

RecordedRun = list[EvidenceRow]  # one run of a case: a row, or one for each part of a program's tests


def merged(old: Record, new: Record, refresh: bool = False) -> Record:
    """What did not run erases nothing, and what is already known changes nothing.

    With `refresh`, each device has its own rows, with the newest figures.
    """
    known, tried, rows = by_case(old.rows), by_case(new.rows), []
    for key, fresh in tried.items():
        runs = _recorded_runs(known.get(key, []))
        for run in _recorded_runs(fresh):
            runs = _with_run(runs, run, refresh)
        rows += [row for run in runs for row in run] or fresh
    # Another patch's test is kept only while it fails, and a run that left it out does not take that back.
    rows += [row for row in old.rows if row.guard and (row.backend, row.case) not in tried and not refresh]
    rows = [row for row in rows if not row.guard or row.result.verdict.is_bad]
    builds = [build for build in old.builds if build.backend in new.backends]
    for build in new.builds:
        builds = _with_build(builds, build)
    return replace(new, rows=tuple(rows), builds=tuple(sorted(builds, key=lambda b: (b.backend, b.alone))))


def _conditions(row: EvidenceRow) -> tuple[bool, str, bool, int, bool]:
    return row.emulated, row.device, row.alone, row.seed, row.sanitized


def _recorded_runs(rows: Iterable[EvidenceRow]) -> list[RecordedRun]:
    groups: dict[object, RecordedRun] = {}
    for row in rows:
        groups.setdefault(_conditions(row), []).append(row)
    return [it for it in groups.values() if any(row.result.verdict is not CaseVerdict.NOT_RUN for row in it)]


def _with_run(known: list[RecordedRun], new: RecordedRun, refresh: bool) -> list[RecordedRun]:
    def is_superseded(old: RecordedRun) -> bool:
        return old[0].device == new[0].device and _covers(new, old)

    # A GPU and the emulator each see what the other cannot, so neither speaks for the other.
    apart = [old for old in known if old[0].emulated != new[0].emulated]
    known = [old for old in known if old not in apart and _is_of_same_files(old, new)]
    apart = [old for old in apart if new[0].emulated or _is_of_same_files(old, new)]
    # Only the same run can take a result back: a failure stays until it has been seen to pass.
    known = [old for old in known if _conditions(old[0]) != _conditions(new[0]) or _covers(old, new)]
    known = [old for old in known if not _contradicts(new, old)]
    comparable = [
        old for old in known if not refresh or (old[0].device == new[0].device and not is_superseded(old))
    ]
    if not any(_covers(old, new) for old in comparable):
        known = [*(old for old in known if not is_superseded(old)), new]
    return sorted([*known, *apart], key=lambda rows: _conditions(rows[0]))


def _is_of_same_files(old: RecordedRun, new: RecordedRun) -> bool:
    before, now = old[0], new[0]
    if (before.basis, before.text, before.settings) != (now.basis, now.text, now.settings):
        return False
    if before.series not in ("", now.series) and not now.alone:
        return False
    if before.reads == now.reads:
        return True
    # Another run's failure may have ended it sooner, or its device may read other files.
    texts = {read.file: read.text for read in now.reads}
    return (
        _conditions(before) != _conditions(now)
        and any(row.result.verdict.is_bad for row in old)
        and all(texts.get(read.file, read.text) == read.text for read in before.reads)
    )


def _covers(one: RecordedRun, other: RecordedRun) -> bool:
    def outcomes(rows: RecordedRun) -> set[tuple[str, RunOutcome, RunOutcome]]:
        return {(row.part, row.stock, row.patched) for row in rows}

    return (
        outcomes(one) == outcomes(other)
        and (not other[0].reach or _reach(one[0]) == _reach(other[0]))
        and one[0].alone >= other[0].alone
        and (one[0].alone > other[0].alone or not other[0].reach or one[0].series == other[0].series)
        and _speed(other[0]) in (None, _speed(one[0]))
    )


def _contradicts(new: RecordedRun, old: RecordedRun) -> bool:
    """Whether the same stock side ended otherwise, be it in a run of the patch alone or of the series."""

    def stock(row: EvidenceRow) -> object:
        return row.stock_tree, row.device, row.seed, row.sanitized

    is_same = bool(new[0].stock_tree) and stock(new[0]) == stock(old[0])
    is_bad = any(row.result.verdict.is_bad for row in old)
    return (
        is_same and not is_bad and {it.stock.is_failure for it in new} != {it.stock.is_failure for it in old}
    )


def _reach(row: EvidenceRow) -> object:
    """As far as it can change a verdict."""
    is_kept = row.result.verdict is CaseVerdict.KEPT
    lacking = row.reach if row.reach in (Reach.NONE, Reach.WITH_OTHERS) else None
    return lacking, bool(is_kept and row.reach and not row.reach.is_whole)


def _speed(row: EvidenceRow) -> int | None:
    """1 for faster, -1 for slower, 0 for neither, and None if it was not timed."""
    result = row.result
    if not result.speedup:
        return None
    return (1 if result.speedup > 1 else -1) if result.speed_differs else 0


def _with_build(builds: list[BuildResult], new: BuildResult) -> list[BuildResult]:
    others = [old for old in builds if old.backend != new.backend or _failed_elsewhere(old, new)]
    builds = [old for old in builds if old not in others]
    for old in builds:
        if old.basis == new.basis and old.built and new.built:
            new = _with_reads_of(old, new)
    kept = [old for old in builds if old.basis == new.basis and old.alone != new.alone]
    pair = [*kept, new]
    if all(build.built for build in pair):  # then it does not matter for which device
        pair = [replace(new, alone=any(build.alone for build in pair), emulated=False, architecture="")]
    return [*others, *pair]


def _failed_elsewhere(old: BuildResult, new: BuildResult) -> bool:
    """An emulator's build has its own options and architecture, so it takes back no other's failure."""
    is_elsewhere = old.architecture not in ("", new.architecture) or (new.emulated and not old.emulated)
    return is_elsewhere and not old.built and old.basis == new.basis


def _with_reads_of(old: BuildResult, new: BuildResult) -> BuildResult:
    """A source that an earlier build read stays compiled, and so do its lines."""
    if new.left_out is None or old.left_out == ():
        new = replace(new, left_out=old.left_out)
    if new.partial and not old.partial:
        return replace(new, not_compiled=old.not_compiled, partial=False)
    if new.partial and (missed := tuple(it for it in new.not_compiled if it in old.not_compiled)):
        return replace(new, not_compiled=missed)
    return replace(new, not_compiled=(), partial=False) if new.partial else new
