"""`patchkit bump`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from patchkit.branches.clone import Clone
from patchkit.branches.upstream_history import Release
from patchkit.core.carry.merged_lines import merged_lines
from patchkit.core.carry.order import with_parked_in_order
from patchkit.core.carry.patches import carry
from patchkit.core.carry.results import CarryOutcome, PatchResult
from patchkit.core.errors import BadInput, Problem
from patchkit.core.model import Parked, Patch
from patchkit.core.planning.plan import Plan
from patchkit.core.urls import without_logins
from patchkit.ops.common import resolution
from patchkit.ops.common.arguments import Names, StrPath, UsageError, accepted_patches
from patchkit.ops.common.bump_report import bump_report
from patchkit.ops.common.bump_result import BumpResult
from patchkit.ops.common.carrying import ONLY_WAITS, stuck_problem
from patchkit.ops.common.context import Context, require_apart, to_store
from patchkit.ops.common.furthest import furthest_commit
from patchkit.ops.common.merged_patches import check_merged
from patchkit.ops.common.moved_tree import MovedTree, moved_tree, note_outdated
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.common.retiring import Carried, carry_retiring
from patchkit.ops.common.sync import fingerprints
from patchkit.ops.common.upstream_commits import upstream_commits
from patchkit.registry.save import save
from patchkit.tree.fetch import fetch
from patchkit.tree.folder import Folder
from patchkit.tree.git import Commit, Git
from patchkit.tree.history import LogEntry
from patchkit.tree.originals import is_checkout, unpatched
from patchkit.tree.source import Source, parse_spec
from patchkit.tree.sync import SyncPlan

_KEEP_IT = "`patchkit capture NAME` keeps the edit as a patch, which then moves too; --force discards it"
_COMMITS_TRIED = 50


def bump(
    context: Context,
    to: StrPath,
    *,
    subdir: StrPath | None = None,
    from_: StrPath | None = None,
    history: StrPath | None = None,
    accept: Names = (),
    park: bool = False,
    furthest: bool = False,
    verify: bool = False,
    allow_unreached: bool = False,
    report: StrPath | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> BumpResult:
    """Carry every hunk to a new upstream and move the pin, all or nothing."""
    registry = context.registry
    if furthest and (park or not os.fspath(to).startswith("git+")):
        raise UsageError("--furthest goes without --park, and needs a --to of the form git+URL@REV.")
    if report is not None:
        _require_writable(Path(report))
    old = pin = registry.source
    accepted = accepted_patches(registry, accept)
    clone = None if history is None else Clone(Path(history))
    if from_:
        old, old_folder = _fetch(context, os.fspath(from_), None)
        context = context.with_upstream(old_folder)
    new, folder = _fetch(context, os.fspath(to), None if subdir is None else os.fspath(subdir))
    upstream = unpatched(folder)
    moves_tree = bool(registry.source and context.has_tree)
    if registry.source and registry.tree:
        require_apart(registry.tree, folder, registry.folder)
    with context.writing(context.tree) if moves_tree else nullcontext():
        is_old_lost = new.kind == "path" and _is_old_lost(context, folder, moves_tree)
        plan = context.plan.check()
        old = old or _source_of_own_upstream(context.tree, plan)
        if context.is_in_place:  # once the anchors have moved, an edit could no longer be captured
            resolution.require_clean(context.sync_plan(), force, _KEEP_IT)
        # A branch that the pin names may have moved on.
        base = fetch(old, context.reporter.task, stays=True)[0] if old is pin else old
        start, stop = Release(base, plan.upstream), None
        if furthest:
            rev, stop = furthest_commit(context, plan, start, Release(new, upstream), clone, accepted)
            new, folder = fetch(replace(new, rev=rev), context.reporter.task)
            upstream = unpatched(folder)
        marker, end = registry.marker.encode(), Release(new, upstream)
        onto = partial(carry, upstream=upstream, marker=marker, accept=accepted, is_old_lost=is_old_lost)
        carried = carry_retiring(context, plan, start, end, clone, onto, accepted)
        results, retired = carried.results, carried.retired
        earlier = check_merged(context, plan.patches.values(), start, end, clone)
        losses = [*earlier.problems(accepted)]
        others = [it for it in results if retired.keys().isdisjoint(it.hunks)]
        commits = upstream_commits(context, others, start, end, clone) | retired
        goes_ahead = (park and not is_old_lost) or not any(result.is_stuck for result in results)
        goes_ahead = goes_ahead and not losses
        verification, tree = None, MovedTree()
        if goes_ahead or verify:
            base = base if old is pin else to_store(old, pin, context.reporter)
            moved = _moved_plan(plan, earlier.updated, carried, base, end, registry.folder).check()
            tree = moved_tree(context, moved, results)
            goes_ahead = goes_ahead and not tree.problems
        if verify and not tree.problems:
            from patchkit.ops.common.bump_verify import verify_bump

            if moves_tree:
                _survey(context, context.in_tree(moved), force, dry_run=True)  # before the long part
            verification = verify_bump(context, moved, results, allow_unreached or not goes_ahead)
            goes_ahead = goes_ahead and not verification.problems
        if goes_ahead:
            sync_plan = _survey(context, context.in_tree(moved), force, dry_run) if moves_tree else None
            if not dry_run:
                # The registry changes in one step. If the tree is left behind, `apply` brings it up.
                save(registry, moved.patches.values(), pin and to_store(new, pin, context.reporter))
                if context.is_in_place:
                    note_outdated(context, upstream, results)
                if sync_plan:
                    sync_plan.write(fingerprints(context.in_tree(moved).applied))
    written = goes_ahead and not dry_run
    is_tree = new.kind == "path" and Path(new.location).resolve() == registry.tree
    result = BumpResult(
        old=without_logins(old.spec(Path())),
        new=without_logins(new.spec(Path())),
        patches=results,
        still_parked=context.parked,
        dry_run=dry_run,
        written=written,
        moves_pin=registry.source is not None,
        is_same_pin=pin is not None and (pin.spec(Path()), pin.subdir) == (new.spec(Path()), new.subdir),
        tree_is_new=moves_tree or is_tree,
        commits=commits,
        tree=tree,
        verification=verification,
        stopped_by=stop,
        reverted=[*carried.reverted, *earlier.reverted],
        lost=[*earlier.lost],
        problems=[
            *_problems(results, written, carried.doubted),
            *losses,
            *tree.problems,
            *(verification.problems if verification else ()),
        ],
    )
    context.reporter.warn(_reverted(plan.patches[name]) for name in result.reverted)
    if report is not None:
        Path(report).write_text(bump_report(registry.name, result), "utf-8", "backslashreplace")
    return result


def _reverted(patch: Patch) -> Problem:
    message = f"the tree follows upstream, which took {patch.name} and has reverted or rewritten some of it"
    hint = "if you still want it as it was, `patchkit backport` it again"
    return Problem(message, patch.place, hint, kind="reverted", patches=(patch.name,))


def _require_writable(report: Path) -> None:
    """Before the bump, which cannot be run again for its report."""
    place = report if report.exists() else report.parent
    if report.is_dir() or not report.parent.is_dir() or not os.access(place, os.W_OK):
        raise BadInput(f"cannot write the report to {report}", hint="name a file in a folder that exists")


def _is_old_lost(context: Context, folder: Path, has_tree: bool) -> bool:
    """The new folder may be the old one, updated in place. A tree made from it can show otherwise."""
    if folder != context.upstream_folder:
        return False
    if has_tree and not context.plan.problems and not context.sync_plan().has_other_upstream:
        return False
    message = f"{from_cwd(str(folder))} is the old upstream as well, so no hunk can be followed"
    hint = "if it was updated in place, name the old version with --from SPEC"
    context.reporter.warn([Problem(message, hint=f"{hint}; if a bump was cut short, run `patchkit apply`")])
    return True


def _fetch(context: Context, spec: str, subdir: str | None) -> tuple[Source, Path]:
    """With no `subdir`, the pin's carries over, unless SPEC lacks it and has the patched files at its top."""
    pin = context.registry.source
    source = parse_spec(spec, subdir if subdir is not None else pin.subdir if pin else "")
    try:
        source, folder = fetch(source, context.reporter.task)
    except BadInput as error:
        if subdir is not None or not source.subdir:
            raise
        source, folder = fetch(replace(source, subdir=""), context.reporter.task)
        top = Folder(folder)
        if not any(hunk.file in top for patch in context.registry.patches.values() for hunk in patch.hunks):
            raise BadInput(str(error), hint="name upstream's folder with --subdir; . is the top") from error
    return source, folder.resolve()


