"""For commands that edit patches: the patch that receives hunks, and the report of what changed."""

from __future__ import annotations

from typing import Any

import click

from patchkit.cli import output
from patchkit.core.errors import BadInput, Problem
from patchkit.core.model import UNASSIGNED, Patch, name_fault
from patchkit.core.plan import Plan
from patchkit.core.wording import count, did_you_mean

subject_option = click.option("-m", "--message", "subject", metavar="SUBJECT", help="Start a new patch.")


def receiving_patch(plan: Plan, name: str, subject: str | None) -> Patch:
    patch = plan.patches.get(name)
    if subject is not None and (not subject.strip() or not subject.isprintable()):
        raise BadInput(
            "a subject is one line of text", hint="the rest belongs in `body`, in the patch's file"
        )
    if patch is None:
        if name == UNASSIGNED:
            return Patch(name)
        if fault := name_fault(name):
            raise BadInput(f"a patch cannot be named {name!r}: {fault}")
        if subject is None:
            hint = did_you_mean(name, plan.patches) + ' -m "SUBJECT" starts a new one'
            raise BadInput(f"there is no patch {name!r}", hint=hint.strip())
        return Patch(name, subject)
    if subject not in (None, patch.subject):
        raise BadInput(f"there is already a patch {name!r}", patch.place, "leave out -m to add to it")
    if not patch.is_applied:
        hint = f"run `patchkit resolve {name}` first" if patch.parked else "start a new patch with -m"
        raise BadInput(f"{name} is {'parked' if patch.parked else 'merged'}", patch.place, hint)
    return patch


def show_changes(before: Plan, after: Plan, dry_run: bool, more: dict[str, Any] | None = None) -> None:
    rows, lines = [], []
    for patch in after.patches.values():
        old = before.patches.get(patch.name, Patch(patch.name))
        if patch == old:
            continue
        known = {hunk.place for hunk in old.hunks}
        amended = sum(hunk.place in known and hunk not in old.hunks for hunk in patch.hunks)
        added = sum(hunk.place not in known for hunk in patch.hunks)
        numbers = {"added": added, "amended": amended, "removed": len(old.hunks) + added - len(patch.hunks)}
        needs = [name for name in patch.requires if name not in old.requires]
        rows.append({"name": patch.name, "hunks": len(patch.hunks), **numbers, "new_requires": needs})
        words = [f"{count(number, 'hunk')} {verb}" for verb, number in numbers.items() if number]
        words += [f"now requires {', '.join(needs)}"] if needs else []
        if dropped := [name for name in old.requires if name not in patch.requires]:
            words.append(f"no longer requires {', '.join(dropped)}")
        if cases := [name for name in patch.cases if name not in old.cases]:
            words.append(f"{count(len(cases), 'case')} added")
        if old.hunks and not patch.hunks:
            words.append("deleted, as it has no hunks left")
            _quote_what_is_lost(old)
        lines.append(f"{patch.name}: {'; '.join(words) or 'no longer parked'}")
    lines = [*(lines or ["no patch changed"]), *["Dry run: nothing was written."] * dry_run]
    output.result({"ok": True, "dry_run": dry_run, "patches": rows, **(more or {})}, "\n".join(lines))


def _quote_what_is_lost(patch: Patch) -> None:
    cases = f"cases: {', '.join(patch.cases)}" if patch.cases else ""
    if said := "\n".join(filter(None, (patch.body.strip(), patch.pr, cases))):
        problem = Problem(f"this goes with {patch.name}", patch.place, detail=said, kind="left-out")
        output.report([problem], "warning")
