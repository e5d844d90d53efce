"""Carrying all patches of a registry, each on top of the carried patches that it requires."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import cast

from patchkit.core import graph
from patchkit.core.carry.audit import out_of_order, registry_doubts
from patchkit.core.carry.conflict_regions import region_at
from patchkit.core.carry.edits import FileCarrier
from patchkit.core.carry.merged_hunks import MergedHunks, find_merged_hunks
from patchkit.core.carry.order import keep_order, with_order_stated
from patchkit.core.carry.results import CarryOutcome, HunkResult, PatchResult
from patchkit.core.carry.segments import change_of
from patchkit.core.carry.source_text import SourceText, keys_of
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.carry.whole_file import WholeFileCarrier
from patchkit.core.editing.anchoring import Window, anchor_lines
from patchkit.core.files import Snapshot
from patchkit.core.linediff import Splice
from patchkit.core.model import UNASSIGNED, Chmod, Content, Delete, Edit, Hunk, Patch, Rename, Status
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import PlacedHunk, View, splices_in_order

_STACKS_TRIED = 8
_UNLIKE = "upstream has a file of the new name, but it is not like the old one"
_ONLY_ANCHOR = "only its anchor places it, since the old upstream is not there to compare"
_OVERLAPS = "on the new upstream, this hunk overlaps another hunk of the same patch"


def carry(
    plan: Plan,
    upstream: Snapshot,
    marker: bytes = b"",
    accept: Container[str] = (),
    others: Iterable[Patch] = (),
    is_old_lost: bool = False,
) -> dict[str, PatchResult]:
    """What becomes of each applied patch of a sound plan on another upstream, in the plan's order.

    What is not proved gets the outcome `review`, except in the patches to `accept`. `others` are the
    registry's patches that the plan leaves out. With `is_old_lost`, the plan is already on `upstream`.
    """
    trees = TreePair(plan.upstream, upstream)
    lengths = graph.chain_lengths(plan.patches)
    new = Plan(upstream, [replace(patch, hunks=()) for patch in plan.patches.values()])
    taken = find_merged_hunks(plan, trees, marker)
    hunks: dict[PlacedHunk, HunkResult] = {}
    for _, level in groupby(plan.applied, key=lambda patch: lengths[patch.name]):
        carried = []
        for patch in sorted(level, key=partial(_files_by_size, plan)):  # so that few are analysed twice
            hunks |= carry_patch(plan, patch, trees, new.view(patch.requires), upstream, marker, taken)
            carried.append(_patch_result(plan, patch, hunks).carried)
            trees.forget_old_texts()
        new = new.with_patches(*carried)
    new = with_order_stated(new, hunks)
    origins = {(item.patch, hunk): item for item, it in hunks.items() for hunk in it.carried}
    for name, hunk, reason in _collisions(new):
        hunks[origins[name, hunk]] = _collided(hunks[origins[name, hunk]], reason)
    hunks |= out_of_order(taken, hunks, new.view())
    hunks |= registry_doubts(taken, hunks, [*plan.patches.values(), *others])
    if is_old_lost:
        hunks |= {item: it.doubted(_ONLY_ANCHOR) for item, it in hunks.items() if isinstance(item.hunk, Edit)}
    hunks |= {item: it.held_for_review() for item, it in hunks.items() if item.patch not in accept}
    results: dict[str, PatchResult] = {}
    for patch in plan.applied:
        result = _waiting(plan, patch, hunks, results)
        if (after := new.patches[patch.name].after) != patch.after:
            result = replace(result, carried=replace(result.carried, after=after))
        results[patch.name] = result
    return results


def _files_by_size(plan: Plan, patch: Patch) -> list[tuple[int, str]]:
    paths = {hunk.file for hunk in patch.hunks if hunk.file in plan.upstream}
    return sorted(((len(plan.base.file(path).data), path) for path in paths), reverse=True)


def carry_patch(
    plan: Plan,
    patch: Patch,
    trees: TreePair,
    onto: View,
    upstream: Snapshot,
    marker: bytes,
    taken: MergedHunks,
) -> dict[PlacedHunk, HunkResult]:
    """The patch starts from a tree with the `taken` hunks in it, so only upstream's own changes are left."""
    seen, written = plan.view(patch.requires), plan.placed([patch.name])
    origins = {item.origin for item in written if item.change}
    base = taken.view(plan, patch.requires, origins)
    views = trees.with_views(base, onto)
    renames = {it.hunk.file: it.hunk.to for it in written if isinstance(it.hunk, Rename)}
    done = {a: b for a, b in renames.items() if a not in views.new and b in views.new and b not in views.old}
    unlike = {a for a, b in done.items() if views.new_path_of(a) != b}
    views = views.with_files({}, {}, done)
    later = cache(partial(_later_versions, plan, patch.name, partial(taken.view, plan, origins=origins)))
    whole = WholeFileCarrier(views, upstream, marker, later)

    placed = {item: _in_view(item, base) for item in written if item not in taken.places}

    @cache
    def carrier(path: str) -> FileCarrier:
        own = [item for item in placed if item.hunk.file == path and item.splice]
        windows = {placed[item].splice: _window(item, seen, base) for item in own}
        changes = {it: windows[it] for it in splices_in_order(map(placed.__getitem__, own))}
        return FileCarrier(views, path, changes, marker, partial(later, renames.get(path, path)))

    results: dict[PlacedHunk, HunkResult] = {}

    def still_has(kind: type, path: str) -> bool:
        return any(isinstance(it, kind) and it.file == path for r in results.values() for it in r.carried)

    # A new file may need a path that a rename or a deletion frees, and a mode may be that of a new file.
    for item in sorted(written, key=lambda it: (isinstance(it.hunk, Chmod), isinstance(it.hunk, Content))):
        match hunk := item.hunk:
            case Edit() if item in taken.places:
                result = _merged(item, views, *taken.places[item])
            case Edit():
                result = carrier(hunk.file).carry_edit(hunk, cast(Splice, placed[item].splice))
            case Rename():
                result = whole.rename(hunk).doubted(_UNLIKE if hunk.file in unlike else "")
            case Delete():
                result = whole.delete(hunk)
            case Content() if item.creates:
                result = whole.create(hunk, still_has(Rename, hunk.file) or still_has(Delete, hunk.file))
            case Content():
                result = whole.overwrite(hunk)
            case Chmod():
                result = whole.chmod(hunk, hunk.file not in views.old and still_has(Content, hunk.file))
        results[item] = result
    for item in _overlapping(views.new, results):
        splice = placed[item].splice
        regions = carrier(item.hunk.file).regions(splice, is_conflict=True) if splice else ()
        results[item] = replace(_collided(results[item], _OVERLAPS), regions=regions)
    results |= keep_order(views, results)
    return {it: replace(results[it], old_line=it.splice.start + 1 if it.splice else 0) for it in written}