def _source_of_own_upstream(tree: Path, plan: Plan) -> Source:
    """HEAD or, if the patched tree is committed, the newest commit without the patches."""
    git = Git(tree)
    head = git.commit_id("HEAD") if is_checkout(tree) else None
    if head is None:
        return Source("path", str(tree))
    paths = [*plan.changes()]

    def is_unpatched(commit: Commit) -> bool:
        return all(commit.holds(path, plan.upstream.get(path)) for path in paths)

    history = git.text("rev-list", "--first-parent", f"-n{_COMMITS_TRIED}", head).split()
    return Source("git", str(tree), next((it for it in history if is_unpatched(Commit(git, it))), head))


def _moved_plan(
    plan: Plan, earlier: Mapping[str, Patch], carried: Carried, old: Source, new: Release, registry: Path
) -> Plan:
    """The patches on the new upstream, each with the lines of all that is merged of it so far."""
    patches = {**earlier}
    for result in carried.results:
        name, hunks = result.patch.name, {it.hunk for it in result.hunks if it.is_merged}
        found = merged_lines(plan, name, hunks, new.files)[0] if hunks else []
        lines = (it._replace(commit=carried.backported.get(name, "")) for it in found)
        patch = _carried_or_parked(result, old, new.source, registry)
        patches[name] = replace(patch, merged_lines=(*earlier[name].merged_lines, *lines))
    return Plan(new.files, with_parked_in_order(plan, patches).values())


