"""Carrying all patches of a registry, each on top of the carried patches that it requires."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import groupby

from patchkit.core import graph
from patchkit.core.carry.audit import audit
from patchkit.core.carry.edits import FileCarrier
from patchkit.core.carry.merged_hunks import MergedHunks, find_merged_hunks
from patchkit.core.carry.order import keep_order, with_order_stated
from patchkit.core.carry.results import CarryOutcome, HunkResult, PatchResult
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.carry.whole_file import WholeFileCarrier
from patchkit.core.editing.anchoring import Window, anchor_lines
from patchkit.core.files import Snapshot
from patchkit.core.model import UNASSIGNED, Chmod, Content, Delete, Edit, Hunk, Patch, Rename, Status
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import PlacedHunk, View, splices_in_order

_STACKS_TRIED = 8
_OVERLAPS = "on the new upstream, this hunk overlaps another hunk of the same patch"


def carry(plan: Plan, upstream: Snapshot, marker: bytes = b"") -> dict[str, PatchResult]:
    """What becomes of each applied patch of a sound plan on another upstream, in the plan's order."""
    trees = TreePair(plan.upstream, upstream)
    lengths = graph.chain_lengths(plan.patches)
    new = Plan(upstream, [replace(patch, hunks=()) for patch in plan.patches.values()])
    taken = find_merged_hunks(plan, trees, marker)
    results: dict[str, PatchResult] = {}
    for _, level in groupby(plan.applied, key=lambda patch: lengths[patch.name]):
        names = []
        for patch in sorted(level, key=partial(_files_by_size, plan)):  # so that few are analysed twice
            view = new.view(patch.requires)
            results[patch.name] = carry_patch(plan, patch, trees, view, upstream, marker, taken)
            names.append(patch.name)
            trees.forget_old_texts()
        new = new.with_patches(*(results[name].carried for name in names))
    new = with_order_stated(new, _results_by_hunk(plan, results))
    for name, hunk, reason in _collisions(new):
        hunks = [_collided(it, reason) if hunk in it.carried else it for it in results[name].hunks]
        results[name] = _patch_result(results[name].patch, hunks)
    audited = audit(taken, _results_by_hunk(plan, results), new.view())
    for name in {item.patch for item in audited}:
        changed = {id(item.hunk): audited[item] for item in plan.placed([name]) if item in audited}
        hunks = [changed.get(id(it.hunk), it) for it in results[name].hunks]
        results[name] = _patch_result(results[name].patch, hunks)
    results = {patch.name: results[patch.name] for patch in plan.applied}
    for name, result in results.items():
        result = _waiting(plan, result, results)
        if (after := new.patches[name].after) != result.patch.after:
            result = replace(result, carried=replace(result.carried, after=after))
        results[name] = result
    return results


def _results_by_hunk(plan: Plan, results: dict[str, PatchResult]) -> dict[PlacedHunk, HunkResult]:
    by_hunk = {(name, id(it.hunk)): it for name, result in results.items() for it in result.hunks}
    return {item: by_hunk[item.patch, id(item.hunk)] for item in plan.placed()}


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
) -> PatchResult:
    """The patch starts from a tree with the `taken` hunks in it, so only upstream's own changes are left."""
    seen, written = plan.view(patch.requires), plan.placed([patch.name])
    origins = {item.origin for item in written if item.change}
    base = taken.view(plan, patch.requires, origins)
    views = trees.with_views(base, onto)
    placed = {id(item.hunk): item if item in taken.places else _in_view(item, base) for item in written}
    windows = {id(item.hunk): partial(_window, item, seen, base) for item in written}
    hunks = [hunk for hunk in patch.hunks if id(hunk) in placed]
    renames = {it.file: it.to for it in hunks if isinstance(it, Rename)}
    done = {a: b for a, b in renames.items() if a not in views.new and b in views.new and b not in views.old}
    views = views.with_files({}, {}, done)
    later = cache(partial(_later_versions, plan, patch.name, partial(taken.view, plan, origins=origins)))
    whole = WholeFileCarrier(views, upstream, marker, later)

    @cache
    def carrier(path: str) -> FileCarrier:
        own = (it for it in placed.values() if it.hunk.file == path and it not in taken.places)
        splices = splices_in_order(own)
        return FileCarrier(views, path, splices, marker, partial(later, renames.get(path, path)))

    results: dict[int, HunkResult] = {}

    def still_has(kind: type, path: str) -> bool:
        return any(isinstance(it, kind) and it.file == path for r in results.values() for it in r.carried)

    # A new file may need a path that a rename or a deletion frees, and a mode may be that of a new file.
    for hunk in sorted(hunks, key=lambda it: (isinstance(it, Chmod), isinstance(it, Content))):
        item = placed[id(hunk)]
        match hunk:
            case Edit() if item in taken.places:
                path, line = taken.places[item]
                result = HunkResult(hunk, CarryOutcome.MERGED, new_path=path, new_line=line + 1)
            case Edit():
                assert item.splice
                result = carrier(hunk.file).carry_edit(hunk, item.splice, windows[id(hunk)]())
            case Rename():
                result = whole.rename(hunk)
            case Delete():
                result = whole.delete(hunk)
            case Content() if item.creates:
                result = whole.create(hunk, still_has(Rename, hunk.file) or still_has(Delete, hunk.file))
            case Content():
                result = whole.overwrite(hunk)
            case Chmod():
                result = whole.chmod(hunk, hunk.file not in views.old and still_has(Content, hunk.file))
        results[id(hunk)] = result
    for met in _overlapping(views.new, [*results.values()]):
        splice = placed[id(met.hunk)].splice
        regions = (carrier(met.hunk.file).region(splice),) if splice else ()
        results[id(met.hunk)] = replace(_collided(met, _OVERLAPS), regions=regions)
    results |= {id(it.hunk): it for it in keep_order(views, ((placed[n], results[n]) for n in results))}
    results |= {
        id(it.hunk): replace(results[id(it.hunk)], old_line=it.splice.start + 1)
        for it in written
        if it.splice
    }
    return _patch_result(patch, (results[id(hunk)] for hunk in hunks))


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


