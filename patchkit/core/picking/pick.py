"""Making one commit's changes in another tree."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from patchkit.core.carry.source_text import is_significant, keys_of
from patchkit.core.files import File, Snapshot
from patchkit.core.fork.replay import FileChange

# From the base, their version and ours. None is a conflict.
Merge = Callable[[File, File, File], File | None]
_HEADING = re.compile(rb"\n(?=[A-Za-z_])")
_FEWEST_MOVED = 3  # significant lines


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


def merge_in_place(merge: Merge, base: File, theirs: File, ours: File) -> File | None:
    """A merge of lines, unless it takes a change to a function that only resembles theirs."""
    merged = merge(base, theirs, ours)
    if merged is None or base.data in (theirs.data, ours.data) or merged.data in (theirs.data, ours.data):
        return merged
    old, own = _functions(base), _functions(ours)
    meant, changed = _headings(old - _functions(theirs)), _headings(own - _functions(merged))
    is_elsewhere = (meant - changed) & _headings(own) and (changed - meant) & _headings(old)
    return None if is_elsewhere else merged


def _functions(file: File) -> set[bytes]:
    """Each starts at a line that git would quote after @@."""
    return {*map(bytes.rstrip, _HEADING.split(file.data))}


def _headings(functions: Iterable[bytes]) -> set[bytes]:
    return {it.partition(b"\n")[0] for it in functions}


def moved_to(sources: Iterable[FileChange], commit: Iterable[FileChange]) -> set[str]:
    """The files of a commit that gain at least half of the lines which one of these loses."""

    def only_in(one: File | None, other: File | None) -> set[bytes]:
        ours, theirs = ({*keys_of(it.data)} if it else set() for it in (one, other))
        return {*filter(is_significant, ours - theirs)}

    losses = [lines for it in sources if len(lines := only_in(it.old, it.new)) >= _FEWEST_MOVED]
    gains = ((it.new_path, only_in(it.new, it.old)) for it in commit if losses)
    return {path for path, lines in gains if any(2 * len(lines & it) >= len(it) for it in losses)}
