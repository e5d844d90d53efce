"""For each changed line of one side, what shows that graphs have run it in each way that it can run."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from patchkit.difftest.building.conditions import conditions
from patchkit.difftest.building.shader_marks import markable
from patchkit.difftest.building.source_lines import device_functions, initializer_lists
from patchkit.difftest.building.statements import Statements, statements
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES
from patchkit.difftest.measuring import Measurement
from patchkit.difftest.reach import Span
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import Hit, LineStatus, SourceLine
from patchkit.difftest.tools import first_problem

_NEEDS_NO_RUN = re.compile(
    rb'\s*(#\s*(include|error|warning|pragma\s+(once|warning|\w+ diagnostic))|namespace\b|extern "C"|\[\[|\})'
)
_CONDITION = re.compile(rb"\s*#\s*(if|el)")
_BRANCHES = re.compile(rb"\bif\b|\?|&&|\|\|")
_ASSERTION = re.compile(r"\bassert *\(.*")
_SHORT = 5  # the lines of a branch that nvcc may merge into its condition


class GoalKind(Enum):
    LINE = auto()
    BRANCH = auto()  # one way that its condition can go
    LABEL = auto()  # a graph with the type or the op that a `case` or a table's row is for
    USE = auto()  # of a changed macro, table, type or default argument
    INSTANCE = auto()  # of a template, or a lambda, or a kernel that the line is inlined into
    ASSERTION = auto()  # that a release build leaves out
    SOURCE = auto()  # that leads to the change, and that a slice has left out


@dataclass(frozen=True)
class Goal:
    """Any of its `hits` reaches it. Backends have equal goals, so that one may reach what another missed."""

    span: Span
    place: SourceLine
    kind: GoalKind = GoalKind.LINE
    detail: str = ""  # which branch, label, instance or source
    is_stock: bool = False
    hits: frozenset[Hit] = field(default=frozenset(), compare=False)
    status: LineStatus = field(default=LineStatus.MISSED, compare=False)
    is_needed: bool = field(default=True, compare=False)  # not if it only aborts, asserts or logs


class ChangedLine(NamedTuple):
    span: Span
    place: SourceLine
    others: frozenset[tuple[str, str]]  # the `branching` of what stands for it on the other side
    is_stock: bool = False
    is_gap: bool = False  # it only follows a deletion


def branching(data: bytes, lines: range) -> frozenset[tuple[str, str]]:
    """The conditions, labels and assertions of these lines, each with what follows it. Not a loop's bound."""
    found = {
        (it.text, it.follower) for it in conditions(data) if it.lines[-1] in lines and not it.is_of_a_loop
    }
    found |= {(it, ";") for line in lines for it in _ASSERTION.findall(statements(data).code[line])}
    return frozenset(found.union((it, ":") for line in lines for it in statements(data).labels(line)))


