"""Keeping insertions at one point in their order, where new anchors or a new place could swap them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations

from patchkit.core.carry.results import HunkResult
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.editing.anchoring import edits_for
from patchkit.core.editing.insertion_order import neighbours, put_after
from patchkit.core.linediff import Splice, apply_splices, equivalent_splices
from patchkit.core.model import Hunk, Patch
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import PlacedHunk, splices_in_order
from patchkit.core.planning.weave import Key, is_ordered_by_name


def with_order_stated(new: Plan, results: Mapping[PlacedHunk, HunkResult]) -> Plan:
    """The plan with `after` where the insertions of two patches have met, and would go by name or swap."""
    was = {(item.patch, hunk): item for item, it in results.items() for hunk in it.carried}
    tried: set[tuple[str, str]] = set()
    while pair := next((it for it in _unordered(new, was) if it not in tried), None):
        tried.add(pair)
        if not new.is_after(*pair[::-1]) and (patch := put_after(new.patches, *pair)):
            new = new.with_patches(patch)
    return new


def with_parked_in_order(old: Plan, patches: Mapping[str, Patch]) -> dict[str, Patch]:
    """With `after` wherever a parked patch met another, since nothing watches their order from now on."""
    patches = dict(patches)
    for first, second in dict.fromkeys((a.patch, b.patch) for a, b in neighbours(old.placed())):
        is_stated = old.is_after(second, first) or old.requires(second, first)
        if is_stated or not (patches[first].parked or patches[second].parked):
            continue
        if patch := put_after(patches, first, second):
            stated = old.with_patches(replace(old.patches[second], after=patch.after))
            if not stated.problems and stated.changes() == old.changes():
                old, patches[second] = stated, patch
    return patches


def _unordered(new: Plan, was: Mapping[tuple[str, Hunk], PlacedHunk]) -> Iterator[tuple[str, str]]:
    """Two patches in the order that their lines had. Near pairs come first, as `after` is transitive."""
    points: dict[object, dict[Key, tuple[str, Key]]] = defaultdict(dict)
    for item in new.placed():
        if item.inserted and (old := was[item.patch, item.hunk]).change and old.change.added:
            point = points[item.origin, item.text_of, item.inserted[0], old.origin, old.text_of]
            point[old.change.added[0]] = item.patch, item.inserted
    for point in points.values():
        keys = sorted(point)
        for i, j in sorted(combinations(range(len(keys)), 2), key=lambda it: it[1] - it[0]):
            (first, a), (second, b) = point[keys[i]], point[keys[j]]
            have_met = keys[i][:-1] != keys[j][:-1] and a[:-1] == b[:-1]
            if not new.requires(second, first) and (a > b or (have_met and is_ordered_by_name(a, b))):
                yield first, second


def keep_order(trees: TreePair, results: Mapping[PlacedHunk, HunkResult]) -> dict[PlacedHunk, HunkResult]:
    """New results for one patch's insertions that would change places: the first takes in the others."""
    points: dict[object, list[PlacedHunk]] = defaultdict(list)
    for item in sorted((item for item in results if item.inserted), key=lambda it: it.inserted):
        if (it := results[item]).carried:
            points[item.origin, it.old_line, it.new_path, it.new_line].append(item)
    return {
        item: joined
        for items in points.values()
        if len(items) > 1
        for item, joined in zip(items, _joined_if_swapped(trees, [results[it] for it in items]), strict=False)
    }


def _joined_if_swapped(trees: TreePair, results: list[HunkResult]) -> Iterator[HunkResult]:
    first = results[0]
    path, at, text = first.new_path, first.new_line - 1, trees.new_text(first.new_path)
    placed = Plan(trees.new, [Patch("", hunks=tuple(hunk for it in results for hunk in it.carried))]).placed()
    splices = [next(equivalent_splices(text.lines, it.splice, at, at)) for it in placed if it.splice]
    if any(it.end > it.start for it in splices):
        return  # they take in a byte order mark or a line with no ending, and so have no order
    both = Splice(at, at, tuple(line for it in splices for line in it.lines))
    if apply_splices(text.lines, splices_in_order(placed)) == apply_splices(text.lines, [both]):
        return
    [edit] = edits_for(path, text, [both])
    for it in results:
        yield it.carried_as(replace(edit, place=it.hunk.place)) if it is first else it.carried_as()
