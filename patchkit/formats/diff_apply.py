"""Applying a diff to a tree, in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from patchkit.core.errors import Finding, Problem
from patchkit.core.files import File, Mode, Overlay, Snapshot, parent_folders
from patchkit.formats.binary_patch import apply_delta
from patchkit.formats.diff_model import FileDiff
from patchkit.formats.diff_paths import fitting_level, in_tree
from patchkit.formats.git_encoding import blob_id
from patchkit.formats.hunk_fit import Ambiguous, OffsetLimit, TargetFile


@dataclass
class AppliedDiff:
    changes: dict[str, File | None] = field(default_factory=dict)
    renames: dict[str, str] = field(default_factory=dict)  # new path -> old path
    notes: list[Problem] = field(default_factory=list)


def apply_diff(
    files: Sequence[FileDiff], level: int, before: Snapshot, reach: OffsetLimit, fuzz: int = 0
) -> AppliedDiff:
    """Raises Finding with a problem for each file that does not fit."""
    applied, failures = AppliedDiff(), []
    now = Overlay(before, applied.changes)
    # git lists files by name, so one may take the place of another that leaves further down.
    leaving = {in_tree(file, level, before).old for file in files if file.renames or file.deletes}
    arrived: set[str] = set()
    for written in files:
        file = in_tree(written, level, now)
        is_original = file.copies or ((file.renames or file.deletes) and file.old in arrived)
        old = before.get(file.old) if is_original and file.old in before else now.get(file.old)
        creates = _creates(file, old)
        try:
            if not creates and not old:
                raise _missing(file, written, level, now)
            if creates or file.old != file.new:
                _check_free(file, now, leaving - arrived)
                arrived.add(file.new)
            new = _patched(file, None if creates else old, reach, fuzz, applied.notes)
        except Finding as failure:
            failures.append(failure)
            continue
        if file.renames:
            applied.renames[file.new] = applied.renames.pop(file.old, file.old)
            if not is_original:
                applied.changes[file.old] = None
        if new or not is_original:
            applied.changes[file.new] = new
    if failures:
        kind = Ambiguous if all(isinstance(failure, Ambiguous) for failure in failures) else Finding
        raise kind(problem for failure in failures for problem in failure.problems)
    applied.changes = {path: file for path, file in applied.changes.items() if file != before.get(path)}
    applied.renames = {
        new: old for new, old in applied.renames.items() if new != old and old in before and new in now
    }
    return applied


def has_id(file: File, start: str) -> bool:
    """Whether git's hash of the file starts so."""
    return any(blob_id(file.data, algorithm).startswith(start) for algorithm in ("sha1", "sha256"))


def _mismatch(file: FileDiff, message: str, hint: str) -> Finding:
    return Finding([Problem(message, file.place, hint, kind="misfit")])


def _creates(file: FileDiff, old: File | None) -> bool:
    """Without a header that says so, `@@ -0,0` may make a file or add to the top of one."""
    if file.dated_1970[0] and old and not old.data:
        return False  # the date was that of an empty file
    if file.creates or len(file.hunks) != 1 or file.hunks[0].start or file.hunks[0].old:
        return file.creates
    if old is None:
        return file.old == file.new
    return bool(old.data) and (file.is_pasted or old.data.startswith(b"".join(file.hunks[0].new)))


def _missing(file: FileDiff, written: FileDiff, level: int, tree: Snapshot) -> Finding:
    fits = fitting_level(written.old if file.old != file.new else written.new, tree)
    hint = "import the patch that adds it first" if fits in (None, level) else f"it has one with -p {fits}"
    return _mismatch(file, f"the tree has no file {file.old}", hint)


def _check_free(file: FileDiff, tree: Snapshot, leaving: set[str]) -> None:
    for path in (file.new, *parent_folders(file.new)):
        if path in tree and path not in leaving:
            what = "it" if path == file.new else f"{path}, which is no folder"
            message = f"this diff makes {file.new}, but the tree already has {what}"
            raise _mismatch(file, message, "if upstream or another patch has this change, leave it out")


def _patched(
    file: FileDiff, old: File | None, reach: OffsetLimit, fuzz: int, notes: list[Problem]
) -> File | None:
    if file.binary:
        data = _binary(file, old)
    elif file.hunks:
        target = TargetFile(file.old, old.data if old else b"")
        is_original = has_id(old, file.old_id) if old and file.old_id else None
        data = target.patched(file.hunks, reach, fuzz, is_original)
        notes += target.notes
    elif old and file.deletes and file.old_id and has_id(old, file.old_id):
        data = b""  # git diff --irreversible-delete
    else:
        data = old.data if old else b""
    if file.deletes and data:
        message = f"this diff deletes {file.old}, which has lines that the diff does not show"
        raise _mismatch(file, message, "make the diff again against this upstream")
    if file.deletes or (file.is_pasted and file.hunks and not data):
        return None
    return File(data, file.mode or (old.mode if old else Mode.REGULAR))


def _binary(file: FileDiff, old: File | None) -> bytes:
    assert file.binary
    data: bytes | None = file.binary.data
    if file.binary.is_delta:
        data = apply_delta(old.data if old else b"", file.binary.data)
    if data is None or (old and not has_id(old, file.old_id)):
        message = f"this binary patch is for another version of {file.old}"
        raise _mismatch(file, message, "make the diff again against this upstream")
    return data
