"""For each part of a change, the lines whose running shows that a graph reached it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from typing import NamedTuple

from patchkit.difftest.building.source_index import NAME, NOT_CODE
from patchkit.difftest.building.source_lines import initializer_lists
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES
from patchkit.difftest.measuring import Measurement
from patchkit.difftest.reach import Span
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import LineStatus, SourceLine
from patchkit.difftest.tools import first_problem

# ggml starts and ends each definition at the margin, also inside most of its namespaces.
_WRAPPER = re.compile(r'^(?:namespace|extern "C")[^{\n]*\{(?=\s*^\S)', re.MULTILINE)
_DEFINITION = re.compile(r"^([A-Za-z_][^;{}]*)(?:;|\{(?:[^\n]*\}[ ;\r]*$|.*?^\}))", re.MULTILINE | re.DOTALL)
_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\\\r?\n|[^\n])*", re.MULTILINE)
_DECLARED = re.compile(
    r"(\w+)\s*(?:\[[^=]*\]\s*)?=|\b(?:struct|class|enum|union)\s+(\w+)[^()]*$|^typedef [\w\s]* (\w+)$"
)
_ATTRIBUTE = re.compile(r"template\s*<[^>]*>|\b(?:alignas|__align__)\((?:[^()]|\([^()]*\))*\)")


@dataclass(frozen=True)
class Goal:
    """A hunk, or its part in one function."""

    span: Span
    changed: tuple[int, ...]
    status: LineStatus = LineStatus.MISSED  # unless one of `lines` runs
    lines: frozenset[SourceLine] = frozenset()  # a shader's line 0 runs when it is loaded
    around: frozenset[SourceLine] = frozenset()  # the functions that hold those


class _Definition(NamedTuple):
    name: str = ""  # by which others use it. A function has none, since its own lines are counted
    lines: range = range(0)
    is_function: bool = False


class Goals:
    """A line with no code of its own counts with its statement, or else with the uses of what it defines."""

    def __init__(self, side: Side, spans: Sequence[Span], measured: Measurement) -> None:
        self.spans, self._tree, self._build = spans, side.variant.tree, side.builds[""]
        self._sources = sorted(
            it for it in self._build.read if it.endswith(SOURCE_SUFFIXES) and it in self._tree
        )
        parts = [(span, part) for span in spans if span.file in self._tree for part in self._parts(span)]
        files = {it.file for _, part in parts for it in self._uses(_place(part), set())}
        self.files = frozenset(files.intersection(self._sources))  # that get counters
        if self.files and (problem := first_problem(side.target.device.gcov)):
            side.context.warn(problem)
            self.files = frozenset()
        self.measured = measured
        self.measured.add(side, [], self.files)
        self.goals = [goal for span, part in parts if (goal := self._goal(span, part))]
        self.lines = frozenset(line for goal in self.goals for line in goal.lines)
        self.around = frozenset(line for goal in self.goals for line in goal.around)

    def missed(self, ran: Set[SourceLine]) -> list[Goal]:
        return [goal for goal in self.goals if goal.lines.isdisjoint(ran)]

    def _parts(self, span: Span) -> Iterator[Span]:
        is_source = span.file in self._sources
        for _, lines in groupby(span.lines, lambda it: is_source and self._around(SourceLine(span.file, it))):
            yield Span(span.file, tuple(lines))
        if not span.lines:
            yield Span(span.file, gap=span.gap or 1)

    def _goal(self, span: Span, part: Span) -> Goal | None:
        """None where there is nothing to run, as for an #include or a prototype."""
        file, place = part.file, _place(part)
        goal = Goal(span, part.lines or (part.gap,))
        statuses = {self.measured.status(SourceLine(file, number)) for number in goal.changed}
        if any(file in files for files in self._build.kernels.values()):
            loaded = frozenset([SourceLine(file, 0)])
            return replace(goal, lines=loaded, around=loaded)
        if own := self._executable(file, part.lines):
            # gcov may count the rows of a table with its last.
            tables = (it for it in initializer_lists(self._tree[file].data) if place.line in it)
            own |= self._executable(file, (rows[-1] for rows in tables))
            return replace(goal, lines=own, around=self._executable(file, self._around(place).lines) | own)
        for status in (LineStatus.NOT_MEASURED, LineStatus.NOT_COMPILED):
            if status in statuses:
                return replace(goal, status=status)
        definition = self._around(place)
        if part.gap and part.gap == definition.lines.start:
            return None  # what stood before that definition is gone
        if not (definition.name or definition.is_function):
            is_condition = re.match(
                rb"\s*#\s*(if|el)", [*self._tree[file].data.split(b"\n"), b""][place.line - 1]
            )
            return replace(goal, status=LineStatus.NOT_MEASURED) if is_condition else None
        uses = [*self._uses(place, set())]
        lines = frozenset(line for use in uses for line in self._statement(use))
        around = (line for use in uses for line in self._executable(use.file, self._around(use).lines))
        return replace(goal, lines=lines, around=frozenset(around))

    def _uses(self, place: SourceLine, seen: set[str]) -> Iterator[SourceLine]:
        """The place, and if it is in a macro, a table or a type, all that use that."""
        yield place
        if place.file in self._sources and (name := self._around(place).name) and name not in seen:
            seen.add(name)
            for path in self._sources:
                for number in _mentions(self._tree[path].data, name):
                    yield from self._uses(SourceLine(path, number), seen)

    def _statement(self, place: SourceLine) -> frozenset[SourceLine]:
        """The executable line of the statement that this line belongs to, or else of the next one."""
        lines, number = self._around(place).lines, place.line
        if self.measured.status(place) is LineStatus.NOT_COMPILED or number not in lines:
            return frozenset()
        code = _code(self._tree[place.file].data).split("\n")
        ends = (it for it in range(number - 1, lines.start, -1) if code[it - 1].rstrip().endswith((*";{}:",)))
        start = next(ends, lines.start - 1) + 1
        nearest = (self._executable(place.file, [it]) for it in (*range(start, lines.stop), *lines[::-1]))
        return next(filter(None, nearest), frozenset())

    def _executable(self, file: str, numbers: Iterable[int]) -> frozenset[SourceLine]:
        return frozenset(SourceLine(file, number) for number in numbers) & self.measured.executable

    def _around(self, place: SourceLine) -> _Definition:
        return _definitions(self._tree[place.file].data).get(place.line, _Definition())


