"""`patchkit resolve`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from patchkit.core import graph
from patchkit.core.carry.markers import NOTE_SUFFIX, conflict_note, leftover_marker
from patchkit.core.carry.parked import ANOTHER_PATCH, Resolved, as_retired, carry_parked
from patchkit.core.carry.results import CarryOutcome, HunkResult
from patchkit.core.errors import BadInput, Finding, Place, Problem
from patchkit.core.files import Changes, Overlay, Snapshot, parent_folders
from patchkit.core.layout.laid_out import LaidOut, lay_out, lay_out_changes
from patchkit.core.layout.rules import ASIDE, Layout
from patchkit.core.model import Patch
from patchkit.core.planning.options import needed_by, with_options
from patchkit.ops.common import resolution
from patchkit.ops.common.arguments import UsageError
from patchkit.ops.common.capturing import capture_into
from patchkit.ops.common.carrying import ONLY_WAITS, hunk_json, stuck_problem
from patchkit.ops.common.context import Context
from patchkit.ops.common.parked_base import is_unmoved, parked_base
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.common.result import Result
from patchkit.ops.common.sync import fingerprints
from patchkit.registry.save import save
from patchkit.tree.sync import SyncPlan

_ON_YOUR_WORD = (
    "note: upstream is not known to have the lines of {}, so it is dropped on your word; "
    "later bumps check only what upstream did to the same functions"
)


@dataclass(frozen=True, kw_only=True)
class ResolveResult(Result):
    patch: str | None  # None once `--continue` has finished every one
    merged: bool = False  # upstream has all of it, so nothing went into the tree
    hunks: Sequence[HunkResult] = ()
    markers: Sequence[Place] = ()  # the first conflict marker in each file
    finished: Sequence[Patch] = ()  # by `--continue`
    dry_run: bool = False

    def _json(self) -> dict[str, Any]:
        return {
            "dry_run": self.dry_run,
            "patch": self.patch,
            "merged": self.merged,
            "markers": [from_cwd(str(place)) for place in self.markers],
            "hunks": [hunk_json(self.patch or "", hunk) for hunk in self.hunks],
            "finished": [{"name": it.name, "merged": not it.hunks} for it in self.finished],
        }


def resolve(
    context: Context,
    patch: str | None = None,
    *,
    continue_: bool = False,
    merged: bool = False,
    accept: bool = False,
    force: bool = False,
    dry_run: bool = False,
) -> ResolveResult:
    """Write a parked patch into the tree, with markers around its conflicts and proposals.

    With `continue_`, finish the one in the tree and those that only waited, and write the next.
    """
    if continue_:
        if patch is not None or merged or accept or force or dry_run:
            raise UsageError("--continue goes without PATCH, --merged, --accept, --force and --dry-run.")
        return _continue(context)
    if patch is None:
        raise UsageError("Give a PATCH, or --continue.")
    return _open(context, _parked_patch(context, patch, merged), merged, accept, force, dry_run)


def _continue(context: Context) -> ResolveResult:
    """Each step is saved before the next, so a run that stops loses nothing."""
    finished: list[Patch] = []
    edited = _edited_patch(context)
    try:
        while name := edited or _next_parked(context.registry.patches):
            opened = None if edited else _open(context.afresh(), context.registry.patches[name])
            if opened and (stuck := [it for it in opened.hunks if it.is_stuck]):
                hint = f"edit it, or drop the patch with `patchkit resolve {name} --merged --force`"
                return replace(
                    opened, finished=finished, problems=[stuck_problem(name, it, hint) for it in stuck]
                )
            if not (opened and opened.merged):
                capture_into(context.afresh(), name)
            context, edited = context.afresh(), None
            finished.append(context.registry.patches[name])
    except Finding as finding:
        return ResolveResult(patch=None, finished=finished, problems=finding.problems)
    return ResolveResult(patch=None, finished=finished)


def _edited_patch(context: Context) -> str | None:
    """The patch that is being resolved in the tree. No other file may have been edited."""
    sync_plan = context.sync_plan(context.in_tree(context.plan.check()))
    if not (begun := resolution.under_way(sync_plan)) or begun.name not in context.parked:
        return None
    own = sync_plan.layout.all_targets(context.registry.patches[begun.name].paths).union(begun.paths)
    if others := sorted({*sync_plan.changed_by_hand} - own):
        message = f"edited by hand, and no file of {begun.name}"
        hint = f"undo the edit, or take it into the patch with `patchkit capture {begun.name}`"
        raise Finding(
            Problem(message, Place(str(context.tree / it)), hint, kind="hand-edit") for it in others
        )
    return begun.name


def _next_parked(patches: Mapping[str, Patch]) -> str | None:
    """One that waits for no other. Those that only waited go first, as they seldom need an edit."""
    parked = {name: it.parked for name, it in patches.items() if it.parked}
    ready = (name for name in parked if graph.closure(patches, patches[name].requires).isdisjoint(parked))
    return min(ready, key=lambda name: parked[name].reason != ONLY_WAITS, default=None)


def _open(
    context: Context,
    parked: Patch,
    merged: bool = False,
    accept: bool = False,
    force: bool = False,
    dry_run: bool = False,
) -> ResolveResult:
    patch = parked.name
    with context.writing(context.tree):
        base = parked_base(context, parked, is_needed=not merged)
        if base is not None and context.is_in_place and not (force or merged):
            _require_moved(context, base, parked)
        options = context.options | (set() if merged else needed_by(context.plan, patch))
        plan = with_options(context.plan.check(), options)
        sync_plan = context.sync_plan(plan).check()
        resolution.require_clean(sync_plan, force)
        marker = context.registry.marker.encode()
        results, written = Resolved([], {}) if merged else carry_parked(plan, parked, base, marker, accept)
        if all(it.is_merged for it in results) and any(it.note == ANOTHER_PATCH for it in results):
            hint = f"delete its file, or keep its cases with `patchkit resolve {patch} --merged`"
            raise Finding(f"nothing is left of {patch}: {ANOTHER_PATCH}", hint=hint)
        if all(result.outcome is CarryOutcome.MERGED for result in results):
            retired, is_shown = as_retired(plan, parked, base, marker)
            if merged and not is_shown:
                context.reporter.note(_ON_YOUR_WORD.format(patch))
            if not dry_run:
                save(context.registry, [retired])
                if context.has_tree:
                    sync_plan.write(fingerprints(plan.applied), options=options)
            return ResolveResult(patch=patch, merged=True, dry_run=dry_run)
        before, changes = _laid_out(sync_plan.layout, plan.view(), written)
        notes = _notes(patch, results, sync_plan.layout.naming(written), Overlay(before, changes))
        _require_room(sync_plan, changes := {**changes, **notes})
        if not dry_run:
            sync_plan.write(fingerprints(plan.applied), options=options)
            resolution.begin(sync_plan, parked, before, changes)
    for path in (path for path in changes if path.startswith(ASIDE)):
        source, there = path.removeprefix(ASIDE), from_cwd(context.tree / path)
        context.reporter.note(f"note: the tree has no place for {source}, so it is at {there}")
    lines = {path: leftover_marker(before.get(path), file, False) for path, file in changes.items()}
    markers = [Place(str(context.tree / path), line) for path, line in lines.items() if line]
    return ResolveResult(patch=patch, merged=False, hunks=results, markers=markers, dry_run=dry_run)


def _laid_out(layout: Layout, view: Snapshot, changes: Changes) -> tuple[Snapshot, Changes]:
    """Every file must reach the tree, since `capture` makes the patch anew from what is there."""
    layout = layout.naming(changes).bound(view)  # or a header's markers would also be where it is inlined
    LaidOut(layout, Overlay(view, changes)).check()
    return lay_out(layout, view), lay_out_changes(layout, view, changes)


def _notes(name: str, results: Sequence[HunkResult], layout: Layout, tree: Snapshot) -> Changes:
    return {
        path + NOTE_SUFFIX: conflict_note(name, it.note, tree.get(path))
        for it in results
        if it.is_stuck and not it.regions
        for path in layout.naming([it.new_path]).targets(it.new_path)
    }


def _parked_patch(context: Context, name: str, merged: bool) -> Patch:
    patch = context.registry.patch(name)
    name = patch.name
    if not patch.parked:
        hint = "only `patchkit bump --park` parks a patch, and this registry has no parked one"
        if context.parked:
            hint = f"the parked patches are: {', '.join(context.parked)}"
        raise BadInput(f"{name} is not parked", patch.place, hint)
    below = context.plan.closure(patch.requires)
    first = next((it for it in context.plan.patches if it in below and it in context.parked), None)
    if first and not merged:
        hint = f"run `patchkit resolve {first}` first"
        raise Finding(f"{name} requires {first}, which is parked", patch.place_of("requires"), hint)
    return patch


def _require_moved(context: Context, base: Snapshot, patch: Patch) -> None:
    """On the old upstream the patch would fit, and come back with its conflicts unseen."""
    if is_unmoved(context, base, patch):
        message = f"the tree still holds the upstream that {patch.name} was parked on"
        hint = "move the tree to the new upstream first; --force brings the patch back on this one"
        raise Finding(message, patch.place_of("parked"), hint)


def _require_room(sync_plan: SyncPlan, changes: Changes) -> None:
    made = {place for path, file in changes.items() if file for place in (path, *parent_folders(path))}
    if in_the_way := [it for it in sync_plan.unknown if it in made or changes.keys() & parent_folders(it)]:
        hint = "move it aside, and resolve again"
        raise Finding(
            Problem(
                "added by hand, and in the way", Place(str(sync_plan.root / path)), hint, kind="hand-edit"
            )
            for path in in_the_way
        )
