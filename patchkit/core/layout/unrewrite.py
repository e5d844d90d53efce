"""Undoing one rewrite in an edited text.

Unedited lines go back to what they came from. In the others, each word with `new` is traced alone.
Where several texts would give the edited one, it takes the likeliest.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import accumulate, combinations, pairwise, product

from patchkit.core.files import split_lines
from patchkit.core.layout.rules import Rewrite
from patchkit.core.linediff import Splice, diff_lines
from patchkit.core.planning.anchors import LF

_MOST_MATCHES = 12  # in one word, for trying each choice of them; each doubles the texts to try
_REST_OF_WORD = re.compile(rb"\w*")
_TOKEN = re.compile(rb"\w+|\W")


class NoWayBack(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


def unrewrite(
    rewrites: Sequence[Rewrite], before: bytes, edited: bytes, is_upstreams: Callable[[bytes], bool]
) -> bytes:
    """A text that the last rewrite turns into `edited`, which was made from what it turned `before` into.

    `is_upstreams` says whether a word with `new` is in any file before that rewrite.
    """
    *earlier, rewrite = rewrites
    old, parts, done = _Rewritten(rewrite, before), [], 0
    for splice in old.splices_to(edited):
        start, end = old.span_before(splice)
        text = b"".join(splice.lines)
        if rewrite.new:
            text = _Words(rewrite, earlier, before[start:end], is_upstreams).traced(text)
        else:
            text = _with_removed_text(rewrite, before[start:end], text)
        parts += [before[done:start], text]
        done = end
    found = b"".join([*parts, before[done:]])
    if (made := rewrite.apply(found)) == edited:
        return found
    rule = rewrite.spelled_for(edited)
    if not before and rule.new and rewrite.apply(found := edited.replace(rule.new, rule.old)) == edited:
        return found  # a match began outside its word
    raise NoWayBack(diff_lines(split_lines(edited), split_lines(made))[0].start + 1)


def made_whole(rewrite: Rewrite, later: Sequence[Rewrite], text: bytes) -> Iterator[bytes]:
    """Texts in which a bare `old` is part of a `new` again, which a `later` rewrite had cut into.

    Those rewrites make the same of each as of `text`.
    """
    rule, *others = (it.spelled_for(text) for it in (rewrite, *later))

    def final(text: bytes) -> bytes:
        return reduce(lambda data, it: it.apply(data), later, text)

    def bare(text: bytes) -> list[int]:
        return _starts(rule.old, text.replace(rule.new, bytes(len(rule.new))))

    places, wanted = bare(text), final(text)
    for other, shift in product(others, range(-len(rule.new), len(rule.new) + 1)) if places else ():
        for chosen in dict.fromkeys([(*places,), (places[0],)]):  # all at once first, as there may be many
            starts = [
                at + shift for at in chosen if at + shift >= 0 and text.startswith(other.new, at + shift)
            ]
            gaps = pairwise([-len(other.new), *starts, len(text)])
            found = other.old.join(text[above + len(other.new) : below] for above, below in gaps)
            is_whole = found.count(rule.new) > text.count(rule.new) and len(bare(found)) < len(places)
            if is_whole and final(found) == wanted:
                yield found


def words_with(part: bytes, text: bytes) -> list[tuple[int, int]]:
    """The spans that hold `part`, each with the letters, digits and underscores that adjoin it."""
    spans: list[tuple[int, int]] = []
    if not part or part not in text:
        return spans
    backwards = text[::-1]
    for at in _starts(part, text):
        start = len(text) - _word_end(backwards, len(text) - at)
        if spans and start < spans[-1][1]:
            start = spans.pop()[0]
        spans.append((start, _word_end(text, at + len(part))))
    return spans


class _Rewritten:
    """A text after a rewrite, which knows where each line came from."""

    def __init__(self, rule: Rewrite, before: bytes) -> None:
        self.lines = split_lines(rule.apply(before))
        self._offsets = [0, *accumulate(map(len, self.lines))]
        self._starts: list[int] = []  # of each `new`
        self._ends: list[int] = []
        self._growth = [0]  # after each number of matches
        for start, end, new in rule.matches(before):
            self._starts.append(start + self._growth[-1])
            self._ends.append(self._starts[-1] + len(new))
            self._growth.append(self._ends[-1] - end)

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

    def _matches_above(self, line: int) -> int:
        return bisect_left(self._starts, self._offsets[line])

    def _is_inside_match(self, line: int) -> bool:
        passed = self._matches_above(line)
        return passed > 0 and self._offsets[line] < self._ends[passed - 1]

    def _end_of_match(self, line: int) -> int:
        while self._is_inside_match(line):
            line += 1
        return line

    def span_before(self, splice: Splice) -> tuple[int, int]:
        start, end = (self._offsets[line] - self._growth[self._matches_above(line)] for line in splice[:2])
        return start, end


def _with_removed_text(rule: Rewrite, replaced: bytes, text: bytes) -> bytes:
    """What the rewrite removed stays between the same words, unless the edit took its line away."""
    old, new = _TOKEN.findall(rule.apply(replaced)), _TOKEN.findall(text)
    offsets, splices = [0, *accumulate(map(len, old))], diff_lines(old, new)
    removed, kept = 0, []
    for start, end, _ in rule.matches(replaced):
        at, removed = bisect_left(offsets, start - removed), removed + end - start
        around = next((it for it in splices if it.start <= at < it.end), Splice(at, at, ()))
        if LF in rule.old or LF not in old[around.start : around.end]:
            shift = sum(len(it.lines) - (it.end - it.start) for it in splices if it.start < around.start)
            kept.append((around.start + shift, replaced[start:end]))
    for at, piece in reversed(kept):
        new.insert(at, piece)
    return found if rule.apply(found := b"".join(new)) == text else text


class _Words:
    """Traces the words of added text. `replaced` is what stood in its place before the rewrite."""

    def __init__(
        self,
        rule: Rewrite,
        earlier: Sequence[Rewrite],
        replaced: bytes,
        is_upstreams: Callable[[bytes], bool],
    ) -> None:
        self.rule, self.earlier, self.replaced, self.is_upstreams = rule, earlier, replaced, is_upstreams

    def traced(self, text: bytes) -> bytes:
        rule, parts, done = self.rule.spelled_for(text), [], 0
        for start, end in words_with(rule.new, text):
            parts += [text[done:start], self._origin(rule, text[start:end])]
            done = end
        return b"".join([*parts, text[done:]])

    def _origin(self, rule: Rewrite, word: bytes) -> bytes:
        """With none, the word stays, and the whole text fails its check."""
        origins = _origins(rule, word) or [word]
        if len(origins) == 1:
            return origins[0]
        origins = [it for it in origins if _could_be_made(self.earlier, it)] or origins
        known = (it for it in origins if _has_word(self.replaced, it))
        upstreams = (it for it in origins if rule.new in it and self.is_upstreams(it))
        return next(known, b"") or next(upstreams, origins[0])


def _origins(rule: Rewrite, word: bytes) -> list[bytes]:
    """The texts that the rewrite turns into the word, those with the most `old`s first."""
    starts = _starts(rule.new, word)
    texts = (
        [word.replace(rule.new, rule.old), word]
        if len(starts) > _MOST_MATCHES
        else _undone(rule, word, starts)
    )
    return [it for it in dict.fromkeys(texts) if it.replace(rule.old, rule.new) == word]


def _could_be_made(rewrites: Sequence[Rewrite], word: bytes) -> bool:
    for number in reversed(range(len(rewrites))):
        if (origins := _origins(rewrites[number], word)) != [word]:
            return any(_could_be_made(rewrites[:number], it) for it in origins)
    return True


def _starts(part: bytes, text: bytes) -> list[int]:
    """Overlapping ones too."""
    return [found.start() for found in re.finditer(b"(?=%s)" % re.escape(part), text)] if part else []


def _word_end(text: bytes, at: int) -> int:
    rest = _REST_OF_WORD.match(text, at)
    return rest.end() if rest else at


def _undone(rule: Rewrite, word: bytes, starts: list[int]) -> Iterator[bytes]:
    """The word with `old` in place of each choice of its `new`s."""
    size = len(rule.new)
    for number in reversed(range(len(starts) + 1)):
        for chosen in combinations(starts, number):
            gaps = [(above + size, below) for above, below in pairwise([-size, *chosen, len(word)])]
            if all(start <= end for start, end in gaps):
                yield rule.old.join(word[start:end] for start, end in gaps)


def _has_word(text: bytes, word: bytes) -> bool:
    # With the literal first, the search skips ahead quickly.
    return bool(re.search(rb"%s(?<!\w%s)(?!\w)" % (re.escape(word), re.escape(word)), text))
