"""What is kept of a merged hunk, so that a later bump can tell whether upstream still has it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from zlib import crc32

from patchkit.core.carry.source_text import keys_of
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.files import File, Mode, Snapshot
from patchkit.core.linediff import Splice, apply_splices, diff_lines
from patchkit.core.model import Checksum, Hunk, MergedLines, Patch, Rename
from patchkit.core.planning.plan import Plan

_SIZES = (1, 2, 4, 8, 16, 32)  # ggml repeats itself, so it may take many lines to tell two places apart
_MOST_KEPT = 4  # checksums for each side of a hunk
_Runs = Mapping[Checksum, int]  # where each run of lines starts


class Presence(Enum):
    PRESENT = auto()
    UNDONE = auto()  # the lines that the hunk replaced are back
    CHANGED = auto()  # neither the old lines nor the new are there


def with_merged_lines(patch: Patch, plan: Plan, merged: Mapping[Hunk, str], upstream: Snapshot) -> Patch:
    """`plan` is on the old upstream. `merged` has the hunks that `upstream` took, each with its file."""
    before, after = plan.view(plan.patches[patch.name].requires), plan.view([patch.name])
    found = [*patch.merged_lines]
    for item in (it for it in plan.placed([patch.name]) if it.hunk in merged):
        path = item.hunk.file if isinstance(item.hunk, Rename) else merged[item.hunk] or item.hunk.file
        old = before.get(item.hunk.file)
        if item.splice:
            change = Splice(*item.splice[:2], tuple(keys_of(b"".join(item.splice.lines))))
        else:
            change = Splice(0, len(_keys(old)), tuple(_keys(after.get(item.hunk.file))))
        found.append(_merged_lines(path, old, change, upstream.get(path)))
    return replace(patch, merged_lines=recorded(found))


def recorded(lines: Iterable[MergedLines]) -> tuple[MergedLines, ...]:
    return tuple(dict.fromkeys(it for it in lines if it.added or it.removed))


def _merged_lines(path: str, old: File | None, change: Splice, new: File | None) -> MergedLines:
    keys = _keys(old)

    def around(splice: Splice) -> tuple[list[bytes], list[bytes]]:
        """The lines before and after the change, with enough of their neighbours."""
        start = max(splice.start - _SIZES[-1], 0)
        lines = keys[start : splice.end + _SIZES[-1]]
        return lines, apply_splices(lines, [splice.moved(-start)])

    def added_by(splices: Iterable[Splice]) -> tuple[Checksum, ...]:
        return _shortest(
            {
                sum: run
                for it in splices
                for sum, run in _runs_in(around(it)[1], size)
                if _is_new(sum, old, new)
            }
            for size in _SIZES
        )

    ours = added_by([change]) if any(change.lines) else ()
    if any(change.lines) and not ours:  # upstream made the change in its own words, or has reworked it since
        theirs = diff_lines(keys, _keys(new))
        ours = added_by([it for it in theirs if it.start <= change.end and change.start <= it.end])
    before, after = around(change)
    removed = _shortest(
        {
            sum: run
            for sum, run in _runs_in(before, size)
            if sum not in _runs(new, size) and sum not in dict(_runs_in(after, size))
        }
        for size in _SIZES
    )
    return MergedLines(path, ours, removed)


def _is_new(sum: Checksum, old: File | None, new: File | None) -> bool:
    return sum in _runs(new, sum.lines) and sum not in _runs(old, sum.lines)


def _shortest(by_size: Iterable[Mapping[Checksum, bytes]]) -> tuple[Checksum, ...]:
    """The fewest lines that will do, since their neighbours may change. Of those, code before comments."""
    runs = next(filter(None, by_size), {})
    ranked = sorted(runs, key=lambda it: (runs[it].startswith((b"//", b"/*", b"*")), -len(runs[it])))
    return tuple(ranked[:_MOST_KEPT])


def presence(lines: MergedLines, trees: TreePair) -> tuple[Presence, MergedLines]:
    """Whether the new upstream has a merged hunk. The lines come back with the file that they moved to."""
    old = trees.old.get(lines.file)
    lines = lines._replace(file=trees.new_path_of(lines.file) if old else lines.file)
    new = trees.new.get(lines.file)
    kept = _found(lines.added, new)
    if _found(lines.removed, new) and (not kept or len(kept) < len(lines.added)):
        return Presence.UNDONE, lines
    if kept or not lines.added:
        return Presence.PRESENT, lines
    for sum, start in _found(lines.added, old).items():
        run = _keys(old)[start : start + sum.lines]
        if moved := {*trees.destinations(lines.file, run)} - {*trees.sources(lines.file, run)}:
            path = min(moved)
            removed = (it for it in lines.removed if not _found([it], trees.new[path]))
            return Presence.PRESENT, MergedLines(path, lines.added, tuple(removed))
    return Presence.CHANGED, lines


def is_taken_out(lines: MergedLines, versions: Sequence[File | None], most_changes: float) -> bool:
    """Whether a commit with no more than so many changes to the file undid a hunk, and did not rework it."""
    for before, after in reversed([*pairwise(versions)]):
        is_back = _found(lines.removed, after) and not _found(lines.removed, before)
        if (had := _found(lines.added, before)) or is_back:
            changes = diff_lines(_keys(before), _keys(after))
            deleted = (it for it in changes if not any(it.lines))
            is_deleted = any(
                it.start < at + n and at < it.end for it in deleted for (n, _), at in had.items()
            )
            return bool(is_back or is_deleted) and len(changes) <= most_changes
    return False


def _found(sums: Iterable[Checksum], file: File | None) -> _Runs:
    return {it: runs[it] for it in sums if it in (runs := _runs(file, it.lines))}


@lru_cache(2 * len(_SIZES))
def _runs(file: File | None, size: int) -> _Runs:
    return {sum: start for start, (sum, _) in enumerate(_runs_in(_keys(file), size))}


def _runs_in(keys: Sequence[bytes], size: int) -> Iterator[tuple[Checksum, bytes]]:
    runs = (b"\n".join(keys[start : start + size]) for start in range(len(keys) - size + 1))
    return ((Checksum(size, crc32(run)), run) for run in runs)


def _keys(file: File | None) -> list[bytes]:
    """A binary file is one line, and so is an unusual mode."""
    if file is None:
        return []
    keys = [file.data] if file.is_binary else keys_of(file.data)
    return keys if file.mode is Mode.REGULAR else [*keys, file.mode.name.encode()]
