"""Following a merged hunk through later upstreams, each of which must show that it still has the change."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from zlib import crc32

from patchkit.core.carry.definitions import DefinitionTracker
from patchkit.core.carry.follow import follow
from patchkit.core.carry.source_text import WORD, is_significant, keys_of
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.files import File, Snapshot, split_lines
from patchkit.core.linediff import Splice, diff_lines
from patchkit.core.model import Hunk, MergedLines
from patchkit.core.planning.plan import Plan
from patchkit.core.scopes.blocks import BlockKind
from patchkit.core.scopes.comments import code_of, without_comments

_TOKEN = re.compile(rb"\w+|\S")
_CONTEXT = 3  # significant lines on each side
_Sums = Counter[int]


def merged_lines(
    plan: Plan, name: str, hunks: Collection[Hunk], upstream: Snapshot
) -> tuple[list[MergedLines], bool]:
    """Where a new upstream has some hunks of a patch, and whether it shows each of their changes.

    Where it does not, whatever it did to that function is kept track of instead.
    """
    patch = plan.patches[name]
    part = plan.with_patches(replace(patch, hunks=tuple(it for it in patch.hunks if it in hunks)))
    before, after = plan.view(patch.requires), part.view([name])
    changes, renames = after.since(before)
    unpatched, patched = TreePair(before, upstream), TreePair(after, upstream)
    found, is_whole = [], True
    for path in changes:
        source = renames.get(path, path)
        for ours, theirs in _changes(unpatched, patched, source, path):
            if ours.added or ours.removed:  # else it is only comments or spacing
                shown = followed(ours, patched)
                found.append(shown or theirs())
                is_whole &= bool(shown)
    return [it for it in found if it and (it.added or it.removed)], is_whole


def _changes(
    unpatched: TreePair, patched: TreePair, source: str, path: str
) -> Iterator[tuple[MergedLines, Callable[[], MergedLines | None]]]:
    """Each of a patch's changes to a file, with a way to get upstream's own change to the same place."""

    def of_file(tree: Snapshot) -> MergedLines:
        return _changed(MergedLines(path), _attributes(unpatched.old.get(path)), _attributes(tree.get(path)))

    def of_upstream(run: LineRange) -> MergedLines | None:
        if (own := run.definition) and run.end <= own.end:
            run = replace(run, start=own.start, size=own.end - own.start)
        spans = _spans(unpatched, run) if source in unpatched.old else None
        return spans and _change_of(*spans)

    yield of_file(patched.old), partial(of_file, patched.new)
    if path in patched.old and not patched.old[path].is_binary:
        old, new, growth = unpatched.old_text(source), patched.old_text(path), 0
        for splice in _with_moves_joined(old.lines, diff_lines(old.lines, new.lines)):
            before = LineRange(source, old, splice.start, splice.end - splice.start)
            after = LineRange(path, new, splice.start + growth, len(splice.lines))
            growth += after.size - before.size
            yield _change_of(before, after), partial(of_upstream, before)


def _with_moves_joined(old: Sequence[bytes], splices: Iterable[Splice]) -> list[Splice]:
    """Lines that move a short way are one change, since a diff may as well move their neighbours."""
    joined: list[Splice] = []
    for it in splices:
        if joined:
            last = joined[-1]
            gone, come = [*old[last.start : last.end], *old[it.start : it.end]], [*last.lines, *it.lines]
            moved = set(filter(is_significant, keys_of(b"".join(gone)))) & {*keys_of(b"".join(come))}
            if moved and it.start - last.end <= _CONTEXT + len(gone) + len(come):
                it = Splice(joined.pop().start, it.end, (*last.lines, *old[last.end : it.start], *it.lines))
        joined.append(it)
    return joined


def followed(lines: MergedLines, trees: TreePair) -> MergedLines | None:
    """The lines in the new tree, if that has all that the change added, and nothing that it removed."""
    if lines.place is None:
        path = trees.new_path_of(lines.file) if lines.file in trees.old else lines.file
        is_shown = _shows(lines, Counter(), _attributes(trees.new.get(path)))
        return lines._replace(file=path) if is_shown else None
    if not (run := _in_old_tree(lines, trees)) or not (spans := _spans(trees, run)):
        return None
    old, new = (_token_pairs(it) + _line_pairs(it) for it in spans)
    file, place, *_ = _at(spans[1])
    is_shown = _shows(lines, old, new) and _conditions(spans[1]) <= _conditions(spans[0])
    return lines._replace(file=file, place=place) if is_shown else None


def rewritten(lines: MergedLines, trees: TreePair) -> MergedLines | None:
    """For a change that is no longer shown: whatever took its place, unless that is what it had removed."""
    run = _in_old_tree(lines, trees) if lines.place else None
    if not (spans := run and _spans(trees, run)):
        return None
    new = _change_of(*spans)
    added = tuple(it for it in new.added if it not in lines.removed)
    return lines._replace(file=new.file, place=new.place, added=added) if added or lines.removed else None


def _shows(lines: MergedLines, old: _Sums, new: _Sums) -> bool:
    """The counts are set against the old ones, since the lines around the change may have the same words."""
    has_added = all(new[it] >= max(old[it], 1) for it in lines.added)
    return has_added and all(new[it] <= old[it] for it in lines.removed)


def _conditions(run: LineRange) -> int:
    return sum(it.kind is not BlockKind.NAMED for it in run.outline.scope_above(run.start))


def _in_old_tree(lines: MergedLines, trees: TreePair) -> LineRange | None:
    """The pin may have been moved without a bump."""
    assert lines.place
    start, size, checksum = lines.place
    text = trees.old_text(lines.file)
    starts = sorted(range(len(text.lines) - size + 1), key=lambda it: abs(it - start))
    runs = (LineRange(lines.file, text, it, size) for it in starts if lines.file in trees.old)
    return next((it for it in runs if _checksum(it) == checksum), None)


def _spans(trees: TreePair, run: LineRange) -> tuple[LineRange, LineRange] | None:
    """Lines of the old tree that take in the run, and those that stand in their place in the new one."""
    wide = run
    for side in (-1, 1) * _CONTEXT:
        wide = wide.widened(side) or wide
    if wide.size and isinstance(place := follow(trees, wide), LineRange):
        return run, replace(place, start=place.start + run.start - wide.start, size=run.size)
    if (path := trees.new_path_of(run.path)) not in trees.new and not run.definition:
        return None
    pair, own = trees.alignment(run.path, path), run.definition
    bounds = [0, len(pair.old.lines)], [0, len(pair.new.lines)]
    if own and run.end <= own.end:
        if own not in pair.partners:
            if not (moved := DefinitionTracker(trees, run.path, own).new_definition()):
                return None
            path, pair = moved
        bounds = [own.start, own.end], [pair.partners[own].start, pair.partners[own].end]
    keys = run.text.keys
    times = Counter([*run.keys, *(keys[it] for side in run.neighbours for it in side)])
    for side, neighbours in enumerate(run.neighbours):
        unique = (it for it in neighbours if times[keys[it]] == 1)  # a diff may pair others in several ways
        anchors = ((it, to) for it in unique if (to := pair.forward(it)) is not None)
        for bound, line in zip(bounds, next(anchors, ()), strict=False):
            bound[side] = line + 1 - side
    (start, end), (new_start, new_end) = bounds
    if new_end < new_start:
        return None
    old = replace(run, start=start, size=end - start)
    new = LineRange(path, pair.new, new_start, new_end - new_start)
    stayed = _copies(run, new)
    return (run, stayed[0]) if len(stayed) == len(_copies(run, old)) == 1 else (old, new)


def _copies(run: LineRange, within: LineRange) -> list[LineRange]:
    found = run.found_in(within.path, within.text) if run.size else []
    return [it for it in found if within.start <= it.start and it.end <= within.end]


def _change_of(before: LineRange, after: LineRange) -> MergedLines:
    """By pairs of tokens, which outlast other edits. A change of order or indentation may alter none."""
    lines = _changed(_at(after), _token_pairs(before), _token_pairs(after))
    if lines.added or lines.removed:
        return lines
    return _changed(lines, _line_pairs(before), _line_pairs(after))


def _changed(lines: MergedLines, before: _Sums, after: _Sums) -> MergedLines:
    added, removed = (tuple(sorted(it)) for it in (after - before, before - after))
    return lines._replace(added=added, removed=removed)


def _at(run: LineRange) -> MergedLines:
    return MergedLines(run.path, (run.start, run.size, _checksum(run)))


def _checksum(run: LineRange) -> int:
    return crc32(b"\n".join(run.keys if run.size else run.edges))


def _token_pairs(run: LineRange) -> _Sums:
    pairs = (b" ".join(it) for line in _code(run) for it in pairwise(_TOKEN.findall(line)))
    return Counter(map(crc32, filter(WORD.search, pairs)))


def _line_pairs(run: LineRange) -> _Sums:
    """With each line by itself."""
    code = _code(run)
    return Counter(crc32(b"\n".join([*it, b""])) for it in (*zip(code), *pairwise(code)))


def _code(run: LineRange) -> list[bytes]:
    return code_of(run.path, split_lines(without_comments(run.path, b"".join(run.lines), strings=True)))


def _attributes(file: File | None) -> _Sums:
    """What a file has besides its lines."""
    if file is None:
        return Counter()
    return Counter([crc32(file.mode.value.encode() + (file.data if file.is_binary else b""))])
