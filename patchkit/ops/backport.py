"""`patchkit backport`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from patchkit.branches.clone import Clone
from patchkit.branches.since_pin import SincePin
from patchkit.core.editing.amend import amend
from patchkit.core.errors import BadInput, Finding, Problem
from patchkit.core.files import Overlay
from patchkit.core.fork.replay import FileChange
from patchkit.core.graph import dependents
from patchkit.core.messages import count
from patchkit.core.model import UNASSIGNED, Patch
from patchkit.core.picking.backports import bare_subject
from patchkit.core.picking.origin import as_backport
from patchkit.core.picking.pick import pick
from patchkit.core.picking.states import PickState
from patchkit.core.planning.plan import Plan
from patchkit.formats.diff_import import replacement_patch, unique_names
from patchkit.formats.patch_reader import name_from_subject
from patchkit.ops.common.arguments import Names, StrPath, UsageError, names_in
from patchkit.ops.common.context import Context
from patchkit.ops.common.editing import first_few, new_needs_of_options
from patchkit.ops.common.fork_import import patch_of_commit
from patchkit.ops.common.moved_tree import tree_change
from patchkit.ops.common.picking import picker_for, require_pin, since_pin
from patchkit.ops.common.result import Result
from patchkit.registry.save import check_new_names, save
from patchkit.tree.history import LogEntry


class Backported(NamedTuple):
    entry: LogEntry
    patch: Patch | None  # None if the tree has it already
    left_out: Sequence[str]  # its files that the tree has no place for


@dataclass(frozen=True, kw_only=True)
class BackportResult(Result):
    commits: Sequence[Backported]
    dry_run: bool

    def _json(self) -> dict[str, Any]:
        commits = [
            {
                "commit": entry.id,
                "subject": entry.subject,
                "patch": patch and patch.name,
                "requires": [*patch.requires] if patch else [],
                "left_out": [*left_out],
            }
            for entry, patch, left_out in self.commits
        ]
        return {"dry_run": self.dry_run, "commits": commits}


def backport(
    context: Context, commits: Names, *, history: StrPath, name: str | None = None, dry_run: bool = False
) -> BackportResult:
    """Make a patch of each of these commits of upstream, oldest first, all or nothing."""
    clone, plan = Clone(Path(history)), context.plan.check()
    ids = [*dict.fromkeys(clone.commit(it).id for it in names_in(commits))]
    if not ids or (name is not None and len(ids) > 1):
        raise UsageError("--name goes with one COMMIT." if ids else "Give a COMMIT.")
    if name is not None:
        if name in plan.patches:
            raise BadInput(f"there is already a patch {name!r}", plan.patches[name].place)
        check_new_names(plan.patches, [name])
    ids.sort(key=lambda id: int(clone.git.text("rev-list", "--count", id, "--")))
    since, done = since_pin(context, clone, ids[-1]), []
    for id in ids:
        (entry,) = since.history.log("-n1", id)
        if since.history.is_cut_off(entry):
            raise BadInput(f"{clone.folder} ends at {entry.title}", hint="run `git fetch --unshallow` there")
        changes, left_out = since.changes(id)
        if not changes:
            raise BadInput(
                f"{entry.title} changes no file of the tree", detail="\n".join(first_few(left_out))
            )
        state = picker_for(context, plan, since, [entry]).standing(id).state
        if state is PickState.CARRIED:
            done.append(Backported(entry, None, left_out))
            continue
        if state is not PickState.APPLIES:
            raise Finding([_obstacle(context, plan, since_pin(context, clone, id), entry, ids)])
        chosen = name or unique_names([*plan.patches, name_from_subject(bare_subject(entry.subject))])[-1]
        patch = as_backport(patch_of_commit(chosen, entry), id, since.link(entry))
        plan = _with_backport(plan, patch, changes, since)
        done.append(Backported(entry, plan.patches[chosen], left_out))
        if left_out:
            message = f"{chosen} lacks the change to {count(len(left_out), 'file')} outside the tree"
            context.reporter.warn([Problem(message, detail="\n".join(first_few(left_out)), kind="left-out")])
    if problems := _outside_the_tree(context, plan, since, [it.entry.id for it in done if it.patch]):
        raise Finding(problems)
    context.reporter.warn(new_needs_of_options(context.plan, plan))
    if not dry_run:
        save(context.registry, plan.patches.values())
    return BackportResult(commits=done, dry_run=dry_run)


def _outside_the_tree(context: Context, plan: Plan, since: SincePin, ids: Sequence[str]) -> list[Problem]:
    """As for a bump: a rule that no longer fits, or a file that the tree now needs and has no place for."""
    layout = context.registry.layout
    if layout.is_plain:
        return []
    unplaced = {path: file for id in ids for path, file in since.unplaced(id).items()}
    whole = Plan(Overlay(plan.upstream, unplaced), plan.patches.values())
    change = tree_change(context, whole, layout.all_targets(context.plan.view()))
    return context.layout_problems(plan) or [*change.problems()]


def _with_backport(plan: Plan, patch: Patch, commit: Sequence[FileChange], since: SincePin) -> Plan:
    """It requires the patches without which the commit would not apply, even if they share no line."""
    paths = {path for it in commit for path in (it.old_path, it.new_path)}

    def is_needed(name: str) -> bool:
        others = plan.patches.keys() - dependents(plan.patches, [name])
        return bool(pick(commit, plan.view(others), since.merge).conflicts)

    needed = {it.name for it in plan.applied if it.paths & paths and is_needed(it.name)} - {UNASSIGNED}
    requires = sorted(name for name in needed if not any(plan.requires(other, name) for other in needed))
    patch = replacement_patch(plan.patches, replace(patch, requires=tuple(requires)))
    picked = pick(commit, plan.view(), since.merge)
    return amend(plan, patch, picked.changes, None, picked.renames).check()


def _obstacle(
    context: Context, plan: Plan, since: SincePin, entry: LogEntry, asked: Sequence[str]
) -> Problem:
    """`since` ends at the commit, which does not apply."""
    picker = picker_for(context, plan, since, since.entries)
    if entry.id not in picker.commits:
        return Problem(f"{entry.title} does not apply, and is no newer than the pin", kind="conflict")
    require_pin(context, since)
    standing = picker.standing(entry.id)
    if standing.state is PickState.NEEDS:
        needed = [it for it in since.entries if it.id in standing.needs]
        ids = (id[:9] for id in dict.fromkeys([*standing.needs, *asked]))
        hint = f"run `{context.command_line('backport', '--history', str(since.history.git.folder), *ids)}`"
        message = f"{entry.title} needs {count(len(needed), 'earlier commit')}"
        return Problem(message, None, hint, "\n".join(it.title for it in needed), "needs")
    message = f"{entry.title} conflicts with {', '.join(standing.patches) or 'the pin'}"
    hint = "drop a patch that it replaces, or make the change in the tree and `patchkit capture` it"
    return Problem(message, hint=hint, kind="conflict", patches=tuple(standing.patches))
