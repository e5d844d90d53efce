"""Resolving a parked patch: carrying it into the tree, and reading it back."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

from patchkit.core.carry.audit import out_of_order, registry_doubts
from patchkit.core.carry.conflict_regions import region_at, region_by_similarity
from patchkit.core.carry.markers import with_markers
from patchkit.core.carry.merged_hunks import find_merged_hunks
from patchkit.core.carry.merged_lines import merged_lines
from patchkit.core.carry.patches import as_merged, carry, carry_patch
from patchkit.core.carry.results import CarryOutcome, HunkResult
from patchkit.core.carry.source_text import SourceText
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.files import File, Snapshot
from patchkit.core.model import Content, Edit, Hunk, Patch
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.repeats import added_by_both
from patchkit.core.planning.view import PlacedHunk, View

ANOTHER_PATCH = "another patch makes this change, and upstream does not"


class Resolved(NamedTuple):
    hunks: list[HunkResult]
    changes: dict[str, File | None]  # to the tree with all of the plan's patches


def carry_parked(
    plan: Plan, patch: Patch, base: Snapshot | None, marker: bytes, accept: bool = False
) -> Resolved:
    """A parked patch, carried from `base` into the plan's tree, with markers around what is not proved."""
    patch = replace(patch, parked=None)
    carrier = None if base is None else _ParkedCarrier(plan, patch, base, marker)
    first = carrier.as_in_a_bump() if carrier else {}
    done: dict[Hunk, HunkResult] = {
        hunk: it
        for hunk, it in first.items()
        if isinstance(hunk, Edit) and not it.is_stuck and (accept or not it.note)
    }
    placed = _with_carried(plan, patch, done.values())
    others = (it for it in placed.placed() if it.patch not in placed.closure([patch.name]))
    if placed.problems or any(added_by_both(placed.placed([patch.name]), others)):  # another is in the way
        done, placed = {hunk: it for hunk, it in done.items() if not it.carried}, plan
    # Markers go into the tree, so the rest is carried again, onto the lines of all patches.
    tree, rest = placed.view(), {}
    again = carrier.onto(tree) if carrier and len(done) < len(patch.hunks) else {}
    for hunk in (it for it in patch.hunks if it not in done):
        result = again.get(hunk) or _by_anchor_alone(hunk, tree)
        if hunk in first:
            is_unmerged = result.is_merged and not first[hunk].is_merged
            result = replace(result, note=ANOTHER_PATCH) if is_unmerged else result.doubted(first[hunk].note)
        rest[hunk] = result if accept else result.held_for_review()
    changes = tree.since(plan.view())[0] | with_markers(tree, patch.name, [*rest.values()])
    return Resolved([done.get(hunk) or rest[hunk] for hunk in patch.hunks], changes)


def as_retired(plan: Plan, patch: Patch, base: Snapshot | None, marker: bytes) -> tuple[Patch, bool]:
    """A parked patch that the plan's upstream has made needless, and whether that shows its own changes."""
    if base is None:
        return as_merged(patch), False
    old = _ParkedCarrier(plan, replace(patch, parked=None), base, marker).old
    lines, is_shown = merged_lines(old, patch.name, patch.hunks, plan.upstream)
    return replace(as_merged(patch), merged_lines=(*dict.fromkeys([*patch.merged_lines, *lines]),)), is_shown


class _ParkedCarrier:
    """It carries the hunks that fit the old upstream."""

    def __init__(self, plan: Plan, patch: Patch, base: Snapshot, marker: bytes) -> None:
        self.plan, self.patch, self.marker = plan, patch, marker
        # What the patch requires has moved on since, so it is carried back to make the old view.
        below = plan.part(patch.requires)
        back = (it.carried for it in carry(below, base, marker).values())
        self.old = Plan(base, [*below.patches.values(), *back, patch])
        self.trees = TreePair(base, plan.upstream)
        self.taken = find_merged_hunks(self.old, self.trees, marker)

    def as_in_a_bump(self) -> dict[Hunk, HunkResult]:
        """Onto upstream and what the patch requires, so that no other patch passes for upstream's change."""
        results = self._carry(self.plan.view(self.patch.requires))
        tree = _with_carried(self.plan, self.patch, results.values()).view([self.patch.name])
        results |= out_of_order(self.taken, results, tree)
        results |= registry_doubts(self.taken, results, self.plan.patches.values())
        return {item.hunk: it for item, it in results.items()}

    def onto(self, view: View) -> dict[Hunk, HunkResult]:
        return {item.hunk: it for item, it in self._carry(view).items()}

    def _carry(self, view: View) -> dict[PlacedHunk, HunkResult]:
        return carry_patch(self.old, self.patch, self.trees, view, view, self.marker, self.taken)


def _with_carried(plan: Plan, patch: Patch, results: Iterable[HunkResult]) -> Plan:
    return plan.with_patches(replace(patch, hunks=tuple(hunk for it in results for hunk in it.carried)))


def _by_anchor_alone(hunk: Hunk, tree: Snapshot) -> HunkResult:
    """The text that the hunk was written for is unavailable, so only its anchor can place it."""
    alone = Plan(tree, [Patch("hunk", hunks=(hunk,))])
    if not alone.problems:
        result = HunkResult(hunk, CarryOutcome.KEPT, (hunk,), new_path=hunk.file)
        if (splice := alone.placed()[0].splice) is None:
            return result
        run = LineRange(hunk.file, SourceText(tree[hunk.file].data), splice.start, splice.end - splice.start)
        result = replace(result, new_line=splice.start + 1, regions=(region_at(run, run, splice.lines),))
        return result.doubted("only its anchor places it")
    result = HunkResult(hunk, CarryOutcome.CONFLICT, note=alone.problems[0].message, new_path=hunk.file)
    if not isinstance(hunk, Edit):
        return result
    region = region_by_similarity(hunk, tree[hunk.file].data if hunk.file in tree else b"")
    return replace(result, new_line=region.new_start + 1, regions=(region,))


def with_old_places(patch: Patch, parked: Patch) -> Patch:
    """Each hunk takes the place, and so the comments, of the parked hunk that it is most like."""

    def likeness(pair: tuple[int, Hunk]) -> float:
        new, old = patch.hunks[pair[0]], pair[1]
        if isinstance(new, Edit) and isinstance(old, Edit):
            return SequenceMatcher(None, new.replace.split(), old.replace.split()).ratio() + (
                new.file == old.file
            )
        return 2.0 if new.file == old.file else 0.0

    hunks, used = list(patch.hunks), set()
    pairs = [(n, old) for n, new in enumerate(hunks) for old in parked.hunks if type(new) is type(old)]
    for number, old in sorted(filter(likeness, pairs), key=likeness, reverse=True):
        if hunks[number].place is None and old.place not in used:
            hunks[number] = new = replace(hunks[number], place=old.place)
            if isinstance(new, Content) and isinstance(old, Content):
                hunks[number] = replace(new, stored_at=old.stored_at)
            used.add(old.place)
    return replace(patch, hunks=tuple(hunks))
