"""`patchkit bump`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patchkit.branches.clone import Clone
from patchkit.branches.upstream_history import Release
from patchkit.core.carry.order import with_parked_in_order
from patchkit.core.carry.patches import carry
from patchkit.core.carry.results import CarryOutcome, HunkResult, PatchResult
from patchkit.core.errors import BadInput, Problem
from patchkit.core.model import Parked, Patch, Status
from patchkit.core.planning.plan import Plan
from patchkit.core.urls import without_logins
from patchkit.ops.common import resolution
from patchkit.ops.common.arguments import Names, StrPath, accepted_patches
from patchkit.ops.common.carrying import hunk_json, stuck_problem, tally
from patchkit.ops.common.context import Context, require_apart
from patchkit.ops.common.moved_tree import MovedTree, moved_tree
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.common.result import Result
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

if TYPE_CHECKING:
    from patchkit.ops.common.bump_verify import BumpVerification

_KEEP_IT = "`patchkit capture NAME` keeps the edit as a patch, which then moves too; --force discards it"
_COMMITS_TRIED = 50


@dataclass(frozen=True, kw_only=True)
class BumpResult(Result):
    old: str  # each a SPEC, without any login
    new: str
    patches: Sequence[PatchResult]
    still_parked: Sequence[str]  # those that were parked before, and so were not tried
    dry_run: bool
    written: bool
    moves_pin: bool  # false where the tree is its own upstream
    is_same_pin: bool
    tree_is_new: bool  # the tree holds the new upstream, or will once the result is written
    commits: Mapping[HunkResult, LogEntry]  # upstream's, by the hunk that each merged or broke
    tree: MovedTree
    verification: BumpVerification | None = None

    @property
    def ok(self) -> bool:
        return not self.blocked and not self.problems

    @property
    def hunks(self) -> list[HunkResult]:
        return [hunk for patch in self.patches for hunk in patch.hunks]

    @property
    def blocked(self) -> list[str]:
        """The patches that are in conflict or under review, or require one that is."""
        return [it.patch.name for it in self.patches if it.is_stuck]

    def commit_behind(self, hunk: HunkResult) -> LogEntry | None:
        return self.commits.get(hunk)

    def _hunk_json(self, patch: str, hunk: HunkResult) -> dict[str, Any]:
        entry = self.commit_behind(hunk)
        return hunk_json(patch, hunk) | {"commit": entry and entry.id, "subject": entry and entry.subject}

    def _json(self) -> dict[str, Any]:
        return {
            "from": self.old,
            "to": self.new,
            "dry_run": self.dry_run,
            "written": self.written,
            "totals": tally(self.hunks),
            "parked": [*self.still_parked, *(self.blocked if self.written else ())],
            "patches": [
                {"name": it.patch.name, "outcome": patch_outcome(it), "waits_for": [*it.waits_for]}
                for it in self.patches
            ],
            "hunks": [self._hunk_json(it.patch.name, hunk) for it in self.patches for hunk in it.hunks],
            "entering": [*self.tree.entering],
            "leaving": [*self.tree.leaving],
            "verify": self.verification and self.verification.to_json(),
            "problems": [],
        }


def bump(
    context: Context,
    to: StrPath,
    *,
    subdir: StrPath | None = None,
    from_: StrPath | None = None,
    history: StrPath | None = None,
    accept: Names = (),
    park: bool = False,
    verify: bool = False,
    force: bool = False,
    dry_run: bool = False,
) -> BumpResult:
    """Carry every hunk to a new upstream and move the pin, all or nothing."""
    registry = context.registry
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
        marker = registry.marker.encode()
        results = [*carry(plan, upstream, marker, accepted, is_old_lost=is_old_lost).values()]
        releases = Release(old, plan.upstream), Release(new, upstream)
        commits = upstream_commits(context, results, *releases, clone)
        goes_ahead = (park and not is_old_lost) or not any(result.is_stuck for result in results)
        verification, tree = None, MovedTree()
        if goes_ahead or verify:
            # A branch may move on before the patch is resolved.
            base = fetch(old, context.reporter.task, stays=True)[0] if old is registry.source else old
            carried = plan.patches | {
                it.patch.name: _carried_or_parked(it, base, new, registry.folder) for it in results
            }
            moved = Plan(upstream, with_parked_in_order(plan, carried).values()).check()
            tree = moved_tree(context, moved, results)
            goes_ahead = goes_ahead and not tree.problems
        if verify and not tree.problems:
            from patchkit.ops.common.bump_verify import verify_bump

            if moves_tree:
                _survey(context, context.in_tree(moved), force, dry_run=True)  # before the long part
            verification = verify_bump(context, moved, results)
            goes_ahead = goes_ahead and not verification.problems
        if goes_ahead:
            sync_plan = _survey(context, context.in_tree(moved), force, dry_run) if moves_tree else None
            if not dry_run:
                # The registry changes in one step. If the tree is left behind, `apply` brings it up.
                save(registry, moved.patches.values(), new if registry.source else None)
                if sync_plan:
                    sync_plan.write(fingerprints(context.in_tree(moved).applied))
    written = goes_ahead and not dry_run
    is_tree = new.kind == "path" and Path(new.location).resolve() == registry.tree
    return BumpResult(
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
        problems=[
            *_problems(results, written),
            *tree.problems,
            *(verification.problems if verification else ()),
        ],
    )


def patch_outcome(result: PatchResult) -> str:
    if result.is_stuck:
        return "conflict" if result.conflicts else "review" if result.stuck_hunks else "waiting"
    return "merged" if result.carried.status is Status.MERGED else "carried"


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


def _carried_or_parked(result: PatchResult, old: Source, new: Source, registry: Path) -> Patch:
    if result.is_stuck:
        files = ", ".join(dict.fromkeys(hunk.hunk.file for hunk in result.stuck_hunks))
        reason = f"conflict with {without_logins(new.spec(registry))} in {files}"
        reason = reason if files else "waits for a patch that it requires"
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


def _problems(results: Sequence[PatchResult], is_parked: bool) -> Iterator[Problem]:
    for result in results:
        name = result.patch.name
        hint = f"run `patchkit resolve {name}`"
        hint = hint if is_parked else f"bump with --park, then {hint}"
        take = f"`patchkit resolve {name} --accept`" if is_parked else f"--accept {name}"
        for hunk in result.stuck_hunks:
            is_review = hunk.outcome is CarryOutcome.REVIEW
            yield stuck_problem(
                name, hunk, f"if the proposal is right, {take} takes it; else {hint}" if is_review else hint
            )
