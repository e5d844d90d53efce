"""The scope of each line of a file, with and without changes to it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from patchkit.core.linediff import Splice
from patchkit.core.scopes.blocks import Scanner, Scope
from patchkit.core.scopes.c_like import CScanner
from patchkit.core.scopes.indented import CMAKE, MAKE, SHELL, IndentScanner

_BOM = b"\xef\xbb\xbf"
_SCANNERS: dict[str, Scanner] = {
    r".*\.([ch](c|h|pp|xx|\+\+)?|in[cl]|[it]pp|cuh?|hip|mm?|java)": CScanner(),
    r".*\.(metal|cl|comp|[gh]lsl|wgsl|tmpl)": CScanner(),
    r"cmakelists\.txt|.*\.cmake": IndentScanner(CMAKE),
    r"(gnu)?makefile.*|.*\.mk": IndentScanner(MAKE),
    r".*\.(ba)?sh": IndentScanner(SHELL),
}


@cache
def scanner_for(path: str) -> Scanner:
    name = path.rpartition("/")[2].lower().removesuffix(".in")
    return next((it for names, it in _SCANNERS.items() if re.fullmatch(names, name)), IndentScanner())


def is_c_like(path: str) -> bool:
    return isinstance(scanner_for(path), CScanner)


class Patched(NamedTuple):
    added: list[list[Scope]]  # for each splice, the scopes of its lines
    others: dict[int, Scope]  # the new scope of each line of the file whose scope the splices change


class Outline:
    """A file is scanned in sections, which end where a function does. Its versions share most of them."""

    def __init__(self, scanner: Scanner, lines: Sequence[bytes]) -> None:
        self._lines = [*(line.removeprefix(_BOM) for line in lines[:1]), *lines[1:]]
        self._starts = [0, *(n for n, line in enumerate(lines, 1) if line.startswith(b"}"))]
        self._entries = [scanner]  # at the start of each section, as far as they were needed
        self._sections: dict[int, tuple[list[Scope], list[Scanner]]] = {}

    def scope(self, index: int) -> Scope:
        offset, scopes, _ = self._section_at(index)
        return scopes[offset]

    def scope_above(self, index: int) -> Scope:
        """Of the point above a line."""
        return self._before(index).scope

    def patched(self, splices: Iterable[Splice]) -> Patched:
        """The splices are in order. After each, the scan goes on until all is as it was without them."""
        result, index, scanner = Patched([], {}), 0, self._entries[0]
        for splice in (*splices, None):
            stop = splice.start if splice else len(self._lines)
            while index < stop and scanner != self._before(index):
                scope, scanner = scanner.read(self._lines[index])
                if scope != self.scope(index):
                    result.others[index] = scope
                index += 1
            if splice:
                scanner = self._before(stop) if index < stop else scanner
                result.added.append([])
                for line in splice.lines:
                    scope, scanner = scanner.read(line.removeprefix(_BOM))
                    result.added[-1].append(scope)
                index = splice.end
        return result

    def _before(self, index: int) -> Scanner:
        offset, _, scanners = self._section_at(index)
        return scanners[offset]

    def _section_at(self, index: int) -> tuple[int, list[Scope], list[Scanner]]:
        number = bisect_right(self._starts, index) - 1
        if number not in self._sections:
            for earlier in range(len(self._entries) - 1, number):
                self._entries.append(_after(self._entries[earlier], self._text(earlier)))
            self._sections[number] = _scan(self._entries[number], self._text(number))
        return index - self._starts[number], *self._sections[number]

    def _text(self, section: int) -> tuple[bytes, ...]:
        start, end, *_ = *self._starts[section : section + 2], None
        return tuple(self._lines[start:end])


def _scan(scanner: Scanner, lines: tuple[bytes, ...]) -> tuple[list[Scope], list[Scanner]]:
    """The scope of each line, and what is open before each and at the end."""
    scopes, scanners = [], [scanner]
    for line in lines:
        scope, scanner = scanner.read(line)
        scopes.append(scope)
        scanners.append(scanner)
    return scopes, scanners


@lru_cache(4096)
def _after(scanner: Scanner, lines: tuple[bytes, ...]) -> Scanner:
    return _scan(scanner, lines)[1][-1]
