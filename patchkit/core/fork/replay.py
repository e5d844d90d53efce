"""Making a fork's commits again on one upstream, as `git rebase` does, and never stopping at a conflict."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from patchkit.core.editing.amend import hunk_error
from patchkit.core.files import Changes, File, Overlay, Snapshot, parent_folders
from patchkit.core.fork.merge import distance, merge
from patchkit.core.renames import find_renames


class FileChange(NamedTuple):
    old_path: str
    new_path: str
    old: File | None
    new: File | None


@dataclass(frozen=True)
class ForkCommit:
    id: str
    changes: Sequence[FileChange]
    parent: Container[str]  # every path that its parent has
    merged: Container[str]  # the paths that later merges changed


@dataclass
class Step:
    """What one commit does to the tree that those before it leave."""

    changes: dict[str, File | None] = field(default_factory=dict)
    renames: dict[str, str] = field(default_factory=dict)  # new path -> old path
    before: dict[str, File] = field(default_factory=dict)  # the changed files as they were
    sources: dict[str, FileChange] = field(default_factory=dict)  # the commit's own change behind each path
    conflicts: list[str] = field(default_factory=list)  # where a later merge overruled some of its change
    forced: list[str] = field(default_factory=list)  # where it brings along the lines that it builds on


class Replay(NamedTuple):
    steps: dict[str, Step]  # by commit
    rest: Step  # from there to the tip

    @property
    def distance(self) -> int:
        """The lines that no commit explains. A forced change counts as one."""
        left = sum(distance(self.rest.before.get(path), file) for path, file in self.rest.changes.items())
        return left + sum(len(step.forced) for step in self.steps.values())


def file_changes(before: Snapshot, changes: Changes) -> list[FileChange]:
    """Deletions come first and new files last, since one may take the place of another."""
    renames = find_renames(before, changes)
    moved = set(renames.values())
    found = (
        FileChange(old, path, before.get(old), file)
        for path, file in changes.items()
        for old in [renames.get(path, path)]
        if path not in moved
    )
    return sorted(found, key=lambda it: (it.new is not None, it.old is None))


class Replayer:
    def __init__(self, base: Snapshot, to_tip: Changes) -> None:
        self.base, self.to_tip, self.tip = base, to_tip, Overlay(base, to_tip)
        self._last_names = {old: new for new, old in find_renames(base, to_tip).items()}
        self._merge = cache(merge)

    def replay(self, commits: Iterable[ForkCommit]) -> Replay:
        """Whatever the steps are, `rest` ends at the tip."""
        made: dict[str, File | None] = {}
        tree, steps = Overlay(self.base, made), {}
        for commit in commits:
            steps[commit.id] = step = self._step(commit, tree)
            made |= step.changes
        rest = _less_unchanged(Step({path: self.tip.get(path) for path in (*self.to_tip, *made)}), tree)
        rest.renames = find_renames(rest.before, rest.changes)
        return Replay(steps, rest)

    def has_result(self, tree: Snapshot, commit: ForkCommit) -> bool:
        """Whether the commit would leave this tree as it is."""
        start = Overlay(tree, {})
        files = ((it, tree.get(self._name_now(it, commit, start))) for it in commit.changes)
        return all(
            (it.old_path == it.new_path or it.old_path not in tree)
            and self._merge(it.old, it.new, file, None) == (file, False)
            for it, file in files
        )

    def _step(self, commit: ForkCommit, tree: Overlay) -> Step:
        step = Step()
        now = Overlay(tree, step.changes)
        for change in commit.changes:
            source = self._name_now(change, commit, tree)
            path = source if change.old_path == change.new_path else change.new_path
            current = now.get(source)
            tip = self.tip.get(self._last_names.get(path, path))
            file, has_conflict = self._merge(change.old, change.new, current, tip)
            if has_conflict and (change.new_path not in commit.merged or (tip and not current)):
                # No merge overruled the commit. It builds on what a merge wrote or kept.
                file, has_conflict = self._merge(change.old, change.new, current, change.new)
                file, has_conflict = change.new if has_conflict else file, False
                step.forced.append(path)
            is_new = file is not None and (path != source or current is None)
            if hunk_error(path, file):
                continue  # the tip cannot have it either
            if is_new and _is_taken(path, now, source):
                step.conflicts.append(path)
                continue
            step.conflicts += [path] if has_conflict else []
            if path != source:
                step.changes[source] = None
                step.renames |= {path: source} if file and current else {}
            if file or path == source:
                step.changes[path], step.sources[path] = file, change
        return _less_unchanged(step, tree)

    def _name_now(self, change: FileChange, commit: ForkCommit, tree: Overlay) -> str:
        """Upstream may have renamed the file since, or a merge may have."""
        if change.old is None or change.old_path in tree:
            return change.old_path
        if change.new_path in tree:
            return change.new_path
        unsettled = (path for path in {*self.to_tip, *tree.changes} if path in tree)
        strangers = {path: tree[path] for path in unsettled if path not in commit.parent}
        found = find_renames({change.old_path: change.old}, {change.old_path: None, **strangers})
        return next(iter(found), change.old_path)


def _is_taken(path: str, tree: Snapshot, leaving: str) -> bool:
    """Whether a file is at the path or above it, or a folder is there."""
    if any(other in tree and other != leaving for other in (path, *parent_folders(path))):
        return True
    folder = f"{path}/"
    return any(other.startswith(folder) and other != leaving for other in tree)


def _less_unchanged(step: Step, tree: Snapshot) -> Step:
    step.changes = {path: file for path, file in sorted(step.changes.items()) if file != tree.get(path)}
    step.before = {path: tree[path] for path in step.changes if path in tree}
    return step
