"""A patch that is a copy of one of upstream's commits, and its end once upstream has that commit."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

from patchkit.core.carry.patches import as_merged
from patchkit.core.carry.source_text import keys_of
from patchkit.core.files import File, Overlay
from patchkit.core.fork.replay import FileChange
from patchkit.core.linediff import diff_lines
from patchkit.core.planning.plan import Plan


def is_reverted(change: FileChange, versions: Sequence[File | None]) -> bool:
    """Whether a commit did nothing to a file but undo lines of a change, and no later one redid them.

    `versions` are the file's, from just before the commit that has the change.
    """
    ours = _changed_lines(change.old, change.new)
    whole = ours | _changed_lines(*versions[:2])
    undone: set[tuple[str, bytes]] = set()
    for before, after in pairwise(versions[1:]):
        if (taken_back := _changed_lines(after, before)) <= whole:
            undone |= taken_back & ours
        elif undone:
            undone -= _changed_lines(before, after)
    return bool(undone)


def _changed_lines(old: File | None, new: File | None) -> set[tuple[str, bytes]]:
    """Each with its sign. Indentation does not count, as for a merged hunk."""
    before, after = (keys_of(it.data) if it else [] for it in (old, new))
    splices = diff_lines(before, after)
    removed = {("-", line) for it in splices for line in before[it.start : it.end]}
    return removed | {("+", line) for it in splices for line in it.lines}


def bare_subject(subject: str) -> str:
    """Less the number of its pull request."""
    return re.sub(r" \(\S*\d\)$", "", subject)


def as_part_of_upstream(plan: Plan, names: Collection[str]) -> Plan | None:
    """The same tree, from an upstream that has these patches. None if the others' anchors do not allow it."""
    patches = [as_merged(it) if it.name in names else it for it in plan.patches.values()]
    moved = Plan(Overlay(plan.upstream, plan.changes(names)), patches)
    paths = {*plan.changes(), *moved.changes()} if not moved.problems else None
    return moved if paths and all(moved.view().get(it) == plan.view().get(it) for it in paths) else None
