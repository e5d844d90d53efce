"""Making one commit's changes in another tree."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from patchkit.core.files import File, Snapshot
from patchkit.core.fork.replay import FileChange

# From the base, their version and ours. None is a conflict.
Merge = Callable[[File, File, File], File | None]


class Picked(NamedTuple):
    changes: dict[str, File | None]
    renames: dict[str, str]  # new path -> old path
    conflicts: list[FileChange]

    @property
    def is_empty(self) -> bool:
        """Whether the tree has the commit's result already."""
        return not self.changes and not self.conflicts


def pick(commit: Iterable[FileChange], tree: Snapshot, merge: Merge) -> Picked:
    picked = Picked({}, {}, [])
    for change in commit:
        old_path, path, old, new = change
        source = old_path if old_path in tree else path  # it may have been renamed already
        ours = tree.get(source)
        file = merge(old, new, ours) if old and new and ours else new
        is_clean = file is not None if old and new and ours else ours in (old, new)
        if not is_clean or (source != path and path in tree):
            picked.conflicts.append(change)
        elif source != path:
            picked.changes.update({source: None, path: file})
            picked.renames[path] = source
        elif file != ours:
            picked.changes[path] = file
    return picked
