"""A three-way merge of one file."""

from __future__ import annotations

from collections.abc import Callable

from patchkit.core.files import File, split_lines
from patchkit.core.linediff import merge_lines


def _merge_text(*sides: bytes) -> bytes | None:
    lines = merge_lines(*map(split_lines, sides))
    return None if lines is None else b"".join(lines)


def merge_files(
    base: File,
    theirs: File,
    ours: File,
    merge_text: Callable[[bytes, bytes, bytes], bytes | None] = _merge_text,
) -> File | None:
    """Both sides' changes, or None if two different ones touch."""
    mode = ours.mode if theirs.mode == base.mode else theirs.mode
    if base.data in (theirs.data, ours.data) or theirs.data == ours.data:
        return File(ours.data if theirs.data == base.data else theirs.data, mode)
    sides = base, theirs, ours
    data = None if any(it.is_binary for it in sides) else merge_text(base.data, theirs.data, ours.data)
    return None if data is None else File(data, mode)
