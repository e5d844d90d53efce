"""Turning a script's edits into patches. Its anchors are kept wherever they can stand alone."""

from __future__ import annotations

from dataclasses import replace

from patchkit.core.editing.amend import amend
from patchkit.core.errors import Problem
from patchkit.core.files import File, Overlay, Snapshot
from patchkit.core.linediff import Splice, apply_splices
from patchkit.core.model import Edit
from patchkit.core.planning.anchors import Text, splice_of
from patchkit.core.planning.plan import Plan
from patchkit.formats.diff_import import replacement_patch
from patchkit.formats.edit_scripts import ScriptPatches


def import_edits(plan: Plan, script: ScriptPatches, notes: list[Problem]) -> Plan:
    """A script makes one edit after another, so an edit may be on what an earlier one wrote."""
    in_turn: dict[str, File | None] = {}
    tree = Overlay(plan.view(), in_turn)
    standing: dict[str, list[Edit]] = {patch.name: [] for patch in script.patches}
    taken: dict[tuple[str, str], list[Splice]] = {}
    stacked: list[tuple[str, Edit]] = []
    astray: set[str] = set()
    for name, edit in script.edits:
        splice = splice_of(edit, plan.base.text(edit.file)) if edit.file in plan.upstream else None
        own = taken.setdefault((name, edit.file), [])
        if edited := _edited(edit, tree):
            in_turn[edit.file] = edited
        else:
            astray.add(edit.file)
        if edited and (not splice or any(_overlap(splice, other) for other in own)):
            stacked.append((name, edit))
        else:
            standing[name].append(edit)  # the plan says what is wrong with one that does not fit
            own += filter(None, [splice])
    patches = [replacement_patch(plan.patches, patch) for patch in script.patches]
    plan = plan.with_patches(*(replace(p, hunks=(*p.hunks, *standing[p.name])) for p in patches))
    for name, edit in stacked:
        if edited := _edited(edit, plan.check().view()):
            plan = amend(plan, plan.patches[name], {edit.file: edited})
        else:
            plan = plan.with_patches(replace(plan.patches[name], hunks=(*plan.patches[name].hunks, edit)))
    result = plan.check().view()
    for path in (path for path in in_turn if path not in astray and in_turn[path] != result.get(path)):
        message = f"{path} differs from the script's result, because insertions at one point go by patch name"
        notes.append(Problem(message, hint="see `patchkit diff`; `after` sets another order", kind="order"))
    return plan


def _edited(edit: Edit, tree: Snapshot) -> File | None:
    file = tree.get(edit.file)
    text = Text(file.data if file else b"")
    splice = splice_of(edit, text)
    return replace(file, data=b"".join(apply_splices(text.lines, [splice]))) if file and splice else None


def _overlap(a: Splice, b: Splice) -> bool:
    """Two insertions at one point count, since only the script says which goes first."""
    return (a.start < b.end and b.start < a.end) or a.start == a.end == b.start == b.end
