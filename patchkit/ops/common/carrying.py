"""What `bump`, `resolve` and `split` say of a hunk that was carried to another upstream."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from patchkit.core.carry.results import CarryOutcome, HunkResult
from patchkit.core.editing.selection import kind_of
from patchkit.core.errors import Problem
from patchkit.core.messages import printable


def tally(hunks: Iterable[HunkResult]) -> dict[str, int]:
    times = Counter(hunk.outcome for hunk in hunks)
    return {outcome.value: times[outcome] for outcome in CarryOutcome}


def needs_review(hunk: HunkResult) -> bool:
    return hunk.outcome is CarryOutcome.MOVED or (
        bool(hunk.note) and hunk.outcome is not CarryOutcome.CONFLICT
    )


def hunk_json(patch: str, hunk: HunkResult) -> dict[str, Any]:
    versions = [
        {"old": _text(it.old), "new": _text(it.new), "ours": _text(it.ours), "new_line": it.new_start + 1}
        for it in hunk.regions
    ]
    return {
        "patch": patch,
        "kind": kind_of(hunk.hunk),
        "outcome": hunk.outcome.value,
        "file": hunk.hunk.file,
        "line": hunk.old_line or None,
        "new_file": hunk.new_path,
        "new_line": hunk.new_line or None,
        "review": needs_review(hunk),
        "note": hunk.note,
        "conflicts": versions,
    }


def conflict_problem(patch: str, hunk: HunkResult, hint: str) -> Problem:
    message = f"{patch}: conflict in {old_place(hunk)}: {hunk.note}"
    return Problem(message, hunk.hunk.place, hint, kind="conflict", patches=(patch,))


def review_rows(patch: str, hunks: Iterable[HunkResult]) -> Iterator[str]:
    for hunk in filter(needs_review, hunks):
        verb = "moved to" if hunk.outcome is CarryOutcome.MOVED else "is at"
        note = f" ({hunk.note})" if hunk.note else ""
        yield f"review: {patch}: {old_place(hunk)} {verb} {new_place(hunk)}{note}"


def new_place(hunk: HunkResult) -> str:
    return f"{hunk.new_path}:{hunk.new_line}" if hunk.new_line else hunk.new_path


def old_place(hunk: HunkResult) -> str:
    return f"{hunk.hunk.file}:{hunk.old_line}" if hunk.old_line else hunk.hunk.file


def _text(lines: Sequence[bytes]) -> str:
    return printable(b"".join(lines))
