"""For each line of a change, the lines whose running shows that a graph reached it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace

from patchkit.difftest.building.shader_marks import markable_lines
from patchkit.difftest.building.source_lines import initializer_lists
from patchkit.difftest.building.statements import Statements, statements
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES
from patchkit.difftest.measuring import Measurement
from patchkit.difftest.reach import Span
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import LineStatus, SourceLine
from patchkit.difftest.tools import first_problem

_NEEDS_NO_RUN = re.compile(
    rb'\s*(#\s*(include|error|warning|pragma\s+(once|warning|\w+ diagnostic))|namespace\b|extern "C"|\[\[|\})'
)
_CONDITION = re.compile(rb"\s*#\s*(if|el)")


@dataclass(frozen=True)
class Goal:
    """Line -n stands for the branch that line n holds, and a shader's line 0 runs when it is loaded."""

    span: Span
    line: int
    status: LineStatus = LineStatus.MISSED  # unless one of `lines` runs
    lines: frozenset[SourceLine] = frozenset()
    is_needed: bool = True  # not if it only aborts, asserts or logs


class Goals:
    """A line with no code of its own counts with its statement, or else with the uses of what it defines."""

    def __init__(self, side: Side, spans: Sequence[Span], measured: Measurement) -> None:
        self.spans, self._tree, self._measured = spans, side.variant.tree, measured
        build = side.builds[""]
        self._sources = sorted(it for it in build.read if it.endswith(SOURCE_SUFFIXES) and it in self._tree)
        self._shaders = frozenset[str]().union(*build.kernels.values())
        self._places = [
            (span, SourceLine(span.file, line))
            for span in spans
            if span.file in self._tree
            for line in sorted({*span.lines, span.gap} - {0}) or [1]
        ]
        uses = {use for _, place in self._places for use in self._uses(place, set())}
        self.files = frozenset(it.file for it in uses).intersection(self._sources)  # that get counters
        if self.files and (problem := first_problem(side.target.device.gcov)):
            side.context.warn(problem)
            self.files = frozenset()
        for path in self._shaders.intersection(it.file for it in uses) if side.target.is_emulated else ():
            measured.skipped[path] = frozenset()
            measured.executable |= {SourceLine(path, it) for it in markable_lines(self._tree[path].data)}
        self.measure(side)
        self.marked = frozenset(it for it in self.lines if it.line and it.file in self._shaders)
        functions = {(it.file, self._function(it)) for it in uses if it.file in self.files}
        # The functions that hold the change, whose lines lead to it.
        self.around = self.lines.union(SourceLine(file, it) for file, lines in functions for it in lines)
        self.around |= {SourceLine(it.file, 0) for it in self.marked}

    def measure(self, side: Side) -> None:
        """Again once a slice has grown, since a template has code only where it is instantiated."""
        self._measured.add(side, [], self.files)
        self.goals = [goal for span, place in self._places for goal in self._goals(span, place)]
        self.lines = frozenset(line for goal in self.goals for line in goal.lines)

    def missed(self, ran: Set[SourceLine]) -> list[Goal]:
        return [goal for goal in self.goals if goal.is_needed and goal.lines.isdisjoint(ran)]

    def nearest(self, goal: Goal, ran: Set[SourceLine]) -> set[SourceLine]:
        """For each of its lines, the last one on the way there that did run."""
        found = set()
        for file, line in goal.lines:
            start = self._function(SourceLine(file, abs(line))).start
            way = (SourceLine(file, it) for it in (*range(abs(line), start - 1, -1), 0))
            found |= {next((it for it in way if it in ran), SourceLine(file, line))}
        return found

    def _goals(self, span: Span, place: SourceLine) -> Iterator[Goal]:
        """None where there is nothing to run, as for an #include or a prototype."""
        goal, source, line = Goal(span, place.line), self._source(place), place.line
        definition, is_gap = source.definition(line), line not in span.lines
        is_inside = line in definition.lines[1:] or definition.is_enumerator
        text = [*self._tree[place.file].data.split(b"\n"), b""][line - 1]
        if (status := self._measured.status(place)) in (LineStatus.NOT_MEASURED, LineStatus.NOT_COMPILED):
            is_needed = not (definition.is_function and not is_gap and source.is_diagnostic(line))
            yield replace(goal, status=status, is_needed=is_needed)
        elif is_gap and not (is_inside or place.file in self._shaders):
            # What stood between two definitions is gone.
            yield from [replace(goal, status=LineStatus.NOT_MEASURED)] if _CONDITION.match(text) else []
        elif definition.is_function or self._executable(place.file, [line]):
            is_needed = is_gap or not source.is_diagnostic(line)
            lines = self._statement(place) or frozenset([place])  # which may yet be instantiated
            yield replace(goal, lines=lines, is_needed=is_needed)
            if not is_gap and source.holds_a_branch(line) and (place in lines or place.file in self._shaders):
                yield Goal(span, -line, lines=frozenset([SourceLine(place.file, -line)]))
        elif place.file in self._shaders:
            yield replace(goal, lines=frozenset([SourceLine(place.file, 0)]))
        elif definition.name:
            uses = self._uses(place, set())
            yield replace(goal, lines=frozenset(it for use in uses for it in self._statement(use)))
        elif not (definition.lines or _NEEDS_NO_RUN.match(text)):
            yield replace(goal, status=LineStatus.NOT_MEASURED)

    def _uses(self, place: SourceLine, seen: set[str]) -> Iterator[SourceLine]:
        """The place, and if it is in a macro, a table or a type, all that use that."""
        yield place
        name = place.file in self._sources and self._source(place).definition(place.line).name
        if name and name not in seen:
            seen.add(name)
            for path in self._sources:
                for number in _mentions(self._tree[path].data, name):
                    yield from self._uses(SourceLine(path, number), seen)

    def _statement(self, place: SourceLine) -> frozenset[SourceLine]:
        """The line, or else its statement, the nearest one in its block, or what leads into that block."""
        (file, line), source = place, self._source(place)
        if own := self._executable(file, [line]):
            # gcov may count the rows of a table with its last.
            tables = (it for it in initializer_lists(self._tree[file].data) if line in it)
            return own | self._executable(file, (rows[-1] for rows in tables))
        if self._measured.status(place) is LineStatus.NOT_COMPILED or not self._function(place):
            return frozenset()
        line += bool(re.match(r"[\s}]*else\b[^;]*$", source.code[line]))
        block, statement = source.block(line), source.statement(line)
        within = [it for it in statement if it in block]
        for numbers in (within, *([it] for it in (*range(line, block.stop), *block[::-1]))):
            if found := self._executable(file, numbers):
                return found
        head = block.start - 1
        if source.code[head].strip(" \t\r{}") == "else":
            head = source.block(head).start - 1
        # A branch with no code was merged into its condition. If that has none either, it is never taken.
        if head not in self._function(place):
            return frozenset()
        if re.search(r"\bif\b", source.code[head]):
            return self._executable(file, source.statement(head))
        return self._statement(SourceLine(file, head))

    def _executable(self, file: str, numbers: Iterable[int]) -> frozenset[SourceLine]:
        return frozenset(SourceLine(file, number) for number in numbers) & self._measured.executable

    def _function(self, place: SourceLine) -> range:
        definition = self._source(place).definition(place.line)
        return definition.lines if definition.is_function else range(0)

    def _source(self, place: SourceLine) -> Statements:
        is_code = place.file in self._shaders or place.file in self._sources
        return statements(self._tree[place.file].data if is_code else b"")


def _mentions(data: bytes, name: str) -> list[int]:
    lines = data.split(b"\n") if name.encode() in data else []
    word = re.compile(rb"\b%s\b" % name.encode())
    return [number for number, line in enumerate(lines, 1) if word.search(line.partition(b"//")[0])]
