"""What `bump`, `resolve` and `split` say of a hunk that was carried to another upstream."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from patchkit.core.carry.results import CarryOutcome, HunkResult
from patchkit.core.editing.selection import kind_of
from patchkit.core.errors import Problem
from patchkit.core.messages import printable

ONLY_WAITS = "waits for a patch that it requires"  # why a patch with no conflict of its own is parked


def tally(hunks: Iterable[HunkResult]) -> dict[str, int]:
    times = Counter(hunk.outcome for hunk in hunks)
    return {outcome.value: times[outcome] for outcome in CarryOutcome}


def tally_text(hunks: Iterable[HunkResult]) -> str:
    return ", ".join(f"{number} {name}" for name, number in tally(hunks).items() if number)


def is_unproved(hunk: HunkResult) -> bool:
    """Whether it is under review, or was accepted."""
    return bool(hunk.note) and hunk.outcome is not CarryOutcome.CONFLICT


def hunk_json(patch: str, hunk: HunkResult) -> dict[str, Any]:
    versions = [
        {"old": _text(it.old), "new": _text(it.new), "ours": _text(it.ours), "new_line": it.new_start + 1}
        for it in hunk.regions
        if hunk.outcome is CarryOutcome.CONFLICT
    ]
    return {
        "patch": patch,
        "kind": kind_of(hunk.hunk),
        "outcome": hunk.outcome.value,
        "file": hunk.hunk.file,
        "line": hunk.old_line or None,
        "new_file": hunk.new_path,
        "new_line": hunk.new_line or None,
        "review": is_unproved(hunk),
        "proposal": "".join(f"{row}\n" for row in proposal_rows(hunk)) if is_unproved(hunk) else None,
        "note": hunk.note,
        "conflicts": versions,
    }


def stuck_problem(patch: str, hunk: HunkResult, hint: str, detail: str = "") -> Problem:
    what = "conflict in" if hunk.outcome is CarryOutcome.CONFLICT else "review"
    message = f"{patch}: {what} {old_place(hunk)}: {hunk.note}"
    return Problem(message, hunk.hunk.place, hint, detail, hunk.outcome.value, (patch,))


def proposal_rows(hunk: HunkResult) -> Iterator[str]:
    """As a diff against the new upstream. For a merged hunk, it shows upstream's lines and changes none."""
    for region in hunk.regions:
        ours, first = region.new if hunk.is_merged else region.ours, region.new_start - len(region.above) + 1
        old, new = (len(region.above) + len(it) + len(region.below) for it in (region.new, ours))
        yield from (f"--- a/{region.path}", f"+++ b/{region.path}", f"@@ -{first},{old} +{first},{new} @@")
        change = [(" ", ours)] if ours == region.new else [("-", region.new), ("+", ours)]
        for sign, lines in ((" ", region.above), *change, (" ", region.below)):
            yield from (sign + printable(line.rstrip(b"\r\n")) for line in lines)


def noteworthy_rows(patch: str, hunks: Iterable[HunkResult]) -> Iterator[str]:
    """The hunks that were accepted, or that moved to another file."""
    for hunk in (it for it in hunks if not it.is_stuck):
        if hunk.note:
            yield f"accepted: {patch}: {old_place(hunk)} is at {new_place(hunk)} ({hunk.note})"
        elif hunk.outcome is CarryOutcome.MOVED:
            yield f"moved: {patch}: {old_place(hunk)} is at {new_place(hunk)}"


def new_place(hunk: HunkResult) -> str:
    return f"{hunk.new_path}:{hunk.new_line}" if hunk.new_line else hunk.new_path


def old_place(hunk: HunkResult) -> str:
    return f"{hunk.hunk.file}:{hunk.old_line}" if hunk.old_line else hunk.hunk.file


def _text(lines: Sequence[bytes]) -> str:
    return printable(b"".join(lines))
