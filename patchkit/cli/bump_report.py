"""What became of each hunk, in words and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from patchkit.cli import output
from patchkit.core.carry.outcome import Clash, HunkResult, Outcome, PatchResult
from patchkit.core.errors import Problem
from patchkit.core.model import Status
from patchkit.core.selection import kind_of
from patchkit.core.wording import count, shown

_MOST_LINES = 30


def tally(hunks: Iterable[HunkResult]) -> dict[str, int]:
    times = Counter(hunk.outcome for hunk in hunks)
    return {outcome.value: times[outcome] for outcome in Outcome}


def tally_text(hunks: Iterable[HunkResult]) -> str:
    return ", ".join(f"{number} {word}" for word, number in tally(hunks).items() if number)


def patch_outcome(result: PatchResult) -> str:
    if result.is_stuck:
        return "conflict" if result.conflicts else "waiting"
    return "merged" if result.carried.status is Status.MERGED else "carried"


def needs_review(hunk: HunkResult) -> bool:
    return hunk.outcome is Outcome.MOVED or (bool(hunk.note) and hunk.outcome is not Outcome.CONFLICT)


def hunk_json(patch: str, hunk: HunkResult) -> dict[str, Any]:
    versions = [
        {"old": _text(it.old), "new": _text(it.new), "ours": _text(it.ours), "new_line": it.new_start + 1}
        for it in hunk.clashes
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
    message = f"{patch}: conflict in {_old_place(hunk)}: {hunk.note}"
    return Problem(message, hunk.hunk.place, hint, kind="conflict", patches=(patch,))


def review_rows(patch: str, hunks: Iterable[HunkResult]) -> Iterator[str]:
    for hunk in filter(needs_review, hunks):
        verb = "moved to" if hunk.outcome is Outcome.MOVED else "is at"
        note = f" ({hunk.note})" if hunk.note else ""
        yield f"review: {patch}: {_old_place(hunk)} {verb} {new_place(hunk)}{note}"


def sections(results: Sequence[PatchResult], parked: Sequence[str]) -> Iterator[str]:
    rows = [(it.patch.name, _patch_words(it), tally_text(it.hunks)) for it in results]
    rows += [(name, "still parked", "") for name in parked]
    if rows:
        yield output.table(rows, ("patch", "outcome", "hunks"))
    if review := [row for it in results for row in review_rows(it.patch.name, it.hunks)]:
        yield "\n".join(review)
    for result in results:
        for hunk in result.conflicts:
            title = f"conflict: {result.patch.name}: {_old_place(hunk)}: {hunk.note}"
            yield "\n".join([title, *(f"  {row}" for row in _versions(hunk))])


def new_place(hunk: HunkResult) -> str:
    return f"{hunk.new_path}:{hunk.new_line}" if hunk.new_line else hunk.new_path


def _old_place(hunk: HunkResult) -> str:
    return f"{hunk.hunk.file}:{hunk.old_line}" if hunk.old_line else hunk.hunk.file


def _patch_words(result: PatchResult) -> str:
    outcome = patch_outcome(result)
    return f"waits for {', '.join(result.waits_for)}" if outcome == "waiting" else outcome


def _versions(hunk: HunkResult) -> Iterator[str]:
    for clash in hunk.clashes:
        skipped = _same_at_start(clash)
        yield from _quote("old upstream", clash.old, clash.old_start, skipped)
        title, *rows = _quote(f"new upstream, {clash.path}", clash.new, clash.new_start, skipped)
        yield title
        yield from _context(clash.above, clash.new_start - len(clash.above))
        yield from rows
        yield from _context(clash.below, clash.new_start + len(clash.new))
        yield from _quote("ours", clash.ours, None, skipped)


def _same_at_start(clash: Clash) -> int:
    """Of whole files, the part to show begins where they first differ."""
    versions = [lines for lines in (clash.old, clash.new, clash.ours) if lines]
    if max(map(len, versions), default=0) <= _MOST_LINES:
        return 0
    return next((n for n, lines in enumerate(zip(*versions, strict=False)) if len(set(lines)) > 1), 0)


def _quote(title: str, lines: Sequence[bytes], start: int | None, skipped: int) -> Iterator[str]:
    yield f"{title}:" if lines else f"{title}: no lines here"
    for index, line in [*enumerate(lines)][skipped : skipped + _MOST_LINES]:
        yield f"{'' if start is None else start + index + 1:>6} | {shown(line)}".rstrip()
    if (left := len(lines) - skipped - _MOST_LINES) > 0:
        yield f"{'':>6} | ... and {count(left, 'more line')}"


def _context(lines: Sequence[bytes], start: int) -> Iterator[str]:
    return (f"{number:>6} : {shown(line)}".rstrip() for number, line in enumerate(lines, start + 1))


def _text(lines: Sequence[bytes]) -> str:
    return shown(b"".join(lines))