def _merged(item: PlacedHunk, views: TreePair, path: str, line: int) -> HunkResult:
    """`line` is in upstream alone, and patches below this one may have moved it."""
    change, text = change_of(item), views.new_text(path)
    ours = keys_of(b"".join(change.added_lines))
    found = text.find(ours) if ours else []
    start = min(found, key=lambda it: abs(it - line), default=min(line, len(text.lines)))
    old = LineRange(path, SourceText(b"".join(change.removed_lines)), 0, len(change.removed_lines))
    region = region_at(old, LineRange(path, text, start, len(ours) if found else 0), change.added_lines)
    region = replace(region, old_start=cast(Splice, item.splice).start)
    return HunkResult(item.hunk, CarryOutcome.MERGED, new_path=path, new_line=line + 1, regions=(region,))


def _in_view(item: PlacedHunk, view: View) -> PlacedHunk:
    """The hunk by its line numbers in a view that has more than its patch sees."""
    if not (item.splice and item.change and (keys := item.change.removed or item.change.added)):
        return item
    if item.origin not in view.history:  # keys would split the file, which the plan then keeps
        return item
    start = bisect_left(view.woven(item.origin).keys, keys[0])
    return replace(item, splice=item.splice.moved(start - item.splice.start))


def _window(item: PlacedHunk, seen: View, view: View) -> Window:
    """The lines that the anchor quotes in the view that its patch sees, as they stand in a larger one."""
    moved = _in_view(item, view).splice
    assert isinstance(item.hunk, Edit) and item.splice and moved
    woven = seen.woven(item.origin)
    first, last = anchor_lines(item.hunk, woven.text)
    if item.origin not in view.history:
        return first, last
    keys = view.woven(item.origin).keys
    return (
        bisect_left(keys, woven.key(first)) if first < item.splice.start else moved.start,
        max(bisect_right(keys, woven.key(last - 1)), moved.end) if last > item.splice.end else moved.end,
    )


def _later_versions(plan: Plan, name: str, view_of: Callable[[list[str]], View], path: str) -> list[bytes]:
    """The file as each patch that builds on this one leaves it, and as they all do."""
    above = graph.dependents(plan.patches, [name]) - {name}
    touching = [it.patch for it in plan.placed(above) if it.hunk.file == path]
    stacks = [[other] for other in dict.fromkeys(touching)][:_STACKS_TRIED]
    if touching:
        stacks.append(touching)
    return [view[path].data for view in map(view_of, stacks) if path in view]


