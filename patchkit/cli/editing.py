"""For commands that edit patches: the patch that receives hunks, and the report of what changed."""

from __future__ import annotations

from typing import Any

import click

from patchkit.cli import output
from patchkit.core.errors import BadInput, Problem
from patchkit.core.model import UNASSIGNED, Content, Delete, Hunk, Patch, Rename, Status
from patchkit.core.plan import Plan
from patchkit.core.wording import count, did_you_mean
from patchkit.registry.layout import comments
from patchkit.registry.load import Registry
from patchkit.registry.save import check_new_names, head_text

_LISTED = 10

subject_option = click.option("-m", "--message", "subject", metavar="SUBJECT", help="Start a new patch.")


def receiving_patch(plan: Plan, name: str, subject: str | None) -> Patch:
    patch = plan.patches.get(name)
    if subject is not None and (not subject.strip() or not subject.isprintable()):
        raise BadInput(
            "a subject is one line of text", hint="the rest belongs in `body`, in the patch's file"
        )
    if name == UNASSIGNED and subject is not None:
        raise BadInput("unassigned hunks have no subject", hint="leave out -m, or name a new patch")
    if patch is None:
        if name == UNASSIGNED:
            return Patch(name)
        check_new_names(plan.patches, [name])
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


def show_changes(
    registry: Registry, before: Plan, after: Plan, dry_run: bool, more: dict[str, Any] | None = None
) -> None:
    rows, lines = [], []
    known_files = {_file_action(hunk) for patch in before.patches.values() for hunk in patch.hunks}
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
        if follows := [name for name in patch.after if name not in old.after]:
            words.append(f"now after {', '.join(follows)}")
        if dropped := [name for name in old.after if name not in patch.after]:
            words.append(f"no longer after {', '.join(dropped)}")
        if cases := [name for name in patch.cases if name not in old.cases]:
            words.append(f"{count(len(cases), 'case')} added")
        if old.subject and (old.subject, old.body) != (patch.subject, patch.body):
            words.append("reworded")
        if old.parked and not patch.parked:
            words.append("no longer parked")
        if old.hunks and not patch.hunks:
            words.append("deleted, as it has no hunks left")
            _quote_what_is_lost(registry, old)
        elif patch.gets_branch:
            _warn_of_local(after, patch, needs)
        lines.append(f"{patch.name}: {'; '.join(words) or 'hunks reordered'}")
        # A stray file is easily taken by accident, so these are named.
        actions = [it for it in map(_file_action, patch.hunks) if it and it not in known_files]
        lines += [f"  {line}" for line in first_few(actions)]
    lines = [*(lines or ["no patch changed"]), *["Dry run: nothing was written."] * dry_run]
    output.result({"ok": True, "dry_run": dry_run, "patches": rows, **(more or {})}, "\n".join(lines))


def first_few(lines: list[str]) -> list[str]:
    left = len(lines) - _LISTED
    return lines[:_LISTED] + [f"... and {left} more"] * (left > 0)


def _file_action(hunk: Hunk) -> str:
    match hunk:
        case Content(was=""):
            return f"creates {hunk.file}"
        case Delete():
            return f"deletes {hunk.file}"
        case Rename():
            return f"renames {hunk.file} to {hunk.to}"
    return ""


def _warn_of_local(plan: Plan, patch: Patch, needs: list[str]) -> None:
    if local := sorted(name for name in plan.closure(needs) if plan.patches[name].status is Status.LOCAL):
        message = f"{patch.name} builds on the local patch {local[0]}, so `split` will refuse it"
        hint = f"make {patch.name} local too, or send {local[0]} upstream"
        output.report([Problem(message, patch.place, hint, kind="requires-local")], "warning")


def _quote_what_is_lost(registry: Registry, patch: Patch) -> None:
    said = head_text(registry, patch.name).strip()
    bare = Patch(patch.name, patch.subject, patch.hunks, requires=patch.requires, after=patch.after)
    if comments(said) or patch != bare:
        problem = Problem(f"this goes with {patch.name}", patch.place, detail=said, kind="left-out")
        output.report([problem], "warning")
