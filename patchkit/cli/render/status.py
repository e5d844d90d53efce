"""The result of `status`."""

from __future__ import annotations

from patchkit.cli.render import terminal
from patchkit.core.editing.selection import name_of
from patchkit.core.messages import count
from patchkit.core.model import Patch
from patchkit.ops.status import PatchState, StatusResult


def overview(result: StatusResult) -> str:
    rows = [
        (it.name, _status(it), result.states[it.name].value, len(it.hunks), ", ".join(it.requires))
        for it in result.patches
    ]
    table = (
        terminal.table(rows, ("patch", "status", "tree", "hunks", "requires")) if rows else "no patches yet"
    )
    if result.options:
        table += f"\n\nThe tree was applied with {' and '.join(result.options)}."
    edited = result.hand_edits
    if name := result.resolving:
        files = count(len(edited), "file")
        table += f"\n\n{name} is being resolved in {files}; `patchkit capture {name}` finishes it:"
    elif edited:
        table += f"\n\n{count(len(edited), 'file')} changed by hand; `patchkit capture NAME` keeps the edits:"
    return "\n".join([table, *(f"  {path}" for path in edited)])


def hunks(result: StatusResult) -> str:
    return "\n\n".join(_hunks_of(patch, result.states[patch.name]) for patch in result.patches)


def _status(patch: Patch) -> str:
    return patch.status.value + (f", when {patch.when}" if patch.when else "")


def _hunks_of(patch: Patch, state: PatchState) -> str:
    requires = f", requires {', '.join(patch.requires)}" if patch.requires else ""
    after = f", after {', '.join(patch.after)}" if patch.after else ""
    title = f"{patch.name} ({_status(patch)}, {state.value}{requires}{after}): {patch.subject}"
    return "\n".join([title, *(f"  {name_of(patch, hunk)}" for hunk in patch.hunks)])