def _overlapping(tree: Snapshot, results: list[HunkResult]) -> list[HunkResult]:
    """Hunks of one patch that now overlap, or that start at one line and could come out in either order."""
    carried = tuple(hunk for result in results for hunk in result.carried)
    conflicts = Plan(tree, [Patch("", hunks=carried)]).conflicts() if len(carried) > 1 else []
    overlapping = {id(item.hunk) for conflict in conflicts for item in (conflict.first, conflict.second)}
    origins = defaultdict(set)
    for result in (it for it in results if it.new_line and it.carried):
        origins[result.new_path, result.new_line].add(result.old_line)
    return [
        it
        for it in results
        if overlapping.intersection(map(id, it.carried))
        or (it.carried and len(origins[it.new_path, it.new_line]) > 1)
    ]


def _patch_result(patch: Patch, results: Iterable[HunkResult]) -> PatchResult:
    results = tuple(results)
    hunks = tuple(hunk for result in results for hunk in result.carried)
    if results and all(result.outcome is CarryOutcome.MERGED for result in results):
        return PatchResult(patch, results, as_merged(patch))
    return PatchResult(patch, results, patch if hunks == patch.hunks else replace(patch, hunks=hunks))


def as_merged(patch: Patch) -> Patch:
    status = Status.PENDING if patch.name == UNASSIGNED else Status.MERGED  # so that its empty file goes
    return replace(patch, hunks=(), status=status, parked=None)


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
    return replace(result, outcome=CarryOutcome.CONFLICT, carried=(), note=reason)


def _waiting(plan: Plan, result: PatchResult, results: dict[str, PatchResult]) -> PatchResult:
    if not result.patch.requires:
        return result
    below = [results[name] for name in sorted(plan.closure(result.patch.requires)) if name in results]
    stuck = {id(it.hunk) for other in below for it in other.hunks if it.outcome is CarryOutcome.CONFLICT}
    if not stuck:
        return result
    view = plan.view(result.patch.requires)
    placed = {id(item.hunk): item for item in plan.placed([result.patch.name])}

    def explained(hunk: HunkResult) -> HunkResult:
        item = placed[id(hunk.hunk)]
        # What a hunk in conflict would add is missing from the new view, as if upstream had removed it.
        removes = isinstance(item.hunk, Delete) or bool(item.change and item.change.removed)
        if hunk.outcome is not CarryOutcome.CONFLICT and not (
            removes and hunk.outcome is CarryOutcome.MERGED
        ):
            return hunk
        cause = next((it for it in _built_on(view, item) if id(it.hunk) in stuck), None)
        if cause is None:
            return hunk
        note = f"it builds on a hunk of {cause.patch} that is in conflict"
        return replace(hunk, outcome=CarryOutcome.CONFLICT, note=note, is_follow_on=True)

    result = _patch_result(result.patch, map(explained, result.hunks))
    if result.carried.status is Status.MERGED:
        return result
    return replace(result, waits_for=tuple(other.patch.name for other in below if other.conflicts))


def _built_on(view: View, item: PlacedHunk) -> Iterator[PlacedHunk]:
    """The hunks that made this one's file, or wrote the lines at or beside its change."""
    yield from (other for other in view.history.get(item.origin, ()) if other.change is None)
    if item.splice:
        woven, writers = view.woven(item.origin), view.writers(item.origin)
        reach = 0 if item.splice.end > item.splice.start else 1
        keys = map(woven.key, range(item.splice.start - reach, item.splice.end + reach))
        yield from (writers[key] for key in keys if key in writers)