def _carried_or_parked(result: PatchResult, old: Source, new: Source, registry: Path) -> Patch:
    if result.is_stuck:
        files = ", ".join(dict.fromkeys(hunk.hunk.file for hunk in result.stuck_hunks))
        reason = f"conflict with {without_logins(new.spec(registry))} in {files}"
        reason = reason if files else ONLY_WAITS
        return replace(result.patch, parked=Parked(reason, old.spec(registry), old.subdir, old.sha256))
    return result.carried


def _survey(context: Context, moved: Plan, force: bool, dry_run: bool) -> SyncPlan:
    """What it takes to bring the tree along, if nobody's edit is in the way."""
    held = context.in_tree(context.plan)
    before = context.sync_plan(held)
    resolution.require_clean(before, force, _KEEP_IT)
    if not before.state.files:
        if dry_run:
            return before
        before.check().write(fingerprints(held.applied))  # a record, to tell the old release's files by
    after = SyncPlan(context.tree, moved.upstream, moved.changes(), context.registry.layout).check()
    resolution.require_clean(after, force, _KEEP_IT)
    return after


def _problems(
    results: Sequence[PatchResult], is_parked: bool, doubted: Mapping[str, LogEntry]
) -> Iterator[Problem]:
    for result in results:
        name = result.patch.name
        hint = f"run `patchkit resolve {name}`"
        hint = hint if is_parked else f"bump with --park, then {hint}"
        if name in doubted and not is_parked:
            taken = f"upstream took it in {doubted[name].id[:9]}, and has reverted or rewritten some of it"
            hint = f"{taken}; --accept {name} retires it; else {hint}"
        take = f"`patchkit resolve {name} --accept`" if is_parked else f"--accept {name}"
        for hunk in result.stuck_hunks:
            is_review = hunk.outcome is CarryOutcome.REVIEW
            yield stuck_problem(
                name, hunk, f"if the proposal is right, {take} takes it; else {hint}" if is_review else hint
            )
