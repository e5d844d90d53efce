"""The last check of a bump: apart from upstream's own changes, each segment must read as before."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from patchkit.core.carry.edits import SEEMS_MERGED
from patchkit.core.carry.hunk_subsets import Match
from patchkit.core.carry.merged_hunks import MergedHunks
from patchkit.core.carry.moves import left_behind
from patchkit.core.carry.partial_merges import partial_merges
from patchkit.core.carry.results import CarryOutcome, HunkResult
from patchkit.core.carry.segments import Segment, change_of
from patchkit.core.model import Patch
from patchkit.core.planning.view import FileOrigin, PlacedHunk, View
from patchkit.core.planning.weave import Key

_MAY_BE_MERGED = "upstream changed lines beside it, and may have this change already"
_OUT_OF_ORDER = "after the bump, the lines around this hunk would not be the same or in the same order"


def registry_doubts(
    taken: MergedHunks, results: Mapping[PlacedHunk, HunkResult], patches: Collection[Patch]
) -> dict[PlacedHunk, HunkResult]:
    """New results for the hunks that are in doubt only in the light of other hunks and patches."""
    carried = {item for item, it in results.items() if it.carried}
    untaken = {item.patch for item in carried - taken.doubtful}
    # Upstream does not take a patch's blank line and leave the rest.
    blanks = {item for item in carried & taken.doubtful if item.patch in untaken and _adds_only_blanks(item)}
    changed = {
        item: it.doubted(SEEMS_MERGED if it.outcome is CarryOutcome.MERGED else _MAY_BE_MERGED)
        for item, it in results.items()
        if item in taken.doubtful and item not in blanks
    }
    for doubts in (partial_merges, left_behind):
        for item, reason in doubts(results, patches):
            changed[item] = changed.get(item, results[item]).doubted(reason)
    return changed


def _adds_only_blanks(item: PlacedHunk) -> bool:
    return bool(item.inserted) and not b"".join(change_of(item).added_lines).strip()


def out_of_order(
    taken: MergedHunks, results: Mapping[PlacedHunk, HunkResult], tree: View
) -> dict[PlacedHunk, HunkResult]:
    """New results for the hunks of each segment that does not read as before."""
    changed: dict[PlacedHunk, HunkResult] = {}
    for segment, match in taken.matches.items():
        if all(it in results and _is_plain(taken, it, results[it]) for it in segment.items):
            changed |= _out_of_order(segment, match, results, tree)
    return changed


def _is_plain(taken: MergedHunks, item: PlacedHunk, result: HunkResult) -> bool:
    """Whether the segment's match explains the result, and the hunk is still in one piece."""
    is_doubtful = item in taken.doubtful or result.outcome is CarryOutcome.MERGED
    return item in taken.places or not (is_doubtful or len(result.carried) > 1)


def _out_of_order(
    segment: Segment, match: Match, results: Mapping[PlacedHunk, HunkResult], tree: View
) -> Iterator[tuple[PlacedHunk, HunkResult]]:
    outcomes = {it: results[it].outcome for it in segment.items}
    carried = [
        it for it, outcome in outcomes.items() if outcome not in (CarryOutcome.MERGED, CarryOutcome.CONFLICT)
    ]
    if not carried:
        return
    origins = {(it.patch, hunk): it for it in carried for hunk in results[it].carried}
    edits = (it for it in tree.edits(FileOrigin(segment.path)) if _is_within(it, segment))
    landed = {it: origins[it.patch, it.hunk] for it in edits if (it.patch, it.hunk) in origins}
    if match.distance:  # upstream may have moved a hunk's lines away
        carried = [it for it in carried if it in landed.values() or not results[it].carried]
    if _actual_lines(segment, match, landed) != _expected_lines(segment, match, carried):
        is_certain = not match.distance and CarryOutcome.CONFLICT not in outcomes.values()
        for item in carried:
            refused = replace(results[item], outcome=CarryOutcome.CONFLICT, carried=(), note=_OUT_OF_ORDER)
            yield item, refused if is_certain else results[item].doubted(_OUT_OF_ORDER)


def _is_within(item: PlacedHunk, segment: Segment) -> bool:
    keys = (*change_of(item).removed, *change_of(item).added)
    return bool(keys) and (segment.news.start - 1,) <= keys[0] < (segment.news.stop + 1,)


def _actual_lines(segment: Segment, match: Match, landed: Iterable[PlacedHunk]) -> list[bytes]:
    """The segment and its bounds with the carried hunks, less the lines that upstream added."""
    kept = segment.bounds | {segment.news[j]: segment.new_lines[j] for j in match.pairs.values()}
    lines: dict[Key, bytes] = {(n,): line for n, line in kept.items()}
    for change in map(change_of, landed):
        for key in change.removed:
            lines.pop(key, None)
        lines.update(zip(change.added, change.added_lines, strict=True))
    return [segment.code(lines[key]) for key in sorted(lines)]


def _expected_lines(segment: Segment, match: Match, carried: list[PlacedHunk]) -> list[bytes]:
    """The same as it was before the bump, less the lines that upstream removed."""
    hunks = match.hunks | sum(1 << n for n, it in enumerate(segment.items) if it in carried)
    bounds = {n: segment.code(line) for n, line in segment.bounds.items()}
    inside = [
        segment.old_code[n]
        for n, line in enumerate(segment.lines)
        if line.is_in(hunks) and (n in match.pairs or not line.is_in(match.hunks))
    ]
    above = [code for n, code in bounds.items() if n < segment.news.start]
    return [*above, *inside, *[*bounds.values()][len(above) :]]
