"""Where a diff's hunks go in a file. The line numbers may be off and, with fuzz, the outer context."""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from itertools import accumulate, groupby, takewhile

from patchkit.core.carry.source_text import is_significant, keys_of
from patchkit.core.errors import Finding, Place, Problem
from patchkit.core.files import split_lines
from patchkit.core.linediff import Splice
from patchkit.core.messages import count, printable
from patchkit.formats.diff_model import ADDED, CONTEXT, REMOVED, DiffHunk, DiffLine
from patchkit.formats.hunk_reader import SAVE_AGAIN

_HEADING = re.compile(rb"[A-Za-z_$]")
_CALLED = re.compile(rb"\w+(?= ?\()")
_USUAL_CONTEXT = 3  # lines; when so many match at the very line stated, that is no accident
_GROWTH = 60  # lines that upstream may have added among those of a hunk
_BY_HAND = "make the change by hand where it belongs, and make the diff again"
_MORE_EVIDENCE = (
    "make the diff again with `git diff`, or with more context; "
    "if `patch` puts it in the right place, list it in a `series` and import that"
)


class OffsetLimit(Enum):
    """How far from its stated line a hunk may land."""

    EXACT = auto()
    UNIQUE = auto()  # anywhere, if its lines occur once
    STATED = auto()  # as EXACT, but the line number needs nothing to bear it out, as with GNU patch
    NEAREST = auto()  # at the nearest of several places, as with GNU patch

    @property
    def is_exact(self) -> bool:
        return self in (OffsetLimit.EXACT, OffsetLimit.STATED)

    @property
    def is_quilts(self) -> bool:
        return self in (OffsetLimit.STATED, OffsetLimit.NEAREST)


class Ambiguous(Finding):
    """A hunk fits in several places, so trying it on another tree would be a guess too."""


def _with_lf(lines: Sequence[bytes]) -> list[bytes]:
    return [line[:-2] + b"\n" if line.endswith(b"\r\n") else line for line in lines]


def _margins(hunk: DiffHunk) -> tuple[int, int]:
    """The lines of context before and after the changes."""
    before, after = (
        len([*takewhile(lambda line: line.sign == CONTEXT, lines)])
        for lines in (hunk.lines, hunk.lines[::-1])
    )
    return before, after


def _listed(places: Sequence[int]) -> str:
    return "lines " + ", ".join(str(at + 1) for at in places[:8]) + (", ..." if len(places) > 8 else "")


