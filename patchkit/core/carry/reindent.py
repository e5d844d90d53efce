"""Giving our lines the indentation, spacing and line endings that upstream now uses around them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from patchkit.core.carry.source_text import BOM, indentation, is_significant
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.linediff import Splice, apply_splices, trimmed
from patchkit.core.planning.anchors import CRLF, LF
from patchkit.core.scopes.comments import lines_in_strings, tokens_of

_CHARACTER = re.compile(rb".")
_LOOK = 6  # lines on either side that may show the new indentation


def reindent(
    old: LineRange, new: LineRange, ours: Sequence[bytes], guide: int = -1
) -> tuple[bytes, ...] | None:
    """The lines to put in place of `new`, or None if they would undo spacing of upstream's that matters.

    `guide` is the side, -1 for above and 1 for below, whose indentation counts first.
    """
    olds, news = [*map(_without_ending, old.lines)], [*map(_without_ending, new.lines)]
    unchanged = dict(zip(olds, news, strict=True))
    layout = _Indentation(old, new, guide)
    given = [*map(_without_ending, ours)]
    lines = [unchanged.get(it) or layout.indented(_with_new_spacing(it, olds, news)) for it in given]
    if lines != given or olds != news:
        # The spacing inside a string is its text, so neither side's may be changed.
        quoted = lines_in_strings(old.path, old.text.lines)
        if any(old.start + n in quoted and a != b for n, (a, b) in enumerate(zip(olds, news, strict=True))):
            return None
        patched = apply_splices(old.text.lines, [Splice(old.start, old.end, tuple(ours))])
        quoted = lines_in_strings(old.path, patched)
        lines = [given[n] if old.start + n in quoted else line for n, line in enumerate(lines)]
        was, now, result = (Counter(tokens_of(old.path, LF.join(it))) for it in (olds, news, lines))
        if not now - was <= result or any(result[it] > now[it] for it in was - now):
            return None
    return _with_endings(lines, ours, old, new)


def _without_ending(line: bytes) -> bytes:
    return line.removeprefix(BOM).removesuffix(LF).removesuffix(b"\r")


def _with_new_spacing(line: bytes, olds: list[bytes], news: list[bytes]) -> bytes:
    """Our version of a line, with upstream's new spacing in the parts at each end that we left alone."""
    if all(old.strip() == new.strip() for old, new in zip(olds, news, strict=True)):
        return line
    body = line.strip()

    def shared(old: bytes) -> tuple[int, int]:
        rest = trimmed(_CHARACTER.findall(old), _CHARACTER.findall(body))
        return rest.start, len(old) - rest.end

    pairs = ((old.strip(), new.strip()) for old, new in zip(olds, news, strict=True))
    old, new = max(pairs, key=lambda pair: sum(shared(pair[0])))
    head, tail = shared(old)
    if 2 * (head + tail) < len(old):
        return line
    start, end = old[:head].rstrip(), old[len(old) - tail :].lstrip()
    middle = body[len(start) : len(body) - len(end)]
    return indentation(line) + _as_in(new, start) + middle + _as_in(new[::-1], end[::-1])[::-1]


def _as_in(line: bytes, start: bytes) -> bytes:
    """The beginning of the line that is `start` but for its spacing."""
    found = re.match(rb"(?:\s*\S){%d}" % len(b"".join(start.split())), line)
    return found[0] if found else start


class _Indentation:
    def __init__(self, old: LineRange, new: LineRange, guide: int) -> None:
        self.texts = old.text, new.text
        lines = ((_without_ending(a), _without_ending(b)) for a, b in _counterparts(old, new, guide))
        pairs = [(indentation(a), indentation(b)) for a, b in lines if _is_code(a)]
        self.reference = pairs[0] if pairs else (b"", b"")
        self.known = dict(reversed(pairs[: max(old.size, 1)]))

    def indented(self, line: bytes) -> bytes:
        indent, (old, new) = indentation(line), self.reference
        if not _is_code(line) or old == new != b"":
            return line
        old_step, new_step = (text.indent_step for text in self.texts)
        if old == new and old_step == new_step:
            return line
        if indent in self.known:
            return self.known[indent] + line[len(indent) :]
        levels, spare = divmod(_width(indent) - _width(old), _width(old_step))
        if levels < 0:
            new = new[: max(len(new) + levels * len(new_step), 0)]
        return new + new_step * levels + b" " * spare + line[len(indent) :]


def _counterparts(old: LineRange, new: LineRange, guide: int) -> Iterator[tuple[bytes, bytes]]:
    """Lines that both versions have: those of the runs, then those that adjoin them."""
    yield from zip(old.lines, new.lines, strict=True)
    yield from sorted(_adjoining(old, new, guide), key=lambda pair: not is_significant(pair[0]))


def _adjoining(old: LineRange, new: LineRange, guide: int) -> Iterator[tuple[bytes, bytes]]:
    """Only lines in the run's own block tell how deep it now stands."""
    blocks = [it.outline.scope_above(it.start) for it in (old, new)]
    for step in (guide, -guide):
        for offset in range(old.size, old.size + _LOOK) if step > 0 else range(-1, -1 - _LOOK, -1):
            i, j = old.start + offset, new.start + offset
            if min(i, j) < 0 or not old.text.keys[i : i + 1] == new.text.keys[j : j + 1] != []:
                break
            if [old.outline.scope(i), new.outline.scope(j)] == blocks:
                yield old.text.lines[i], new.text.lines[j]


def _is_code(line: bytes) -> bool:
    """Blank lines, and directives at the margin, do not move with the code around them."""
    return bool(line.strip()) and not line.startswith(b"#")


def _width(indent: bytes) -> int:
    return len(indent.expandtabs(8))


def _with_endings(
    lines: list[bytes], ours: Sequence[bytes], old: LineRange, new: LineRange
) -> tuple[bytes, ...]:
    """Give the lines their endings, and the byte order mark if they are the first."""
    was, now = _ending(old), _ending(new)
    ends = [now if was != now or not line.endswith(LF) else line[len(line.rstrip(CRLF)) :] for line in ours]
    if lines and old.size:
        ours_ends, old_ends, new_ends = (it[-1].endswith(LF) for it in (ours, old.lines, new.lines))
        is_last = new.end == len(new.text.lines)
        if is_last and not (new_ends if ours_ends == old_ends else ours_ends):
            ends[-1] = b""
        has_mark = ours[0].startswith(BOM)
        if has_mark == old.lines[0].startswith(BOM):
            has_mark = new.lines[0].startswith(BOM)
        if has_mark and new.start == 0:
            lines[0] = BOM + lines[0]
    elif lines and ours[0].startswith(BOM) and new.start == 0:
        lines[0] = BOM + lines[0]
    return tuple(line + end for line, end in zip(lines, ends, strict=True))


def _ending(run: LineRange) -> bytes:
    near = run.text.lines[max(run.start - 1, 0) : run.start + 1]
    ended = [line for line in (near[::-1] if run.size else near) if line.endswith(LF)]
    return CRLF if ended and ended[0].endswith(CRLF) else LF
