"""What passes from `resolve` to the `capture` that finishes it.

It is recorded in the tree's state, until the next command that writes the tree.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from patchkit.core.carry.markers import leftover_marker
from patchkit.core.carry.parked import with_old_places
from patchkit.core.editing.amend import amend
from patchkit.core.errors import Finding, Place, Problem
from patchkit.core.files import STATE_FOLDER, Changes, File, Snapshot
from patchkit.core.layout.rules import ASIDE, Layout
from patchkit.core.model import Patch, fingerprint
from patchkit.core.planning.plan import Plan
from patchkit.tree.disk import remove_file, require_no_link_above, write_file
from patchkit.tree.originals import keep_originals
from patchkit.tree.state import State, digest, read_state, state_file
from patchkit.tree.sync import KEEP_IT, SyncPlan


class Resolution(NamedTuple):
    name: str
    paths: list[str]  # what `resolve` wrote, which counts as edited even where git ignores it

    def layout(self, layout: Layout, parked: Patch) -> Layout:
        """With the places that `resolve` gave to the patch's files."""
        aside = (path.removeprefix(ASIDE) for path in self.paths if path.startswith(ASIDE))
        return layout.naming([*aside, *filter(layout.targets, sorted(parked.paths))])


def begin(sync_plan: SyncPlan, patch: Patch, before: Snapshot, changes: Changes) -> None:
    """Write the changes into the tree, which is up to date, as edits by hand.

    Until the last is written they count as patchkit's own, so the next run takes back a part of them.
    """
    root = sync_plan.root
    require_no_link_above(root, changes)
    state = read_state(root) or State()
    for path, file in changes.items():
        original = sync_plan.upstream.get(path)
        if sync_plan.own and original:
            keep_originals(root, [original])
        state.originals[path] = digest(original)  # so that `apply --force` removes a new file too
        state.files |= {path: digest(before[path])} if path in before else {}
        state.writing[path] = digest(file)
    write_file(state_file(root), File(state.to_bytes()))
    for path, file in sorted(changes.items(), key=lambda item: item[1] is not None):
        if file is None:
            remove_file(root / path, root)
        else:
            write_file(root / path, file, root / STATE_FOLDER)
    state.writing.clear()
    state.resolving, state.resolved_from = {patch.name: sorted(changes)}, _hunks_fingerprint(patch)
    write_file(state_file(root), File(state.to_bytes()))


def _hunks_fingerprint(patch: Patch) -> str:
    return fingerprint(replace(patch, requires=()))  # `mv` may rename those


def under_way(sync_plan: SyncPlan) -> Resolution | None:
    return next((Resolution(*item) for item in sync_plan.state.resolving.items()), None)


def require_clean(sync_plan: SyncPlan, force: bool, keep_it: str = KEEP_IT) -> None:
    """Stop at a hand edit, and name the resolution if it belongs to one."""
    if force or not sync_plan.hand_edits:
        return
    if begun := under_way(sync_plan):
        hint = f"`patchkit capture {begun.name}` finishes it; --force discards its edits"
        raise Finding(f"{begun.name} is being resolved in the tree", hint=hint)
    raise Finding(sync_plan.problems(keep_it))


def to_finish(sync_plan: SyncPlan, plan: Plan, name: str, is_script: bool) -> Resolution | None:
    """The resolution that capturing into this patch ends. During one, nothing else is captured."""
    begun = under_way(sync_plan)
    if begun is None or begun.name not in plan.patches or not plan.patches[begun.name].parked:
        return None
    if begun.name != name or is_script:
        hint = f"`patchkit capture {begun.name}` finishes it; `patchkit apply --force` discards its edits"
        raise Finding(f"{begun.name} is being resolved in the tree", hint=hint)
    if sync_plan.state.resolved_from not in ("", _hunks_fingerprint(plan.patches[name])):
        hint = f"copy your edits aside, and start again with `patchkit resolve {name} --force`"
        raise Finding(f"the hunks of {name} have changed since `resolve`", plan.patches[name].place, hint)
    return begun


def refuse_markers(tree: Path, before: Snapshot, edits: Changes, is_resolving: bool) -> None:
    """A line of = alone is a marker only after `resolve`; at other times it may underline a title."""
    lines = {path: leftover_marker(before.get(path), file, is_resolving) for path, file in edits.items()}
    hint = "keep the text that the patch should make, delete the markers, and capture again"
    if problems := [
        Problem("a conflict marker is left here", Place(str(tree / path), line), hint, kind="marker")
        for path, line in lines.items()
        if line
    ]:
        raise Finding(problems)


def finish(plan: Plan, parked: Patch, edits: Changes, seen: Iterable[str] | None) -> Plan:
    """The edits take the place of all of the parked patch's hunks."""
    captured = amend(plan, replace(parked, hunks=(), parked=None), edits, seen)
    if not captured.patches[parked.name].hunks:
        hint = f"if upstream has made it needless, run `patchkit resolve {parked.name} --merged`"
        raise Finding(f"the tree has nothing left of {parked.name}", hint=hint)
    return captured.with_patches(with_old_places(captured.patches[parked.name], parked))
