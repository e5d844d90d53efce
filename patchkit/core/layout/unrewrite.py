"""Undoing one rewrite in an edited text.

Unedited lines go back to what they came from. In the others, each word with `new` is traced alone.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import accumulate, combinations, pairwise

from patchkit.core.files import split_lines
from patchkit.core.layout.rules import Rewrite
from patchkit.core.linediff import Splice, diff_lines, equivalent_splices
from patchkit.core.messages import printable
from patchkit.core.planning.anchors import LF

_MOST_MATCHES = 12  # in one word; each doubles the texts to try
_REST_OF_WORD = re.compile(rb"\w*")


class NoWayBack(Exception):
    def __init__(self, message: str, line: int, is_ambiguous: bool) -> None:
        self.message, self.line, self.is_ambiguous = message, line, is_ambiguous


def unrewrite(rewrite: Rewrite, before: bytes, edited: bytes, elsewhere: Callable[[], bytes]) -> bytes:
    """The text that the rewrite turns into `edited`, which was made from what it turned `before` into.

    `elsewhere` gives all the text that the rewrite works on. It is asked only to settle a doubt.
    """
    old = _Rewritten(rewrite.spelled_for(before), before)
    rule, parts, done, shift = rewrite.spelled_for(edited), [], 0, 0
    for splice in old.splices_to(edited):
        line = splice.start + shift + 1
        old.require_traceable(splice, line)
        start, end = old.span_before(splice)
        words = _Words(rule, before[start:end], elsewhere)
        parts += [before[done:start], words.traced(b"".join(splice.lines), line)]
        done, shift = end, shift + len(splice.lines) - (splice.end - splice.start)
    found = b"".join([*parts, before[done:]])
    if (made := rewrite.apply(found)) != edited:
        line = diff_lines(split_lines(edited), split_lines(made))[0].start + 1
        raise NoWayBack(_would_change(rule), line, is_ambiguous=False)
    return found


class _Rewritten:
    """A text after a rewrite, which knows where each line came from."""

    def __init__(self, rule: Rewrite, before: bytes) -> None:
        self.rule, self.before = rule, before
        pieces = before.split(rule.old)
        self.lines = split_lines(rule.new.join(pieces))
        self._offsets = [0, *accumulate(map(len, self.lines))]
        ends = accumulate(len(piece) + len(rule.new) for piece in pieces[:-1])
        self._matches = [end - len(rule.new) for end in ends]  # where each `new` starts

    def splices_to(self, edited: bytes) -> list[Splice]:
        """None starts or ends inside a `new` of several lines."""
        lines, grown = self.lines, list[Splice]()
        for start, end, added in diff_lines(lines, split_lines(edited)):
            top = start
            while self._is_inside_match(top):
                top -= 1
            if grown and top <= self._end_of_match(grown[-1].end):
                last = grown.pop()
                grown.append(Splice(last.start, end, (*last.lines, *lines[last.end : start], *added)))
            else:
                grown.append(Splice(top, end, (*lines[top:start], *added)))
        ends = [self._end_of_match(it.end) for it in grown]
        return [
            Splice(it.start, n, (*it.lines, *lines[it.end : n])) for it, n in zip(grown, ends, strict=True)
        ]

    def _is_inside_match(self, line: int) -> bool:
        passed = bisect_left(self._matches, self._offsets[line])
        return passed > 0 and self._offsets[line] < self._matches[passed - 1] + len(self.rule.new)

    def _end_of_match(self, line: int) -> int:
        while self._is_inside_match(line):
            line += 1
        return line

    def span_before(self, splice: Splice) -> tuple[int, int]:
        growth = len(self.rule.new) - len(self.rule.old)
        start, end = (self._offsets[line] for line in splice[:2])
        return start - growth * bisect_left(self._matches, start), end - growth * bisect_left(
            self._matches, end
        )

    def require_traceable(self, splice: Splice, line: int) -> None:
        """An edit says nothing of text that the rewrite removed, or of which of two equal lines is gone."""
        old, new, *_ = self.rule
        if not new:
            start, end = (self._offsets[line] for line in splice[:2])
            is_last = end == self._offsets[-1] and not b"".join(self.lines[-1:]).endswith(LF)
            reach = end + (LF in old or is_last)
            is_touched = bisect_left(self._matches, start) < bisect_left(self._matches, reach)
            if is_touched and (splice.lines or LF in old):
                message = f"a rewrite removes {_quoted(old)} here, and the edit does not say where that stays"
                raise NoWayBack(message, line, is_ambiguous=True)
        if not splice.lines:
            ways = [*equivalent_splices(self.lines, splice, 0, len(self.lines))]
            spans = [self.span_before(it) for it in ways if not any(map(self._is_inside_match, it[:2]))]
            if len({self.before[:start] + self.before[end:] for start, end in (spans[0], spans[-1])}) > 1:
                message = (
                    f"the rewrite of {_quoted(old)} makes different lines alike here, and one was deleted"
                )
                raise NoWayBack(message, line, is_ambiguous=True)


class _Words:
    """Traces the words of added text. `replaced` is what stood in its place before the rewrite."""

    def __init__(self, rule: Rewrite, replaced: bytes, elsewhere: Callable[[], bytes]) -> None:
        self.rule, self.replaced, self.elsewhere = rule, replaced, elsewhere

    def traced(self, text: bytes, line: int) -> bytes:
        parts, done = [], 0
        for start, end in _words_with(self.rule.new, text):
            line += text.count(LF, done, start)
            parts += [text[done:start], self._origin(text[start:end], line)]
            line, done = line + text.count(LF, start, end), end
        return b"".join([*parts, text[done:]])

    def _origin(self, word: bytes, line: int) -> bytes:
        old, new, *_ = self.rule
        if len(starts := _starts(new, word)) > _MOST_MATCHES:
            message = f"one word has {_quoted(new)} more than {_MOST_MATCHES} times, too often to trace"
            raise NoWayBack(message, line, is_ambiguous=True)
        origins = sorted({it for it in _undone(self.rule, word, starts) if it.replace(old, new) == word})
        if not origins:
            raise NoWayBack(_would_change(self.rule), line, is_ambiguous=False)
        if len(origins) > 1:
            origins = self._likely(origins)
        if len(origins) > 1:
            message = f"{_quoted(word)} could come from {' or from '.join(map(_quoted, origins[:3]))}"
            raise NoWayBack(message, line, is_ambiguous=True)
        return origins[0]

    def _likely(self, origins: list[bytes]) -> list[bytes]:
        if known := [it for it in origins if _has_word(self.replaced, it)]:
            return known
        if self.rule.new not in self.elsewhere():  # so each one in the tree is the rewrite's work
            return [it for it in origins if self.rule.new not in it] or origins
        return [it for it in origins if _has_word(self.elsewhere(), it)] or origins


def _starts(part: bytes, text: bytes) -> list[int]:
    """Overlapping ones too."""
    return [found.start() for found in re.finditer(b"(?=%s)" % re.escape(part), text)] if part else []


def _words_with(part: bytes, text: bytes) -> list[tuple[int, int]]:
    """The spans that hold `part`, each with the letters, digits and underscores that adjoin it."""
    spans: list[tuple[int, int]] = []
    backwards = text[::-1]
    for at in _starts(part, text):
        start = len(text) - _word_end(backwards, len(text) - at)
        if spans and start < spans[-1][1]:
            start = spans.pop()[0]
        spans.append((start, _word_end(text, at + len(part))))
    return spans


def _word_end(text: bytes, at: int) -> int:
    rest = _REST_OF_WORD.match(text, at)
    return rest.end() if rest else at


def _undone(rule: Rewrite, word: bytes, starts: list[int]) -> Iterator[bytes]:
    """The word with `old` in place of each choice of its `new`s."""
    size = len(rule.new)
    for number in range(len(starts) + 1):
        for chosen in combinations(starts, number):
            gaps = [(above + size, below) for above, below in pairwise([-size, *chosen, len(word)])]
            if all(start <= end for start, end in gaps):
                yield rule.old.join(word[start:end] for start, end in gaps)


def _has_word(text: bytes, word: bytes) -> bool:
    # With the literal first, the search skips ahead quickly.
    return bool(re.search(rb"%s(?<!\w%s)(?!\w)" % (re.escape(word), re.escape(word)), text))


def _would_change(rule: Rewrite) -> str:
    return f"the tree cannot hold {_quoted(rule.old)} here, since it is rewritten to {_quoted(rule.new)}"


def _quoted(text: bytes) -> str:
    return repr(printable(text))
