"""Taking the edits of the tree into a patch, for `capture` and `resolve --continue`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from patchkit.core.carry.markers import answered_notes
from patchkit.core.carry.parked import carry_parked
from patchkit.core.editing.amend import amend
from patchkit.core.errors import BadInput, Finding, Place, Problem
from patchkit.core.files import Changes, File, Overlay, Snapshot
from patchkit.core.layout.laid_out import LaidOut, lay_out
from patchkit.core.layout.rules import Layout
from patchkit.core.layout.way_back import WayBack
from patchkit.core.messages import count
from patchkit.core.model import UNASSIGNED, Content, Edit, Patch
from patchkit.core.planning.anchors import CRLF, LF
from patchkit.core.planning.options import needed_by, with_options
from patchkit.core.planning.plan import Plan
from patchkit.ops.common import resolution
from patchkit.ops.common.capture_choice import edited_paths, script_changes
from patchkit.ops.common.context import Context
from patchkit.ops.common.editing import (
    EditResult,
    first_few,
    patch_changes,
    receiving_patch,
    refuse_new_need_of_option,
)
from patchkit.ops.common.parked_base import parked_base
from patchkit.ops.common.sync import fingerprints
from patchkit.registry.load import CONFIG
from patchkit.registry.save import save
from patchkit.tree.disk import cache_path, short_hash, write_file
from patchkit.tree.edits import hand_edits
from patchkit.tree.sync import SyncPlan


def capture_into(
    context: Context,
    name: str,
    chosen: Sequence[Path] = (),
    *,
    message: str | None = None,
    when: str | None = None,
    run: str | None = None,
    ignored: bool = False,
    cases: Sequence[str] = (),
    dry_run: bool = False,
) -> EditResult:
    with context.writing(context.tree):
        plan = context.plan.check()
        held = context.in_tree(plan)
        sync_plan = context.sync_plan(held).check()
        # The tree keeps the edits, so it gains the options of the patch that takes them.
        options = context.options | (needed_by(plan, name) if name in plan.patches else set())
        options |= {when} if when else set()
        visible = with_options(plan, options)
        unfinished = _Unfinished(context.tree, name, run)
        begun = resolution.to_finish(sync_plan, plan, name, is_script=bool(run))
        by_hand = {*sync_plan.changed_by_hand, *(begun.paths if begun else ())}
        if by_hand:
            _require_same_rewrites(context, sync_plan)
        layout = sync_plan.layout
        if begun:
            layout = begun.layout(layout, plan.patches[name]).bound(visible.view())
        before = lay_out(layout, visible.view())
        edits: Changes = {}
        seen = None
        if unfinished.was_saved_as(plan):
            context.reporter.note("finishing a capture that was cut short")
            captured = plan
        else:
            target = plan.patches[name] if begun else receiving_patch(plan, name, message)
            if when and when != target.when:
                if name in plan.patches or name == UNASSIGNED:
                    raise BadInput(
                        "--when is for a new patch", target.place, "set `when` in the patch's file"
                    )
                target = replace(target, when=when)
            if new_cases := [case for case in dict.fromkeys(cases) if case not in target.cases]:
                target = replace(target, cases=(*target.cases, *new_cases))
            if run:
                edits, seen = (
                    script_changes(context, before, run, chosen, ignored),
                    frozenset(visible.patches),
                )
                # The script, or a person while it ran, may have edited the tree itself.
                context = context.with_upstream(None)
                by_hand = {*context.sync_plan(held).changed_by_hand}
            elif by_hand or chosen or ignored or not (new_cases and target.hunks):  # a case may come alone
                edited = edited_paths(context, sync_plan, chosen, ignored, begun)
                edits, seen = hand_edits(sync_plan, visible, edited, name, layout)
            notes = answered_notes(Overlay(before, edits), begun.paths if begun else ())
            edits, by_hand = {path: it for path, it in edits.items() if path not in notes}, by_hand - notes
            resolution.refuse_markers(context.tree, before, edits, is_resolving=bool(begun))
            context.reporter.warn(_changed_endings(context.tree, before, edits))
            start = _as_resolved(context, visible, seen, target, layout, edits) if begun else {}
            view = Overlay(visible.view(seen), start)
            changes = {**start, **_in_upstreams_terms(context.tree, layout, view, edits, target)}
            captured = (resolution.finish if begun else amend)(plan, target, changes, seen).check()
            LaidOut(layout.bound(captured.view()), captured.view()).check()
            refuse_new_need_of_option(plan, captured, "capture into that patch, or a new one with --when")
            context.reporter.warn(context.layout_problems(captured))
            if not run:
                context.reporter.warn(_never_there(sync_plan))
        if not dry_run:
            unfinished.begin(captured)
            save(context.registry, captured.patches.values())
            if context.has_tree:
                # The edits are patchkit's own from here on, so they no longer stop an `apply`.
                _update_tree(
                    context, visible, captured, options, leave=by_hand if run else by_hand - edits.keys()
                )
            unfinished.end()
    return EditResult(patches=patch_changes(context, plan, captured), dry_run=dry_run)


class _Unfinished:
    """A note of what a capture is about to save. A script that ran twice could make its change twice."""

    def __init__(self, tree: Path, name: str, run: str | None) -> None:
        self._path = cache_path("captures", short_hash(str(tree), name, run or ""))

    def begin(self, captured: Plan) -> None:
        write_file(self._path, File(self._mark(captured)))

    def was_saved_as(self, plan: Plan) -> bool:
        return self._path.exists() and self._path.read_bytes() == self._mark(plan)

    def end(self) -> None:
        self._path.unlink()

    @staticmethod
    def _mark(plan: Plan) -> bytes:
        marks = fingerprints(plan.applied).items()
        return repr(sorted((name, mark, plan.patches[name].cases) for name, mark in marks)).encode()


def _require_same_rewrites(context: Context, sync_plan: SyncPlan) -> None:
    """Read by other rewrites, an edit would bring the tree's old names into its patch."""
    if sync_plan.state.files and sync_plan.state.rewrites != sync_plan.layout.rewrites_fingerprint:
        raise Finding(
            "the tree was edited by hand, and [[rewrite]] has changed since the last `apply`",
            Place(str(context.registry.folder / CONFIG)),
            "put [[rewrite]] back as it was, capture the edits, and then change it",
        )


