"""Telling a renamed file from one deleted and another added."""

from __future__ import annotations

from collections import Counter

from patchkit.core.files import Changes, Mode, Snapshot, split_lines

_MOST_PAIRS = 100_000  # past this, only unchanged files are paired


def find_renames(before: Snapshot, edits: Changes) -> dict[str, str]:
    """New path to old path, for files that are the same or share more than half of their lines."""
    added = {path: file.data for path, file in edits.items() if file and file.data and path not in before}
    deleted = (path for path, file in edits.items() if file is None and path in before) if added else ()
    gone = {path: before[path].data for path in deleted if before[path].mode is not Mode.SYMLINK}
    by_content = {data: path for path, data in gone.items()}
    candidates = [(2.0, new, by_content[data]) for new, data in added.items() if data in by_content]
    if gone and len(added) * len(gone) <= _MOST_PAIRS:
        old_lines = {path: Counter(split_lines(data)) for path, data in gone.items()}
        for new, data in added.items():
            lines = Counter(split_lines(data))
            candidates += [(_likeness(lines, theirs), new, old) for old, theirs in old_lines.items()]
    renames: dict[str, str] = {}
    taken = set()
    for likeness, new, old in sorted(candidates, reverse=True):
        if likeness > 0.5 and new not in renames and old not in taken:
            renames[new] = old
            taken.add(old)
    return renames


def _likeness(ours: Counter[bytes], theirs: Counter[bytes]) -> float:
    shared = sum(min(ours[line], theirs[line]) for line in ours.keys() & theirs.keys())
    return shared and shared / max(ours.total(), theirs.total())
