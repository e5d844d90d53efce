"""Making one commit's changes in another tree."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from patchkit.core.carry.source_text import is_significant, keys_of
from patchkit.core.files import File, Snapshot, split_lines
from patchkit.core.fork.replay import FileChange
from patchkit.core.linediff import diff_lines

# From the base, their version and ours. None is a conflict.
Merge = Callable[[File, File, File], File | None]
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
    old, own = split_lines(base.data), split_lines(ours.data)
    meant, changed = _headings(old, theirs), _headings(own, merged)
    is_elsewhere = not (meant - changed).isdisjoint(own) and not (changed - meant).isdisjoint(old)
    return None if is_elsewhere else merged


def _headings(old: Sequence[bytes], new: File) -> set[bytes]:
    """What git would put on the @@ line of each change that is inside a function."""
    inner = (it for it in diff_lines(old, split_lines(new.data)) if not any(map(_is_heading, it.lines)))
    return {next(filter(_is_heading, (old[n] for n in reversed(range(it.start)))), b"") for it in inner}


def _is_heading(line: bytes) -> bool:
    return line[:1].isalpha() or line[:1] == b"_"


def moved_to(sources: Iterable[FileChange], commit: Iterable[FileChange]) -> set[str]:
    """The files of a commit that gain at least half of the lines which one of these loses."""

    def only_in(one: File | None, other: File | None) -> set[bytes]:
        ours, theirs = ({*keys_of(it.data)} if it else set() for it in (one, other))
        return {*filter(is_significant, ours - theirs)}

    losses = [lines for it in sources if len(lines := only_in(it.old, it.new)) >= _FEWEST_MOVED]
    gains = ((it.new_path, only_in(it.new, it.old)) for it in commit if losses)
    return {path for path, lines in gains if any(2 * len(lines & it) >= len(it) for it in losses)}
