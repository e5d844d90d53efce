"""Making one commit's change to a file in another version of that file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from patchkit.core.files import File, Mode, split_lines
from patchkit.core.linediff import Splice, apply_splices, diff_lines
from patchkit.core.planning.anchors import distinctiveness

Lines = Sequence[bytes]


class Merged(NamedTuple):
    file: File | None
    has_conflict: bool = False  # some of the change was left out


class _Region(NamedTuple):
    """Changes of the two sides that touch, each by its lines in the commit's parent."""

    start: int
    end: int
    ours: list[Splice]
    theirs: list[Splice]
    shift: int  # how far their earlier changes have moved `start`


def is_text(file: File | None) -> bool:
    return file is not None and file.mode is not Mode.SYMLINK and not file.is_binary


@lru_cache(64)
def splices_between(old: bytes, new: bytes) -> list[Splice]:
    return diff_lines(split_lines(old), split_lines(new))


def distance(one: File | None, other: File | None) -> int:
    """The number of lines that differ. Any other difference counts as one line."""
    if one and other and is_text(one) and is_text(other):
        splices = splices_between(one.data, other.data)
        return sum(it.end - it.start + len(it.lines) for it in splices) + (one.mode != other.mode)
    return 0 if one == other else 1 + sum(file.data.count(b"\n") for file in (one, other) if file)


def changed_lines(old: File | None, new: File | None) -> Iterator[tuple[object, int]]:
    """How many more of each line, and of each mode, the new file has."""
    gained = Counter(_parts(new))
    gained.subtract(_parts(old))
    return ((part, times) for part, times in gained.items() if times)


def _parts(file: File | None) -> list[object]:
    return [file.mode, *split_lines(file.data)] if file else []


def merge(old: File | None, new: File | None, current: File | None, tip: File | None) -> Merged:
    """A three-way merge. The fork has resolved each conflict already, so its `tip` decides those."""
    if current in (old, new):
        return Merged(new)
    if not (new and current) or Mode.SYMLINK in (new.mode, current.mode, old and old.mode):
        return Merged(new) if current and new == tip else Merged(current, True)
    mode = new.mode if old and old.mode != new.mode else current.mode
    old = old or File(b"")
    if new.data in (old.data, current.data):
        return Merged(File(current.data, mode))
    if all(map(is_text, (old, new, current))):
        data, has_conflict = _merge_text(old.data, new.data, current.data, (tip or current).data)
        return Merged(File(data, mode), has_conflict)
    is_taken = old.data == current.data or (tip is not None and tip.data == new.data)
    return Merged(File(new.data if is_taken else current.data, mode), not is_taken)


def _merge_text(old: bytes, new: bytes, current: bytes, tip: bytes) -> tuple[bytes, bool]:
    base, lines = split_lines(old), split_lines(current)
    regions = [it for it in _regions(splices_between(old, new), splices_between(old, current)) if it.ours]
    chosen = [splice.moved(it.shift) for it in regions if not it.theirs for splice in it.ours]

    def text(more: list[Splice]) -> bytes:
        return b"".join(apply_splices(lines, sorted([*chosen, *more])))

    has_conflict = False
    for region in (it for it in regions if it.theirs and not _is_there(base, it)):
        as_in_tip = _same_changes(base, region.ours, lines, splices_between(current, tip))
        options = [it for it in _resolutions(base, region, as_in_tip) if _fit(lines, it, chosen)] or [[]]
        best = min(options, key=lambda option: distance(File(text(option)), File(tip)))
        chosen += best
        has_conflict |= not best or (best is as_in_tip and len(best) < len(region.ours))
    return text([]), has_conflict


def _regions(ours: list[Splice], theirs: list[Splice]) -> list[_Region]:
    regions: list[_Region] = []
    shift = 0
    for splice, is_ours in sorted([*product(ours, [True]), *product(theirs, [False])]):
        if not regions or regions[-1].end < splice.start:
            regions.append(_Region(splice.start, splice.end, [], [], shift))
        region = regions[-1] = regions[-1]._replace(end=max(regions[-1].end, splice.end))
        (region.ours if is_ours else region.theirs).append(splice)
        shift += 0 if is_ours else len(splice.lines) - (splice.end - splice.start)
    return regions


def _version(base: Lines, region: _Region, splices: list[Splice]) -> tuple[bytes, ...]:
    moved = (splice.moved(-region.start) for splice in sorted(splices))
    return tuple(apply_splices(base[region.start : region.end], moved))


def _is_there(base: Lines, region: _Region) -> bool:
    """Whether their changes include ours."""

    def includes(theirs: Splice, ours: Splice) -> bool:
        return (
            theirs.start <= ours.start
            and ours.end <= theirs.end
            and b"".join((b"\n", *ours.lines)) in b"".join((b"\n", *theirs.lines))
        )

    if _version(base, region, region.ours) == _version(base, region, region.theirs):
        return True
    # Any change to a line would include its deletion, and any block a blank line.
    return all(
        ours in region.theirs or (_says_much(ours.lines) and any(includes(it, ours) for it in region.theirs))
        for ours in region.ours
    )


def _resolutions(base: Lines, region: _Region, as_in_tip: list[Splice]) -> Iterator[list[Splice]]:
    """What a person may have made of the region, as changes to the current text. The first wins a tie."""
    ours, theirs = _version(base, region, region.ours), _version(base, region, region.theirs)
    start = region.start + region.shift
    end = start + len(theirs)
    if not any(_overlap(a, b) for a, b in product(region.ours, region.theirs)):
        yield [Splice(start, end, _version(base, region, [*region.ours, *region.theirs]))]
        yield from filter(None, [as_in_tip])
        return
    yield []
    yield as_in_tip
    added = tuple(line for splice in region.ours for line in splice.lines)
    yield from ([Splice(at, at, added)] for at in (end, start) if added)
    yield [Splice(start, end, ours)]


def _same_changes(base: Lines, ours: list[Splice], lines: Lines, to_tip: list[Splice]) -> list[Splice]:
    """Those of our changes that the tip has in one place, wherever a merge has put them."""

    def key(text: Lines, splice: Splice) -> tuple[bool, tuple[bytes, ...]]:
        return bool(splice.lines), splice.lines or tuple(text[splice.start : splice.end])

    wanted = {key(base, splice) for splice in ours}
    found = ([it for it in to_tip if key(lines, it) == one] for one in wanted if _says_much(one[1]))
    return sorted(places[0] for places in found if len(places) == 1)


def _says_much(lines: Lines) -> bool:
    return any(map(distinctiveness, lines))


def _overlap(one: Splice, other: Splice) -> bool:
    return one[:2] == other[:2] or (one.start < other.end and other.start < one.end)


def _fit(lines: Lines, splices: list[Splice], chosen: list[Splice]) -> bool:
    """They keep off the chosen ones, and put nothing after a last line that has no ending."""
    if any(_overlap(a, b) for a, b in product(splices, chosen)):
        return False
    seams = ([*lines[: it.start][-1:], *it.lines, *lines[it.end : it.end + 1]] for it in splices)
    return all(line.endswith(b"\n") for seam in seams for line in seam[:-1])