def _overlapping(tree: Snapshot, results: dict[PlacedHunk, HunkResult]) -> list[PlacedHunk]:
    """Hunks of one patch that now overlap, or that start at one line and could come out in either order."""
    carried = tuple(hunk for result in results.values() for hunk in result.carried)
    conflicts = Plan(tree, [Patch("", hunks=carried)]).conflicts() if len(carried) > 1 else []
    overlapping = {item.hunk for conflict in conflicts for item in (conflict.first, conflict.second)}
    origins = defaultdict(set)
    for result in (it for it in results.values() if it.new_line and it.carried):
        origins[result.new_path, result.new_line].add(result.old_line)
    return [
        item
        for item, it in results.items()
        if overlapping.intersection(it.carried) or (it.carried and len(origins[it.new_path, it.new_line]) > 1)
    ]


def _patch_result(plan: Plan, patch: Patch, found: dict[PlacedHunk, HunkResult]) -> PatchResult:
    by_hunk = {item.hunk: found[item] for item in plan.placed([patch.name])}
    results = tuple(by_hunk[hunk] for hunk in patch.hunks if hunk in by_hunk)
    hunks = tuple(hunk for result in results for hunk in result.carried)
    if results and all(result.outcome is CarryOutcome.MERGED for result in results):
        return PatchResult(patch, results, as_merged(patch))
    return PatchResult(patch, results, patch if hunks == patch.hunks else replace(patch, hunks=hunks))


def as_merged(patch: Patch) -> Patch:
    status = Status.PENDING if patch.name == UNASSIGNED else Status.MERGED  # so that its empty file goes
    return replace(patch, hunks=(), status=status, parked=None, is_merged_by_hand=False)


def _collisions(plan: Plan) -> Iterator[tuple[str, Hunk, str]]:
    """Hunks that each found a place but cannot have it, with their patch and the reason."""
    for first, second, cause in plan.conflicts():
        who = f"{first.patch} and {second.patch}"
        yield from ((it.patch, it.hunk, f"on the new upstream, {who} {cause}") for it in (first, second))
    for patch in plan.applied:
        placed = [item.hunk for item in plan.placed([patch.name])]
        if len(placed) < len(patch.hunks):
            causes = "; ".join(it.message for it in plan.placement_errors() if patch.name in it.patches)
            reason = causes or "it needs a hunk that is in conflict"
            yield from ((patch.name, hunk, reason) for hunk in patch.hunks if hunk not in placed)


def _collided(result: HunkResult, reason: str) -> HunkResult:
    return replace(result, outcome=CarryOutcome.CONFLICT, carried=(), note=reason, regions=())


def _waiting(
    plan: Plan, patch: Patch, hunks: dict[PlacedHunk, HunkResult], results: dict[str, PatchResult]
) -> PatchResult:
    """The patch's result, in the light of the `results` of those that it requires."""
    below = [results[name] for name in sorted(plan.closure(patch.requires)) if name in results]
    if any(it.conflicts for it in below):
        view = plan.view(patch.requires)
        for item in plan.placed([patch.name]):
            hunks[item] = _explained(item, hunks, view)
    result = _patch_result(plan, patch, hunks)
    if result.carried.status is Status.MERGED:
        return result
    return replace(result, waits_for=tuple(it.patch.name for it in below if it.stuck_hunks))


def _explained(item: PlacedHunk, hunks: dict[PlacedHunk, HunkResult], view: View) -> HunkResult:
    """What a hunk in conflict would add is missing from the new view, as if upstream had removed it."""
    hunk = hunks[item]
    removes = isinstance(item.hunk, Delete) or bool(item.change and item.change.removed)
    if not hunk.is_stuck and not (removes and hunk.is_merged):
        return hunk
    cause = next((it for it in built_on(view, item) if hunks[it].outcome is CarryOutcome.CONFLICT), None)
    if cause is None:
        return replace(hunk, is_follow_on=hunk.outcome is CarryOutcome.REVIEW)
    note = f"it builds on a hunk of {cause.patch} that is in conflict"
    return replace(hunk, outcome=CarryOutcome.CONFLICT, note=note, is_follow_on=True)


def built_on(view: View, item: PlacedHunk) -> Iterator[PlacedHunk]:
    """The hunks that made this one's file, or wrote the lines at or beside its change."""
    yield from (other for other in view.history.get(item.origin, ()) if other.change is None)
    if item.splice:
        woven, writers = view.woven(item.origin), view.writers(item.origin)
        reach = 0 if item.splice.end > item.splice.start else 1
        keys = map(woven.key, range(item.splice.start - reach, item.splice.end + reach))
        yield from (writers[key] for key in keys if key in writers)
