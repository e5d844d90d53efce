"""A three-way merge of one file."""

from __future__ import annotations

from patchkit.core.files import File, split_lines
from patchkit.core.linediff import merge_lines


def merge_files(base: File, theirs: File, ours: File) -> File | None:
    """Both sides' changes, or None if two different ones touch."""
    mode = ours.mode if theirs.mode == base.mode else theirs.mode
    if base.data in (theirs.data, ours.data) or theirs.data == ours.data:
        return File(ours.data if theirs.data == base.data else theirs.data, mode)
    sides = base, theirs, ours
    lines = (
        None if any(it.is_binary for it in sides) else merge_lines(*(split_lines(it.data) for it in sides))
    )
    return None if lines is None else File(b"".join(lines), mode)