class TargetFile:
    """A file that hunks are fitted to."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.data = path, data
        self.lines = split_lines(data)
        self.notes: list[Problem] = []
        self._fuzzy_start = 0  # of the last hunk that needed fuzz

    def patched(
        self, hunks: Sequence[DiffHunk], reach: OffsetLimit, fuzz: int = 0, is_original: bool | None = None
    ) -> bytes:
        """`is_original` says whether the diff's hash is the file's, if it has one."""
        # Pages and difflib leave out "\ No newline at end of file".
        is_marked = any(not line.text.endswith(b"\n") for hunk in hunks for line in hunk.lines)
        lent = b""
        if self.data and not self.data.endswith(b"\n") and not is_marked:
            lent = b"\r\n" if b"".join(self.lines[-2:-1]).endswith(b"\r\n") else b"\n"
            self.lines[-1] += lent
        offset = 0
        splices: list[tuple[Splice, DiffHunk]] = []
        landed: list[tuple[DiffHunk, int]] = []
        for hunk in hunks:
            if (at := self._locate(hunk, offset, reach)) is None:
                done = splices[-1][0].end if splices else 0
                if not (found := self._with_fuzz(hunk, fuzz, done)):
                    raise Finding([self._mismatch(hunk, hunk.start + offset, reach, fuzz)])
                hunk, at = found
            elif at < self._fuzzy_start:
                message = f"this hunk fits {self.path} above the place that fuzz found for an earlier one"
                raise Ambiguous([Problem(message, hunk.place, _BY_HAND, kind="ambiguous")])
            offset = at - hunk.start
            landed.append((hunk, offset))
            splices += [(splice, hunk) for splice in self._splices(hunk, at)]
        if not is_original or any(offset for _, offset in landed):
            self._check_places(landed, reach, is_original is False)
        return self._joined(splices).removesuffix(lent)

    def _check_places(
        self, landed: list[tuple[DiffHunk, int]], reach: OffsetLimit, is_other_version: bool
    ) -> None:
        """Where only a line number chose a hunk's place, the rest of the diff must bear it out.

        A series means what quilt makes of it, so there it is enough that nothing speaks against the place.
        """
        is_other_version |= any(offset for _, offset in landed)
        is_as_stated = not is_other_version and all(self._is_as_stated(it) for it, _ in landed)
        has_context = all(max(_margins(hunk)) >= _USUAL_CONTEXT for hunk, _ in landed)
        if is_as_stated and (reach.is_quilts or has_context):
            return
        places = [self._fits(hunk, hunk.start + offset) for hunk, offset in landed]
        for number, (hunk, offset) in enumerate(landed):
            if number:
                is_in_step = offset == landed[number - 1][1]
            else:  # in another version, a copy may have come to the very line that is stated
                is_in_step = is_as_stated or [it for _, it in landed[:2]] == [0, 0]
            if not is_in_step and not reach.is_quilts:
                places[number] = self._with_near_copies(hunk, places[number])
        sure = [number for number, found in enumerate(places) if len(found) == 1]
        offsets = [0, *(landed[number][1] for number in sure), None]
        bounds = [0, *(places[number][0] for number in sure), len(self.lines)]
        for number, (hunk, offset) in enumerate(landed):
            at, is_sure, sure_above = hunk.start + offset, len(places[number]) == 1, bisect(sure, number)
            above, below = offsets[sure_above : sure_above + 2]
            top, bottom = bounds[sure_above : sure_above + 2]
            last, last_offset = landed[max(number - 1, 0)]
            headed = [other for other in places[number] if self._is_under_heading(hunk, other)]
            is_between = above == offset == below and bool(sure_above or not is_other_version)
            has_moved = hunk.heading and headed == [at] and not reach.is_quilts  # with its function
            if last.start < hunk.start and at < last.start + last_offset and not has_moved:
                doubt = "that is above the hunk before it"
            elif is_sure and (headed or not offset or reach.is_quilts or self._has_other_heading(hunk, at)):
                continue
            elif (headed or is_sure) and at not in headed:
                doubt = f"its @@ line puts it in {printable(hunk.heading)!r}"
            elif below is not None and below != offset and hunk.start + below in places[number]:
                doubt = f"the hunks below put it at line {hunk.start + below + 1}"
            elif _margins(hunk) == (0, 0) and is_other_version and not is_between:
                doubt = "it has no context, and was made for another version of the file"
            elif is_between or reach.is_quilts or [it for it in headed if top <= it <= bottom] == [at]:
                continue
            else:
                fits = f"it may belong at {_listed(places[number])}" if hunk.old else "it has no context"
                message = f"only its number puts this hunk at line {at + 1} of {self.path}: {fits}"
                raise Ambiguous([Problem(message, hunk.place, _MORE_EVIDENCE, kind="ambiguous")])
            message = f"this hunk fits at line {at + 1} of {self.path}, but {doubt}"
            raise Finding([Problem(message, hunk.place, _BY_HAND, kind="ambiguous")])

    def _has_other_heading(self, hunk: DiffHunk, at: int) -> bool:
        """Whether the function has a new signature, or other rules chose the heading, as for Objective-C."""
        if any(line.startswith(hunk.heading) for line in self._headings):
            return False
        name = _CALLED.search(hunk.heading)
        is_there = any(line.lstrip().startswith(hunk.heading) for line in self.lines)
        return is_there or bool(name and name[0] in _CALLED.findall(self._headings[at]))

    def _with_near_copies(self, hunk: DiffHunk, places: Sequence[int]) -> Sequence[int]:
        """With each place that has half of the hunk's lines, and may have had all when the diff was made."""
        old, exact = keys_of(b"".join(hunk.old)), {at + n for at in places for n in range(len(hunk.old))}
        wanted = set(filter(is_significant, old)) or set(old)
        hits = [(n, key) for n, key in enumerate(keys_of(self.data)) if key in wanted and n not in exact]
        near, reach = set(), len(old) + _GROWTH
        for number, (line, key) in enumerate(hits):
            close = {it for n, it in hits[number : number + reach] if n < line + reach}
            if 2 * len(close) >= len(wanted):
                near.add(max(line - old.index(key), 0))
        return sorted({*places, *near})

    def _fits(self, hunk: DiffHunk, at: int) -> Sequence[int]:
        """Every place that the lines of a hunk allow, of which `at` is one."""
        if not hunk.old:
            return range(len(self.lines) + 1) if hunk.start or at else [0]
        return [other for other in self.places(hunk.old) if other == at or self._at_its_edge(hunk, other)]

    def _is_as_stated(self, hunk: DiffHunk) -> bool:
        return self._is_under_heading(hunk, hunk.start) and self._at_its_edge(hunk, hunk.start)

    def _is_under_heading(self, hunk: DiffHunk, at: int) -> bool:
        return not hunk.heading or self._headings[min(at, len(self.lines))].startswith(hunk.heading)

    @cached_property
    def _headings(self) -> list[bytes]:
        """What `diff -p` and git would quote for a hunk that starts at each line."""
        return [
            *accumulate(self.lines, lambda last, line: line if _HEADING.match(line) else last, initial=b"")
        ]

    @cached_property
    def _keys(self) -> list[bytes]:
        """Lines as they are compared. difflib sees one more, empty, after the last newline."""
        return [*(_with_lf(self.lines) if b"\r" in self.data else self.lines), b"\n"]

    def places(self, lines: Sequence[bytes]) -> list[int]:
        keys, wanted = self._keys, _with_lf(lines)
        starts = (at for at, key in enumerate(keys) if key == wanted[0])
        return [at for at in starts if keys[at : at + len(wanted)] == wanted]

    def _holds(self, lines: Sequence[bytes], at: int) -> bool:
        return 0 <= at <= len(self.lines) and self._keys[at : at + len(lines)] == _with_lf(lines)

    def _locate(self, hunk: DiffHunk, offset: int, reach: OffsetLimit) -> int | None:
        old, expected = hunk.old, hunk.start + offset
        if self._holds(old, expected) and self._at_its_edge(hunk, expected):
            return expected
        found = self.places(old) if old and not reach.is_exact else []
        found = [at for at in found if self._at_its_edge(hunk, at)] or found
        found = [at for at in found if not self._is_applied_at(hunk, at)]
        if not found:
            return None
        nearest = min(found, key=lambda at: (abs(at - expected), -at))
        if len(found) > 1 and nearest != expected:
            message = f"this hunk is not at line {expected + 1} of {self.path}, and fits at {_listed(found)}"
            if reach is OffsetLimit.UNIQUE:
                hint = "correct the line number after @@, or make the diff again with more context"
                raise Ambiguous([Problem(message, hunk.place, hint, kind="ambiguous")])
            self.notes.append(
                Problem(f"{message}; took {nearest + 1}, as quilt does", hunk.place, kind="offset")
            )
        return nearest

    def _with_fuzz(self, hunk: DiffHunk, most: int, done: int) -> tuple[DiffHunk, int] | None:
        """The hunk less the context that `patch` would ignore, and its place, which is past `done`."""
        before, after = _margins(hunk)
        context = max(before, after)
        for fuzz in range(1, min(most, context) + 1):
            # Context that is missing on one side counts as ignored already.
            top, bottom = fuzz - (context - before), fuzz - (context - after)
            if self._fuzzy_places(hunk, hunk.new, top - 1, bottom - 1):
                return None  # it has been applied, and more fuzz would apply it again
            found = self._fuzzy_places(hunk, hunk.old, top, bottom)
            if len(found) > 1:
                message = f"with fuzz {fuzz}, this hunk fits {self.path} at {_listed(found)}"
                raise Ambiguous([Problem(message, hunk.place, _BY_HAND, kind="ambiguous")])
            if found and found[0] + before >= done:
                message = f"this hunk went to line {found[0] + 1} of {self.path}, with fuzz {fuzz}"
                self.notes.append(Problem(message, hunk.place, kind="fuzz"))
                self._fuzzy_start = found[0]
                top, end = max(top, 0), len(hunk.lines) - max(bottom, 0)
                return replace(hunk, start=hunk.start + top, lines=hunk.lines[top:end]), found[0] + top
            if found:
                return None
        return None

    def _fuzzy_places(self, hunk: DiffHunk, side: list[bytes], top: int, bottom: int) -> list[int]:
        """Where the side's first line may be, if these numbers of lines at its ends need not match.

        A negative number is context that the hunk lacks, which ties it to that end of the file.
        """
        skipped = max(top, 0)
        wanted = side[skipped : len(side) - max(bottom, 0)]
        last = len(self.lines) - len(wanted)
        found = [at for at in (self.places(wanted) if wanted else range(last + 1)) if skipped <= at <= last]
        if top < 0 and hunk.start == 0:
            return [at for at in found if at == 0]
        return [at - skipped for at in found if bottom >= 0 or at == last]

    def _at_its_edge(self, hunk: DiffHunk, at: int) -> bool:
        """Less context on one side means that the file ended there."""
        before, after = _margins(hunk)
        if after < before:
            return at + len(hunk.old) >= len(self.lines)
        return at == 0 or before == after or hunk.start > 0

    def _is_applied_at(self, hunk: DiffHunk, at: int) -> bool:
        """A hunk that adds lines beside its only context still fits after it has been applied."""
        growth = len(hunk.new) - len(hunk.old)
        before, after = _margins(hunk)
        starts = [start for start, context in ((at, after), (at - growth, before)) if not context]
        return growth > 0 and any(self._holds(hunk.new, start) for start in starts)

    def _splices(self, hunk: DiffHunk, at: int) -> list[Splice]:
        old = hunk.old
        here = self.lines[at : at + len(old)]
        keeps_endings = not hunk.resaved and here == old[: len(here)]
        splices = []
        for is_context, group in groupby(hunk.lines, lambda line: line.sign == CONTEXT):
            lines = list(group)
            end = at + sum(line.sign != ADDED for line in lines)
            if not is_context:
                added = [line.text for line in lines if line.sign == ADDED]
                splices.append(Splice(at, end, tuple(added if keeps_endings else self._local(added, at))))
            at = end
        if not keeps_endings and _with_lf(old) == _with_lf(hunk.new):
            message = f"this hunk changes only line endings, and those of {self.path} are not the diff's"
            raise Finding([Problem(message, hunk.place, SAVE_AGAIN, kind="misfit")])
        return splices

    def _local(self, lines: list[bytes], at: int) -> list[bytes]:
        """With the line ending that the file has there."""
        near = [line for line in self.lines[max(at - 2, 0) : at + 1] if line.endswith(b"\n")]
        ending = b"\r\n" if near and near[-1].endswith(b"\r\n") else b"\n"
        return [line.replace(b"\n", ending) for line in _with_lf(lines)]

    def _joined(self, splices: list[tuple[Splice, DiffHunk]]) -> bytes:
        out: list[bytes] = []
        done, last = 0, None
        for splice, hunk in sorted(splices, key=lambda pair: (pair[0].start, pair[0].end)):
            if splice.start < done or (splice.start, splice.end) == last:
                message = f"this hunk changes the same lines of {self.path} as another hunk of the diff"
                raise Finding([Problem(message, hunk.place, "delete one of them", kind="misfit")])
            out += self.lines[done : splice.start]
            seam = [*out[-1:], *splice.lines, *self.lines[splice.end : splice.end + 1]]
            if splice.end > len(self.lines) or not all(line.endswith(b"\n") for line in seam[:-1]):
                message = f"this hunk and {self.path} disagree on where the file ends"
                raise Finding([Problem(message, hunk.place, "make the diff again", kind="misfit")])
            out += splice.lines
            done, last = splice.end, (splice.start, splice.end)
        return b"".join(out + self.lines[done:])

    def _mismatch(self, hunk: DiffHunk, expected: int, reach: OffsetLimit, fuzz: int) -> Problem:
        message, place = f"this hunk does not fit {self.path}", hunk.place
        hint = "import the patches that it builds on first, or make it again against this upstream"
        old = [line for line in hunk.lines if line.sign in (CONTEXT, REMOVED)]
        if reach.is_exact or not old:
            return Problem(f"{message} at line {expected + 1}", place, hint, kind="misfit")
        if hunk.new and self.places(hunk.new) and any(line.sign == ADDED for line in hunk.lines):
            hint = "upstream or another patch has it; leave it out"
            return Problem(f"{self.path} already has this hunk's change", place, hint, kind="applied")
        at = self._likeliest(old, expected)
        theirs = [*self._keys[: len(self.lines)][at : at + len(old)], *[b""] * len(old)]
        pairs = enumerate(zip(old, _with_lf(hunk.old), theirs, strict=False))
        unequal = [(step, line, ours, other) for step, (line, ours, other) in pairs if ours != other]
        if not unequal:
            return Problem(message, place, hint, kind="misfit")
        step, line, ours, other = unequal[0]
        before, after = _margins(hunk)
        detail = f"the diff has: {printable(ours)!r}\nline {at + step + 1} is: {printable(other)!r}"
        if step >= len(old) - hunk.padding:
            message += f": it is {count(hunk.padding, 'line')} short of the counts after @@"
            hint, detail = "correct the counts; if the diff was cut short, save it again", ""
        elif (
            all(printable(ours).split() == printable(other).split() for _, _, ours, other in unequal)
            and other
        ):
            message, hint = f"{message}: only blanks differ", SAVE_AGAIN
        elif all(_ascii(ours) == _ascii(other) for _, _, ours, other in unequal) and other:
            message, hint = f"{message}: its accents are in another encoding", SAVE_AGAIN
        elif all(step < before or step >= len(old) - after for step, *_ in unequal) and len(unequal) < len(
            old
        ):
            message += f"{f' with fuzz {fuzz}' if fuzz else ''}: only its context differs"
            way = "it may be applied already" if fuzz else "--fuzz 2 applies it as `patch` does"
            hint = f"import the patches that it builds on first; if there are none, {way}"
        return Problem(message, Place(place.file, line.number), hint, detail, kind="misfit")

    def _likeliest(self, old: list[DiffLine], expected: int) -> int:
        """Where most of the hunk's lines are, for a message."""
        steps = {b"".join(line.text.split()): step for step, line in enumerate(old)}
        votes = {min(expected, len(self.lines)): 0}
        for at, line in enumerate(self.lines):
            if (step := steps.get(b"".join(line.split()), at + 1)) <= at:
                votes[at - step] = votes.get(at - step, 0) + 1
        return min(votes, key=lambda at: (-votes[at], abs(at - expected)))


def _ascii(line: bytes) -> bytes:
    return line.translate(None, b"?" + bytes(range(128, 256)))
