"""Choosing anchors: whole lines, distinctive, and as short as is unique."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from patchkit.core.linediff import Splice, apply_splices, trimmed
from patchkit.core.model import Edit
from patchkit.core.planning.anchors import CRLF, LF, Text, distinctiveness, seems_applied, splice_of

Window = tuple[int, int]

_NEAR = 12  # up to this many lines of context, every split between above and below is tried


def edits_for(path: str, text: Text, splices: Sequence[Splice], reuse: Iterable[Edit] = ()) -> list[Edit]:
    """Edits that make the splices, which are in order and do not overlap. The text is not empty.

    An edit in `reuse` that makes one of them is kept as it is; one that is near lends its anchor and place.
    """
    old = {splice: edit for edit in reuse if (splice := _unmistakable_splice(edit, text))}
    spare = {splice: edit for splice, edit in old.items() if splice not in splices}
    edits = [
        replace(old[splice], file=path) if splice in old else _amended(path, text, splice, spare)
        for splice in splices
    ]
    made = [splice for edit in edits if (splice := splice_of(edit, text))]
    wanted = apply_splices(text.lines, splices)
    if made == list(splices) or (
        all(a.end < b.start for a, b in pairwise(made)) and apply_splices(text.lines, made) == wanted
    ):
        return edits
    # In a run of equal lines, two changes can slide into each other. One change cannot.
    whole = trimmed(text.lines, wanted)
    return [_amended(path, text, whole, old)] if whole.lines or whole.end > whole.start else []


def anchor_lines(edit: Edit, text: Text) -> Window:
    """The lines that an anchor quotes, wholly or in part."""
    searched = text.searched_by(edit)
    first = searched.count(LF, 0, searched.find(edit.anchor))
    return first, first + edit.anchor.removesuffix(LF).count(LF) + 1


def _unmistakable_splice(edit: Edit, text: Text) -> Splice | None:
    """A hunk that repeats its neighbour must quote it, or `apply` takes it for one that upstream has."""
    return None if seems_applied(edit, text) else splice_of(edit, text)


def _amended(path: str, text: Text, splice: Splice, spare: dict[Splice, Edit]) -> Edit:
    near = next((old for old in spare if old.start <= splice.end and splice.start <= old.end), None)
    if near is None:
        return _edit_for(path, text, splice)
    old = spare.pop(near)
    first, last = anchor_lines(old, text)
    covers = first <= splice.start and splice.end <= last
    edit = _quoting(path, text, splice, (first, last), exactly=True) if covers else None
    return replace(edit or _edit_for(path, text, splice), place=old.place, encoding=old.encoding)


def _edit_for(path: str, text: Text, splice: Splice) -> Edit:
    for strict in (True, False):
        for windows in _windows(splice, len(text.lines)):
            weights = {window: distinctiveness(b"".join(text.lines[slice(*window)])) for window in windows}
            for window in sorted(windows, key=lambda window: -weights[window]):
                says_enough = weights[window] > 0 or not strict
                if says_enough and (edit := _quoting(path, text, splice, window, exactly=strict)):
                    return edit
    raise AssertionError("the whole text is an anchor that occurs once")


def _windows(splice: Splice, length: int) -> Iterator[list[Window]]:
    """Ranges of lines around the splice, in groups of one size, the smallest first."""
    context = 0
    while context <= 4 * length:
        aboves = range(context, -1, -1) if context <= _NEAR else (context, context // 2, 0)
        windows = [(max(splice.start - n, 0), min(splice.end + context - n, length)) for n in aboves]
        yield [(first, last) for first, last in dict.fromkeys(windows) if last > first]
        context = context + 1 if context < _NEAR else context * 3 // 2
    yield [(0, length)]


def _quoting(path: str, text: Text, splice: Splice, window: Window, exactly: bool) -> Edit | None:
    """The edit that quotes this window, if it makes the splice (or, unless `exactly`, the same text)."""
    lines, (first, last) = text.lines, window
    anchor = b"".join(lines[first:last])
    result = b"".join((*lines[first : splice.start], *splice.lines, *lines[splice.end : last]))
    spellings = (anchor.replace(CRLF, LF), result.replace(CRLF, LF)), (anchor, result)
    for spelling in dict.fromkeys(spellings):
        edit = Edit(path, *spelling)
        made = _unmistakable_splice(edit, text)
        if made == splice:
            return edit
        if made and not exactly and apply_splices(lines, [made]) == apply_splices(lines, [splice]):
            return edit
    return None
