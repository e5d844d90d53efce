"""What differs between two versions of a source or a CMake script, and under which conditions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from patchkit.core.files import split_lines
from patchkit.core.linediff import diff_lines
from patchkit.core.scopes.blocks import Block, BlockKind, Scope
from patchkit.core.scopes.outline import Outline, scanner_for
from patchkit.difftest.building.source_lines import CMAKE_SCRIPTS, code_lines, command_lines

_IN_C, _IN_CMAKE = (BlockKind.DIRECTIVE_IF, BlockKind.DIRECTIVE_ELSE), (BlockKind.IF, BlockKind.ELSE)
_NAME = re.compile(rb'"[^"]*"|\b(?!(?i:defined)\b|__has_)([A-Za-z_]\w*)')
_C_COMPARISON = re.compile(rb"(\w+) ([=!<>]=|[<>]) (\w+)")
_CMAKE_COMPARISON = re.compile(rb'[ (]*(.+) (MATCHES|\w*(?:EQUAL|LESS|GREATER)) (".*"|[^)]*)[ )]*')
_NEVER = {Block(BlockKind.DIRECTIVE_IF, b"0"), Block(BlockKind.DIRECTIVE_ELSE, b"1")}


class Line(NamedTuple):
    file: str
    is_added: bool
    number: int  # on that side


class ChangedCondition(NamedTuple):
    """A changed #if, or if() of CMake. It shows only where it lets a line in, or shuts one out."""

    file: str
    texts: frozenset[bytes]  # as it was, and as it is
    lines: tuple[tuple[int, int], ...]  # the unchanged ones under it, by their numbers on both sides


class ChangedFile:
    def __init__(self, path: str, old: bytes, new: bytes) -> None:
        self._path, self.is_script = path, path.endswith(CMAKE_SCRIPTS)
        self.texts = split_lines(old), split_lines(new)
        self._code = [(command_lines if self.is_script else code_lines)(it) for it in (old, new)]
        self._outlines = [Outline(scanner_for(path if self.is_script else ".c"), it) for it in self.texts]

    def lines(self) -> Iterator[tuple[Line, Scope]]:
        """Those of code, each with the conditions that it is under."""
        for line in self.difference(*(range(1, len(it) + 1) for it in self.texts)):
            scope = self._conditions(line.is_added, line.number)
            if line.number in self._code[line.is_added] and _NEVER.isdisjoint(scope):
                yield line, scope

    def conditions(self) -> Iterator[tuple[ChangedCondition, Scope]]:
        """Each with all those around its first line, on both sides."""
        splices, groups = diff_lines(*self.texts), defaultdict(list)
        for old in (index + 1 for index in self._outlines[0].patched(splices).others):
            new = old + sum(len(it.lines) - (it.end - it.start) for it in splices if it.end < old)
            before, after = {*self._conditions(False, old)}, {*self._conditions(True, new)}
            if old in self._code[0] and before != after and not (before & _NEVER and after & _NEVER):
                groups[frozenset(it.text for it in before ^ after)].append((old, new))
        for texts, lines in groups.items():
            scope = (*self._conditions(False, lines[0][0]), *self._conditions(True, lines[0][1]))
            yield ChangedCondition(self._path, texts, tuple(lines)), scope

    def difference(self, *lines: Iterable[int]) -> Iterator[Line]:
        """Between the two sides, were these their only lines."""
        (old, new), (old_text, new_text), moved = map(sorted, lines), self.texts, 0
        for splice in diff_lines([old_text[it - 1] for it in old], [new_text[it - 1] for it in new]):
            yield from (Line(self._path, False, it) for it in old[splice.start : splice.end])
            yield from (Line(self._path, True, it) for it in new[splice.start + moved :][: len(splice.lines)])
            moved += len(splice.lines) - (splice.end - splice.start)

    def _conditions(self, is_added: bool, number: int) -> Scope:
        kinds = _IN_CMAKE if self.is_script else _IN_C
        return tuple(it for it in self._outlines[is_added].scope(number - 1) if it.kind in kinds)


def c_probes(condition: bytes) -> Iterator[bytes]:
    """Three lines for each name, and each value of a compiler's macro, that it asks about."""
    yield from (b"#ifdef %s\nyes\n#endif\n" % it for it in _NAME.findall(condition) if it)
    for left, sign, right in _C_COMPARISON.findall(condition):
        if macro := next((it for it in (left, right) if it.startswith(b"__")), None):
            yield b"#if defined(%s) && %s %s %s\nyes\n#endif\n" % (
                macro,
                left,
                sign.replace(b"!", b"="),
                right,
            )


def cmake_probes(condition: bytes) -> Iterator[bytes]:
    """The same for CMake. Each choice in a pattern is a value."""
    for term in re.split(rb"\b(?:AND|OR|NOT)\b", condition):
        tests = _NAME.findall(term)
        if found := _CMAKE_COMPARISON.fullmatch(term):
            left, sign, right = (it.replace(b" ", b"") for it in found.groups())  # the scanner put them there
            choices = re.findall(rb"\b[A-Za-z]\w*", right) if b"|" in right else [right]
            tests = [b" ".join((left, sign, it)) for it in choices]
        yield from (b"if (%s)\nset(yes)\nendif()\n" % it for it in tests if it)
