"""The result of `bump`: what became of each patch and hunk."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from textwrap import shorten

from patchkit.cli.render import bump_verify, moved_tree, terminal
from patchkit.core.carry.results import CarryOutcome, ConflictRegion, HunkResult, PatchResult
from patchkit.core.messages import count, printable
from patchkit.ops.common.bump_result import BumpResult, patch_outcome
from patchkit.ops.common.carrying import new_place, noteworthy_rows, old_place, proposal_rows, tally_text

_MOST_LINES = 30
_WIDEST = 70  # characters of a cause in the summary
_PATCH_WORDS = {
    "conflict": "in conflict",
    "review": "to review",
    "waiting": "waiting",
    "merged": "merged",
    "carried": "carried",
}


def summary(result: BumpResult) -> str:
    """The counts, and one line for each patch that stops the bump."""
    times = Counter(map(patch_outcome, result.patches))
    numbers = {words: times[key] for key, words in _PATCH_WORDS.items()}
    numbers["still parked"] = len(result.still_parked)
    parts = ", ".join(f"{number} {words}" for words, number in numbers.items() if number)
    title = f"{count(sum(numbers.values()), 'patch')}: {parts}" if parts else "no patches"
    rows = [_conflict_row(result, patch) for patch in result.patches if patch.stuck_hunks]
    return "\n".join([title, *(f"  {row}" for row in terminal.table(rows).splitlines())])


def _conflict_row(result: BumpResult, patch: PatchResult) -> tuple[str, ...]:
    first, *others = sorted(
        patch.stuck_hunks, key=lambda it: (bool(it.proposal), not result.commit_behind(it))
    )
    titles = [*dict.fromkeys(it.title for it in map(result.commit_behind, patch.stuck_hunks) if it)]
    cause = _and_more(shorten((titles or [first.note])[0], _WIDEST, placeholder=" ..."), len(titles[1:]))
    return patch.patch.name, _and_more(old_place(first).rpartition("/")[2], len(others)), cause


def _and_more(text: str, others: int) -> str:
    return f"{text} (+{others})" if others else text


def text(result: BumpResult) -> str:
    hunks = result.hunks
    totals = f"{count(len(hunks), 'hunk')} from {result.old} to {result.new}: {tally_text(hunks) or 'none'}"
    verified = [bump_verify.text(result.verification)] if result.verification else []
    return "\n\n".join(
        [
            *_sections(result),
            *moved_tree.sections(result.tree),
            *verified,
            "\n".join([totals, *_next_steps(result)]),
        ]
    )


def _next_steps(result: BumpResult) -> Iterator[str]:
    blocked = result.blocked
    if result.dry_run:
        yield terminal.DRY_RUN
    elif result.tree.problems:
        yield "Nothing was written, because the tree's rules do not fit the new upstream."
    elif result.verification and result.verification.problems:
        yield "Nothing was written, because the patches fail on the new upstream."
    elif any(it.kind == "lost" for it in result.problems):
        yield "Nothing was written, because the new upstream may lack a merged patch."
    elif not result.written:
        yield f"Nothing was written. --park sets {count(len(blocked), 'patch')} aside and moves the rest."
        if any(hunk.proposal for hunk in result.hunks):
            yield "--accept PATCH takes a patch's proposals."
    elif result.is_same_pin:
        yield "The pin already names this upstream."
    elif result.moves_pin:
        yield "The pin has moved, and the tree with it." if result.tree_is_new else "The pin has moved."
    elif result.tree_is_new:
        yield "Next: `patchkit apply --adopt`."
    else:
        yield "Next: `patchkit revert`, move the tree to the new upstream, then `patchkit apply --adopt`."
    if stop := result.stopped_by:
        left, names = count(stop.left, "commit"), ", ".join(stop.patches)
        yield f"{left} left. The first stops {names}: {stop.entry.title}"
    if result.written and blocked:
        when = "Next" if result.moves_pin else "Then"
        yield f"Parked {count(len(blocked), 'patch')}. {when}: `patchkit resolve --continue`."


def _sections(bump: BumpResult) -> Iterator[str]:
    results, parked = bump.patches, bump.still_parked
    rows = [(it.patch.name, _patch_words(it), tally_text(it.hunks)) for it in results]
    rows += [(name, "still parked", "") for name in parked]
    if rows:
        yield terminal.table(rows, ("patch", "outcome", "hunks"))
    merged = (
        f"merged: {result.patch.name}: {entry.title}"
        for result in results
        for hunk in result.hunks
        if hunk.outcome is CarryOutcome.MERGED and (entry := bump.commit_behind(hunk))
    )
    if lines := "\n".join(dict.fromkeys(merged)):
        yield lines
    stopping = {name for it in bump.problems if it.kind == "lost" for name in it.patches}
    notes = [f"accepted: the new upstream may lack {name}" for name in bump.lost if name not in stopping]
    if notes := notes + [row for it in results for row in noteworthy_rows(it.patch.name, it.hunks)]:
        yield "\n".join(notes)
    for result in results:
        for hunk in result.stuck_hunks:
            title = f"{hunk.outcome.value}: {result.patch.name}: {old_place(hunk)}: {hunk.note}"
            cause = [f"upstream's commit: {entry.title}"] if (entry := bump.commit_behind(hunk)) else []
            shown = _proposal(hunk) if hunk.proposal else _versions(hunk)
            yield "\n".join([title, *(f"  {row}".rstrip() for row in (*cause, *shown))])


def _patch_words(result: PatchResult) -> str:
    outcome = patch_outcome(result)
    return f"waits for {', '.join(result.waits_for)}" if outcome == "waiting" else outcome


def _proposal(hunk: HunkResult) -> Iterator[str]:
    what = "drop the hunk, as upstream has it at" if hunk.is_merged else "carry it to"
    yield f"proposal: {what} {new_place(hunk)}"
    yield from proposal_rows(hunk)


def _versions(hunk: HunkResult) -> Iterator[str]:
    for region in hunk.regions:
        skipped = _same_at_start(region)
        yield from _quote("old upstream", region.old, region.old_start, skipped)
        title, *rows = _quote(f"new upstream, {region.path}", region.new, region.new_start, skipped)
        yield title
        yield from _context(region.above, region.new_start - len(region.above))
        yield from rows
        yield from _context(region.below, region.new_start + len(region.new))
        yield from _quote("ours", region.ours, None, skipped)


def _same_at_start(region: ConflictRegion) -> int:
    """Of whole files, the part to show begins where they first differ."""
    versions = [lines for lines in (region.old, region.new, region.ours) if lines]
    if max(map(len, versions), default=0) <= _MOST_LINES:
        return 0
    return next((n for n, lines in enumerate(zip(*versions, strict=False)) if len(set(lines)) > 1), 0)


def _quote(title: str, lines: Sequence[bytes], start: int | None, skipped: int) -> Iterator[str]:
    yield f"{title}:" if lines else f"{title}: no lines here"
    for index, line in [*enumerate(lines)][skipped : skipped + _MOST_LINES]:
        yield f"{'' if start is None else start + index + 1:>6} | {printable(line)}".rstrip()
    if (left := len(lines) - skipped - _MOST_LINES) > 0:
        yield f"{'':>6} | ... and {count(left, 'more line')}"


def _context(lines: Sequence[bytes], start: int) -> Iterator[str]:
    return (f"{number:>6} : {printable(line)}".rstrip() for number, line in enumerate(lines, start + 1))
