"""Checking that a new upstream still has the hunks that an earlier bump found merged."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from patchkit.branches.clone import Clone
from patchkit.branches.upstream_history import CommitRange, Release, find_range, source_histories
from patchkit.core.carry.merged_lines import Presence, is_taken_out, presence, recorded
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.errors import PatchkitError, Problem
from patchkit.core.model import MergedLines, Patch, Status
from patchkit.core.picking.origin import origin_of
from patchkit.ops.common.context import Context


class Loss(NamedTuple):
    patch: Patch
    files: list[str]  # none if its lines are not on record
    is_certain: bool


class MergedPatches(NamedTuple):
    updated: Mapping[str, Patch]  # with `merged_lines` as they are on the new upstream
    lost: list[Loss]
    reverted: list[str]  # backports that follow upstream through the revert of their own commit

    def problems(self, accepted: Container[str]) -> Iterator[Problem]:
        return (_problem(it) for it in self.lost if it.patch.name not in accepted)


def check_merged(
    context: Context, patches: Iterable[Patch], old: Release, new: Release, clone: Clone | None
) -> MergedPatches:
    """Lines that upstream has changed again are no loss, if its history shows that it only reworked them."""
    trees = TreePair(old.files, new.files)
    pin = old.source.rev if {old.source.kind, new.source.kind} == {"git"} else None
    merged = {it.name: it for it in patches if it.merged_lines or it.status is Status.MERGED}
    found = {name: [presence(lines, trees) for lines in it.merged_lines] for name, it in merged.items()}
    missing = {name: [it for it in hunks if it[0] is not Presence.PRESENT] for name, hunks in found.items()}
    # Where no lines would show a patch, only a git pin can.
    doubted = {name: it for name, it in missing.items() if it or (pin and not _has_lines(merged[name]))}
    outcome = _judged(merged, doubted, None)
    if doubted and (clone or new.source.kind == "git"):
        paths = {lines.file for name in doubted for lines in merged[name].merged_lines}
        with suppress(PatchkitError), source_histories(new.source, clone, context.reporter.task) as histories:
            ranges = (find_range(it, old, new, paths) for it in histories)
            outcome = _judged(
                merged, doubted, next((it for it in ranges if it and (not pin or it.has(pin))), None)
            )
    updated = {
        name: replace(it, merged_lines=recorded(_left(*hunk) for hunk in found[name]))
        for name, it in merged.items()
    }
    return MergedPatches(updated, *outcome)


def _has_lines(patch: Patch) -> bool:
    return bool(patch.merged_lines) and all(it.added for it in patch.merged_lines)


def _judged(
    patches: Mapping[str, Patch],
    missing: Mapping[str, list[tuple[Presence, MergedLines]]],
    commits: CommitRange | None,
) -> tuple[list[Loss], list[str]]:
    """Without `commits`, nothing shows that the new upstream is the later one."""
    lost, reverted = [], []
    for name, hunks in missing.items():
        patch, changed = patches[name], [lines for _, lines in hunks]
        if not commits:
            undone = [lines for state, lines in hunks if state is Presence.UNDONE]
            lost.append(Loss(patch, sorted({it.file for it in undone or changed}), bool(undone)))
        elif files := _reverted_files(patch, changed, commits):
            if commits.has(origin_of(patch)):
                reverted.append(name)
            else:
                lost.append(Loss(patch, files, is_certain=True))
    return lost, reverted


def _reverted_files(patch: Patch, changed: Sequence[MergedLines], commits: CommitRange) -> list[str]:
    """While upstream has a part of the patch, a commit that goes beyond its hunks is no revert."""
    is_whole, files = len(changed) == len(patch.merged_lines), []
    for path, number in sorted(Counter(it.file for it in changed).items()):
        versions, most = commits.versions(path, commits.old), math.inf if is_whole else number
        files += [path] * any(is_taken_out(it, versions, most) for it in changed if it.file == path)
    return files


def _left(state: Presence, lines: MergedLines) -> MergedLines:
    """Each loss stops one bump."""
    if state is Presence.PRESENT:
        return lines
    return MergedLines(lines.file, (), lines.removed if state is Presence.CHANGED else ())


def _problem(loss: Loss) -> Problem:
    name, files = loss.patch.name, ", ".join(loss.files)
    hint = f"--accept {name} goes on without it; then `patchkit backport` it, or restore its file from git"
    if loss.is_certain:
        message = f"{name} was merged, and the new upstream lacks its change to {files}"
    else:
        cause = f"has other lines in {files}, and " if files else ""
        message = f"{name} was merged, but the new upstream {cause}is not known to descend from the pin"
        hint = f"if it does, give --history CLONE or --accept {name}; else {hint}"
    return Problem(message, loss.patch.place, hint, kind="lost", patches=(name,))
