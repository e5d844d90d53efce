"""For `import --from-tree`: diffs that were made against the laid-out, rewritten tree."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from patchkit.core.errors import Place
from patchkit.core.files import Overlay
from patchkit.core.layout.laid_out import LaidOut
from patchkit.core.layout.way_back import WayBack
from patchkit.formats.diff_apply import AppliedDiff
from patchkit.formats.diff_model import ADDED, FileDiff
from patchkit.formats.diff_paths import in_tree


def in_upstreams_terms(
    applied: AppliedDiff, files: Sequence[FileDiff], level: int, tree: LaidOut
) -> AppliedDiff:
    """`applied` is what these files of a diff made of the tree."""
    named = [in_tree(file, level, Overlay(tree, applied.changes)) for file in files]
    back = WayBack(tree.layout, tree.files, partial(_place_in_diff, named, applied))
    changes = back.changes(applied.changes, applied.renames or None)
    renames = {back.source_of(new): back.source_of(old) for new, old in applied.renames.items()}
    return AppliedDiff(changes, renames, applied.notes)


def _place_in_diff(files: Sequence[FileDiff], applied: AppliedDiff, path: str, line: int) -> Place:
    """The diff's line that adds this line of the file, or else its part for the file."""
    file, made = next((it for it in files if it.new == path), files[0]), applied.changes.get(path)
    text = made.data.split(b"\n")[line - 1 : line] if made and line else []
    added = (it for hunk in file.hunks for it in hunk.lines if it.sign == ADDED)
    numbers = (it.number for it in added if text and it.text.rstrip() == text[0].rstrip())
    return Place(file.place.file, next(numbers, file.place.line))
