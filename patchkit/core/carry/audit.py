"""The last check of a bump: but for upstream's own changes, each stretch must read as it did before."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from patchkit.core.carry.matching import Match
from patchkit.core.carry.outcome import HunkResult, Outcome
from patchkit.core.carry.stretches import Stretch, change_of
from patchkit.core.carry.taken import Taken
from patchkit.core.view import Origin, Placed, View
from patchkit.core.weave import Key

UNEXPLAINED = "upstream seems to have this change, among changes of its own"
_MAY_BE_MERGED = "upstream changed lines beside it, and may have this change already"
_DISORDERED = "the lines here would not stand as they did"


def audit(taken: Taken, results: Mapping[Placed, HunkResult], tree: View) -> dict[Placed, HunkResult]:
    """New results for the hunks that need a review, or cannot stay. `tree` has the carried hunks."""
    changed = {}
    for item, result in results.items():
        is_sure = item in taken.places and item not in taken.doubtful
        if item.change and result.outcome is Outcome.MERGED and not is_sure:
            changed[item] = _noted(result, UNEXPLAINED)
        elif item in taken.doubtful and result.outcome is not Outcome.CONFLICT:
            changed[item] = _noted(result, _MAY_BE_MERGED)
    for stretch, match in taken.matches.items():
        if not any(it in changed and it not in taken.places for it in stretch.items):
            changed |= _disordered(stretch, match, results, tree)
    return changed


def _noted(result: HunkResult, note: str) -> HunkResult:
    return replace(result, note="; ".join(filter(None, (result.note, note))))


def _disordered(
    stretch: Stretch, match: Match, results: Mapping[Placed, HunkResult], tree: View
) -> Iterator[tuple[Placed, HunkResult]]:
    outcomes = {it: results[it].outcome for it in stretch.items}
    carried = [it for it, outcome in outcomes.items() if outcome not in (Outcome.MERGED, Outcome.CONFLICT)]
    if not carried:
        return
    origins = {(it.patch, hunk): it for it in carried for hunk in results[it].carried}
    edits = (it for it in tree.edits(Origin(stretch.path)) if _is_within(it, stretch))
    landed = {it: origins[it.patch, it.hunk] for it in edits if (it.patch, it.hunk) in origins}
    if match.distance:  # upstream may have moved a hunk's lines away
        carried = [it for it in carried if it in landed.values() or not results[it].carried]
    if _found(stretch, match, landed) != _wanted(stretch, match, carried):
        is_certain = not match.distance and Outcome.CONFLICT not in outcomes.values()
        for item in carried:
            refused = replace(results[item], outcome=Outcome.CONFLICT, carried=(), note=_DISORDERED)
            yield item, refused if is_certain else _noted(results[item], _DISORDERED)


def _is_within(item: Placed, stretch: Stretch) -> bool:
    keys = (*change_of(item).removed, *change_of(item).added)
    return bool(keys) and (stretch.news.start - 1,) <= keys[0] < (stretch.news.stop + 1,)


def _found(stretch: Stretch, match: Match, landed: Iterable[Placed]) -> list[bytes]:
    """The stretch and its bounds with the carried hunks, less the lines that upstream added."""
    kept = stretch.bounds | {stretch.news[j]: stretch.new_lines[j] for j in match.pairs.values()}
    lines: dict[Key, bytes] = {(n,): line for n, line in kept.items()}
    for change in map(change_of, landed):
        for key in change.removed:
            lines.pop(key, None)
        lines.update(zip(change.added, change.added_lines, strict=True))
    return [stretch.code(lines[key]) for key in sorted(lines)]


def _wanted(stretch: Stretch, match: Match, carried: list[Placed]) -> list[bytes]:
    """The same as it was before the bump, less the lines that upstream removed."""
    hunks = match.hunks | sum(1 << n for n, it in enumerate(stretch.items) if it in carried)
    bounds = {n: stretch.code(line) for n, line in stretch.bounds.items()}
    inside = [
        stretch.old_code[n]
        for n, line in enumerate(stretch.lines)
        if line.is_in(hunks) and (n in match.pairs or not line.is_in(match.hunks))
    ]
    above = [code for n, code in bounds.items() if n < stretch.news.start]
    return [*above, *inside, *[*bounds.values()][len(above) :]]