def _as_resolved(
    context: Context, plan: Plan, seen: frozenset[str] | None, parked: Patch, layout: Layout, edits: Changes
) -> Changes:
    """What `resolve` wrote, before the rewrites. The tree alone cannot say what the patch's lines were."""
    if not layout.rewrites:
        return {}
    plan = plan.part(seen or plan.patches)
    _, written = carry_parked(plan, parked, parked_base(context, parked), context.registry.marker.encode())
    return {path: file for path, file in written.items() if edits.keys() & layout.targets(path)}


def _in_upstreams_terms(tree: Path, layout: Layout, view: Snapshot, edits: Changes, patch: Patch) -> Changes:
    if layout.is_plain:
        return edits
    written = [it.replace for it in patch.hunks if isinstance(it, Edit)]  # a parked patch's are not in view
    written += [it.data for it in patch.hunks if isinstance(it, Content)]
    return WayBack(layout, view, lambda path, line: Place(str(tree / path), line), written).changes(edits)


def _changed_endings(tree: Path, before: Snapshot, edits: Changes) -> Iterator[Problem]:
    for path, new in edits.items():
        old = before.get(path)
        texts = [it.data for it in (old, new) if it and not it.is_binary and LF in it.data]
        if {CRLF in text for text in texts} == {True, False}:
            message = "its line endings were changed, and the patch takes that in"
            yield Problem(message, Place(str(tree / path)), "if an editor did it, undo it and capture again")


def _never_there(sync_plan: SyncPlan) -> Iterator[Problem]:
    """In a tree that patchkit did not write, a file that was deleted looks like one not yet written."""
    absent = [step.path for step in sync_plan.steps if not step.has and step.path in sync_plan.upstream]
    if absent and not (sync_plan.state.files or sync_plan.own):
        message = f"the tree lacks {count(len(absent), 'file')} of upstream, which `capture` puts back"
        hint = "to be without one, delete it and capture again, or leave it out with a [[layout]]"
        yield Problem(message, None, hint, "\n".join(first_few(absent)), "missing")


def _update_tree(context: Context, before: Plan, after: Plan, options: set[str], leave: set[str]) -> None:
    after = with_options(after, options)
    sync_plan = context.sync_plan(after)
    sync_plan.write(fingerprints(after.applied), leave, options=options)
    written = {step.path for step in sync_plan.steps} - leave
    missing = (patch.name for patch in before.applied if patch.name not in sync_plan.state.patches)
    if applied := [name for name in missing if written & sync_plan.placed.made_from(before.paths_of(name))]:
        context.reporter.note(
            f"note: also applied {count(len(applied), 'patch')} that the tree lacked: {', '.join(applied)}"
        )
    if leave:
        context.reporter.note(
            f"note: {count(len(leave), 'file')} edited by hand and not captured; see `patchkit status`"
        )