def _place(part: Span) -> SourceLine:
    return SourceLine(part.file, part.lines[0] if part.lines else part.gap)


@cache
def _code(data: bytes) -> str:
    """With no comments or directives."""
    text = NOT_CODE.sub(lambda found: found[1] or "\n" * found[0].count("\n"), data.decode("latin-1"))
    return _WRAPPER.sub("", text)


def _mentions(data: bytes, name: str) -> list[int]:
    lines = data.split(b"\n") if name.encode() in data else []
    word = re.compile(rb"\b%s\b" % name.encode())
    return [number for number, line in enumerate(lines, 1) if word.search(line.partition(b"//")[0])]


@cache
def _definitions(data: bytes) -> dict[int, _Definition]:
    """The one that each line is in."""
    found: dict[int, _Definition] = {}
    for pattern, text in ((_DEFINITION, _code(data)), (_MACRO, data.decode("latin-1"))):
        for match in pattern.finditer(text):
            first, head = text.count("\n", 0, match.start()) + 1, _ATTRIBUTE.sub("", match[1])
            lines = range(first, first + match[0].count("\n") + 1)
            declared, function = _DECLARED.search(head), NAME.search(head)
            if pattern is _MACRO:
                definition = _Definition(head, lines)
            elif declared and not (function and function.start() < declared.start()):
                has_methods = bool(declared[2]) and "(" in match[0].partition("{")[2]
                definition = _Definition(
                    "" if has_methods else declared[declared.lastindex or 0], lines, has_methods
                )
            elif function and "constexpr" in head:
                definition = _Definition(function[1], lines)
            else:
                definition = _Definition("", lines, is_function=bool(function) and "{" in match[0])
            found |= dict.fromkeys(lines, definition)
    return found