class ChangedCode:
    """A line with no code of its own counts with its statement, or else with the uses of what it defines."""

    def __init__(self, side: Side, lines: Sequence[ChangedLine], measured: Measurement) -> None:
        self.side, self._tree, self._lines, self._measured = side, side.variant.tree, lines, measured
        self.is_stock = any(it.is_stock for it in lines)
        build, sources = side.builds[""], side.variant.sources
        later = side.variant.files(sources.need_ggml()) if side.target.is_sliced else ()
        read = {*build.read, *(it for it in later if side.target.builder.touched_by(it, sources))}
        self._kernels = {*build.kernels.values()}
        self._shaders = frozenset[str]().union(*self._kernels)
        self._sources = {
            it for it in read - self._shaders if it.endswith(SOURCE_SUFFIXES) and it in self._tree
        }
        self._uses, self._markable = cache(self._all_uses), set[Hit]()
        places = {use for it in lines for use in (it.place, *self._uses(it.place))}
        self.files = frozenset(it.file for it in places) & self._sources  # that get counters
        if self.files and (problem := first_problem(side.target.device.gcov)):
            side.context.warn(problem)
            self.files = frozenset()
        for path in self._shaders.intersection(it.file for it in places) if side.target.is_emulated else ():
            measured.skipped[path] = frozenset()
            self._markable |= markable(path, self._tree[path].data)
        measured.executable |= {it.line for it in self._markable if not it.branch}
        self.measure(side)
        hits = {hit._replace(label="", is_stock=False) for goal in self.goals() for hit in goal.hits}
        self.marked = frozenset(it for it in hits if it.line.line and it.line.file in self._shaders)
        self.watched = frozenset(it.line for it in hits).union(
            (SourceLine(it.line.file, 0) for it in self.marked),
            (SourceLine(it.file, n) for it in places if it.file in self.files for n in self._function(it)),
        )

    def measure(self, side: Side) -> None:
        """Again once a slice has grown, since a template has code only where it is instantiated."""
        self._measured.add(side, [], self.files)
        self._code: dict[SourceLine, list[Hit]] = defaultdict(list)
        for hit in (*self._measured.code, *self._markable):
            self._code[hit.line].append(hit)

    def hit(self, line: SourceLine) -> Hit:
        return Hit(line, is_stock=self.is_stock)

    def way_to(self, place: SourceLine) -> list[Hit]:
        """Backwards from this line. A shader's line 0 runs when it is loaded."""
        numbers = *range(place.line, self._function(place).start - 1, -1), 0
        return [self.hit(SourceLine(place.file, it)) for it in numbers]

    def goals(self) -> list[Goal]:
        goals = [goal for it in self._lines for goal in self._goals(it)]
        if self.is_stock:  # of which all that cannot be counted has a goal on the patched side
            return [it for it in goals if it.hits]
        instances: dict[str, list[tuple[Goal, Hit]]] = defaultdict(list)
        for goal in (it for it in goals if it.is_needed and it.kind in (GoalKind.LINE, GoalKind.USE)):
            for line in sorted(it.line for it in goal.hits):
                for hit in (it for it in self._code[line] if it.function and not it.branch):
                    instances[hit.function].append((goal, hit))
        for name, found in sorted(instances.items()):
            hits = frozenset(hit for _, hit in found)
            goals.append(Goal(found[0][0].span, min(hits).line, GoalKind.INSTANCE, name, hits=hits))
        return goals

    def _goals(self, changed: ChangedLine) -> Iterator[Goal]:
        """None where there is nothing to run, as for an #include or a prototype."""
        place, is_gap = changed.place, changed.is_gap
        goal = Goal(changed.span, place, is_stock=self.is_stock)
        source, line = self._source(place), place.line
        definition, is_shader = source.definition(line), place.file in self._shaders
        is_inside = line in definition.lines[1:] or definition.is_enumerator
        text = [*self._tree[place.file].data.split(b"\n"), b""][line - 1]
        is_needed = is_gap or not (definition.is_function and source.is_diagnostic(line))
        if (status := self._measured.status(place)) in (LineStatus.NOT_MEASURED, LineStatus.NOT_COMPILED):
            yield replace(goal, status=status, is_needed=is_needed)
            return
        if is_gap and not (is_inside or is_shader):
            # What stood between two definitions is gone.
            yield from [replace(goal, status=LineStatus.NOT_MEASURED)] if _CONDITION.match(text) else []
            return
        uses = {use: self._statement(use) for use in self._uses(place)}
        if definition.is_function or (self._executable(place.file, [line]) and not is_shader):
            lines = self._statement(place) or [place] * (not self.is_stock)  # it may yet be instantiated
            yield self._at(goal, lines, is_needed=is_needed)
            yield from self._ways(goal, changed) if is_needed else ()
            is_new = any((it, ";") not in changed.others for it in _ASSERTION.findall(source.code[line]))
            if is_new and not (is_gap or self._executable(place.file, source.statement(line))):
                yield replace(goal, kind=GoalKind.ASSERTION)
        elif self.is_stock:
            return
        elif is_shader:
            mark = self._executable(place.file, definition.lines[:1] or [line])
            yield self._at(goal, mark or [SourceLine(place.file, 0)])
        elif definition.name or uses:
            yield (goal := self._at(goal, (it for lines in uses.values() for it in lines)))
            yield from (self._with_label(goal, it) for it in source.row_labels(line))
        elif not (definition.lines or _NEEDS_NO_RUN.match(text)):
            yield replace(goal, status=LineStatus.NOT_MEASURED)
        for use, lines in sorted(uses.items()):
            if lines and not self._source(use).is_diagnostic(use.line):
                yield self._at(goal, lines, place=use, kind=GoalKind.USE)
                is_conditional = not definition.is_function and _BRANCHES.search(text)
                yield from self._outcomes(goal, use.file, [use.line] if is_conditional else [])

    def _ways(self, goal: Goal, changed: ChangedLine) -> Iterator[Goal]:
        """Where the line may have run though what is new in it has not."""
        (file, line), source = changed.place, self._source(changed.place)
        data, statement, block = self._tree[file].data, source.statement(line), source.block(line)
        is_kernel = line in _device_lines(data)
        for label in () if changed.is_gap or not source.is_stacked(line) else source.labels(line):
            if (label, ":") not in changed.others:
                yield self._with_label(self._at(goal, self._statement(changed.place)), label)
        head = source.statement(self._head(source, block)) if is_kernel and len(block) <= _SHORT else ()
        for it in conditions(data):
            is_own = not changed.is_gap and line in it.lines
            is_new = is_own and ((it.text, it.follower) not in changed.others or source.holds_a_branch(line))
            chooses = it.follower == "?" and it.lines[-1] in statement and not changed.is_gap
            if is_kernel and it.is_of_a_loop:  # to unroll it, nvcc adds comparisons that seldom hold
                body = self._statement(SourceLine(file, statement.stop)) if is_own else ()
                yield from [self._at(goal, body, kind=GoalKind.BRANCH)] if body else []
            elif (is_new or chooses or it.lines[-1] in head) and not source.only_checks(it.lines[-1]):
                yield from self._outcomes(goal, file, it.lines)

    def _outcomes(self, goal: Goal, file: str, numbers: Iterable[int]) -> Iterator[Goal]:
        for place in (SourceLine(file, it) for it in numbers):
            for branch in sorted({it.branch for it in self._code[place]} - {""}):
                hits = frozenset([self.hit(place)._replace(branch=branch)])
                yield replace(goal, place=place, kind=GoalKind.BRANCH, detail=branch, hits=hits)

    def _at(
        self,
        goal: Goal,
        lines: Iterable[SourceLine],
        place: SourceLine | None = None,
        kind: GoalKind = GoalKind.LINE,
        is_needed: bool = True,
    ) -> Goal:
        hits = frozenset(map(self.hit, lines))
        return replace(goal, place=place or goal.place, kind=kind, hits=hits, is_needed=is_needed)

    def _with_label(self, goal: Goal, label: str) -> Goal:
        hits = frozenset(it._replace(label=label) for it in goal.hits)
        return replace(goal, kind=GoalKind.LABEL, detail=label, hits=hits)

    def _all_uses(self, place: SourceLine) -> set[SourceLine]:
        """If it is in a macro, a table, a type or a default argument: all that use that, at any remove."""
        source, found, seen = self._source(place), set[SourceLine](), {""}
        paths = frozenset[str]().union(*(it for it in self._kernels if place.file in it)) or self._sources
        names = [] if self.is_stock else [source.definition(place.line).name, source.default_of(place.line)]
        while names:
            if (name := names.pop()) not in seen:
                seen.add(name)
                uses = [SourceLine(it, n) for it in paths for n in _mentions(self._tree[it].data, name)]
                names += [self._source(it).definition(it.line).name for it in uses]
                found.update(uses)
        return found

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
        # A branch with no code was merged into its condition. If that has none either, it is never taken.
        if (head := self._head(source, block)) not in self._function(place):
            return frozenset()
        if re.search(r"\bif\b", source.code[head]):
            return self._executable(file, source.statement(head))
        return self._statement(SourceLine(file, head))

    def _head(self, source: Statements, block: range) -> int:
        """For an `else`, that of its `if`."""
        head = block.start - 1
        return source.block(head).start - 1 if source.code[head].strip(" \t\r{}") == "else" else head

    def _executable(self, file: str, numbers: Iterable[int]) -> frozenset[SourceLine]:
        return frozenset(SourceLine(file, number) for number in numbers) & self._measured.executable

    def _function(self, place: SourceLine) -> range:
        definition = self._source(place).definition(place.line)
        return definition.lines if definition.is_function else range(0)

    def _source(self, place: SourceLine) -> Statements:
        is_code = place.file in self._shaders or place.file in self._sources
        return statements(self._tree[place.file].data if is_code else b"")


@cache
def _device_lines(data: bytes) -> set[int]:
    return {line for it in device_functions(data) for line in it.lines}


@cache
def _mentions(data: bytes, name: str) -> list[int]:
    lines = data.split(b"\n") if name.encode() in data else []
    word = re.compile(rb"\b%s\b" % name.encode())
    return [number for number, line in enumerate(lines, 1) if word.search(line.partition(b"//")[0])]
