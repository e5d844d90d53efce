"""For each changed line of one side, what shows that graphs have run it in each way that it can run."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from patchkit.difftest.building.conditions import Condition, conditions
from patchkit.difftest.building.includes import include_closure
from patchkit.difftest.building.shader_marks import markable
from patchkit.difftest.building.source_lines import device_lines, initializer_lists
from patchkit.difftest.building.source_marks import LABELS, branches_of, mark_of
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
    LABEL = auto()  # a jump to a `case`
    USE = auto()  # of a changed macro, table, type or default argument
    ENTRY = auto()  # of a table. Nothing shows which are read
    ASSERTION = auto()  # that a release build leaves out
    SOURCE = auto()  # that leads to the change, and that a slice has left out


@dataclass(frozen=True)
class Goal:
    """Any of its `hits` reaches it. Backends have equal goals, so that one may reach what another missed."""

    span: Span
    place: SourceLine
    kind: GoalKind = GoalKind.LINE
    detail: str = ""  # which branch or source
    instance: str = ""  # of a template, a lambda, a kernel that the line is inlined into, or a shader variant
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
    has_new_if: bool = False  # it is unchanged, but under another #if of a shader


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
        later = side.variant.ggml_files if side.target.is_sliced else ()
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
        shaders = {it.file for it in places if not it.file.endswith(SOURCE_SUFFIXES)} & self._shaders
        for path in shaders if side.target.is_emulated else ():
            measured.skipped[path] = frozenset()
            self._markable |= markable(path, self._tree[path].data)
        measured.executable |= {it.line for it in self._markable if not it.branch}
        self._marked = frozenset(
            mark for it in lines if it.place.file in self.files for mark in self._marks(it)
        )
        self._in_variants = {
            Hit(SourceLine(path, 0), name) for name, files in build.kernels.items() for path in files
        }
        problems = len(measured.problems)
        self.measure(side)
        if len(measured.problems) > problems:  # it does not build with counters
            self.files, self._marked = frozenset(), frozenset()
        hits = {hit._replace(is_stock=False) for goal in self.goals() for hit in goal.hits}
        if marks := hits & self._markable:
            self._marked |= marks
            self._in_variants |= self.counted(side).builds[""].marks
            self.measure(side)
        self.watched = frozenset(it.line for it in hits).union(
            (SourceLine(it.line.file, 0) for it in marks),
            (SourceLine(it.file, n) for it in places if it.file in self.files for n in self._function(it)),
        )

    def counted(self, side: Side) -> Side:
        return side.with_request(counted=self.files, marked=self._marked).build()

    def measure(self, side: Side) -> None:
        """Again once a slice has grown, since a template has code only where it is instantiated."""
        self._measured.add(replace(side, request=replace(side.request, marked=self._marked)), [], self.files)
        self._code: dict[SourceLine, list[Hit]] = defaultdict(list)
        for hit in (*self._measured.code, *self._markable, *self._in_variants):
            self._code[hit.line].append(hit)

    def hit(self, line: SourceLine) -> Hit:
        return Hit(line, is_stock=self.is_stock)

    def way_to(self, place: SourceLine) -> list[Hit]:
        """Backwards from this line. A shader's line 0 runs when it is loaded."""
        numbers = *range(place.line, self._function(place).start - 1, -1), 0
        return [self.hit(SourceLine(place.file, it)) for it in numbers]

    def goals(self) -> list[Goal]:
        goals = [goal for it in self._lines for goal in self._goals(it)]
        # All that cannot be counted on stock has a goal on the patched side.
        goals = [it for it in goals if it.hits or not self.is_stock]
        return [*goals, *(each for it in goals if it.is_needed for each in self._in_each_instance(it))]

    def _in_each_instance(self, goal: Goal) -> Iterator[Goal]:
        instances = defaultdict(set)
        for hit in goal.hits:
            for it in self._code[hit.line]:
                if it.function and it.branch == hit.branch:
                    instances[it.function].add(hit._replace(function=it.function))
        return (replace(goal, instance=name, hits=frozenset(it)) for name, it in sorted(instances.items()))

    def _goals(self, changed: ChangedLine) -> Iterator[Goal]:
        """None where there is nothing to run, as for an #include or a prototype."""
        place, is_gap = changed.place, changed.is_gap
        goal = Goal(changed.span, place, is_stock=self.is_stock)
        source, line = self._source(place), place.line
        if changed.has_new_if:  # which may add code to any variant, or take it out
            yield self._at(replace(goal, detail="#if"), [SourceLine(place.file, 0)])
            return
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
        needed = [it for it in sorted(uses) if uses[it] and not self._source(it).is_diagnostic(it.line)]
        if any(it.line in self._source(it).table_lines for it in (place, *uses)):
            yield replace(goal, kind=GoalKind.ENTRY)
        if definition.is_function or (self._executable(place.file, [line]) and not is_shader):
            lines = self._statement(place) or [place] * (not self.is_stock)  # it may yet be instantiated
            yield self._at(replace(goal, is_needed=is_needed), lines)
            yield from self._ways(goal, changed) if is_needed else ()
            is_new = any((it, ";") not in changed.others for it in _ASSERTION.findall(source.code[line]))
            if is_new and not (is_gap or self._executable(place.file, source.statement(line))):
                yield replace(goal, kind=GoalKind.ASSERTION)
        elif self.is_stock:
            return
        elif is_shader:
            mark = self._executable(place.file, definition.lines[:1] or [line])
            if mark or not needed:
                yield self._at(goal, mark or [SourceLine(place.file, 0)])
        elif definition.name or uses:
            yield from [] if needed else [self._at(goal, (it for lines in uses.values() for it in lines))]
        elif not (definition.lines or _NEEDS_NO_RUN.match(text)):
            yield replace(goal, status=LineStatus.NOT_MEASURED)
        for use in needed:
            yield self._at(replace(goal, place=use, kind=GoalKind.USE), uses[use])
            if not definition.is_function and _BRANCHES.search(text):
                yield from self._outcomes(goal, use.file, [use.line])
                is_macro = not source.code[line].strip()
                if is_macro and (is_shader or self._is_in_kernel(use)):  # its conditions can take no mark
                    yield replace(goal, kind=GoalKind.BRANCH, status=LineStatus.NOT_MEASURED)

    def _ways(self, goal: Goal, changed: ChangedLine) -> Iterator[Goal]:
        """Where the line may have run though what is new in it has not."""
        (file, line), source = changed.place, self._source(changed.place)
        if self._has_new_label(changed) and file not in self._shaders:
            yield from self._outcomes(goal, file, [line], GoalKind.LABEL)
        elif self._has_new_label(changed) and source.falls_into(line):
            yield replace(goal, kind=GoalKind.LABEL, status=LineStatus.NOT_MEASURED)
        for it in self._conditions(changed):
            yield from self._outcomes(goal, file, it.lines)
            if self._is_in_kernel(changed.place):  # nvcc may give a mark another line of its statement
                around = self._outcomes(goal, file, source.definition(line).lines)
                yield from (way for way in around if way.detail in branches_of(it))

    def _marks(self, changed: ChangedLine) -> Iterator[Hit]:
        if self._has_new_label(changed):
            yield Hit(changed.place, branch=LABELS)
        if self._is_in_kernel(changed.place):
            yield from (mark_of(changed.place.file, it) for it in self._conditions(changed))

    def _has_new_label(self, changed: ChangedLine) -> bool:
        labels = () if changed.is_gap else self._source(changed.place).labels(changed.place.line)
        return any((it, ":") not in changed.others for it in labels)

    def _conditions(self, changed: ChangedLine) -> Iterator[Condition]:
        """Those that must go both ways."""
        (file, line), source = changed.place, self._source(changed.place)
        statement, block = source.statement(line), source.block(line)
        is_merged = self._is_in_kernel(changed.place) and len(block) <= _SHORT
        head = source.statement(self._head(source, block)) if is_merged else ()
        for it in conditions(self._tree[file].data):
            is_own = not changed.is_gap and line in it.lines
            is_new = is_own and ((it.text, it.follower) not in changed.others or source.holds_a_branch(line))
            chooses = it.follower == "?" and it.lines[-1] in statement and not changed.is_gap
            leads_here = it.lines[-1] in head and not it.is_of_a_loop
            if (is_new or chooses or leads_here) and not source.only_checks(it.lines[-1]):
                yield it

    def _is_in_kernel(self, place: SourceLine) -> bool:
        return place.line in device_lines(self._tree[place.file].data)

    def _outcomes(
        self, goal: Goal, file: str, numbers: Iterable[int], kind: GoalKind = GoalKind.BRANCH
    ) -> Iterator[Goal]:
        for place in (SourceLine(file, it) for it in numbers):
            for branch in sorted({it.branch for it in self._code[place]} - {""}):
                hits = frozenset([self.hit(place)._replace(branch=branch)])
                yield replace(goal, place=place, kind=kind, detail=branch, hits=hits)

    def _at(self, goal: Goal, lines: Iterable[SourceLine]) -> Goal:
        return replace(goal, hits=frozenset(map(self.hit, lines)))

    def _all_uses(self, place: SourceLine) -> set[SourceLine]:
        """If it is in a macro, a table, a type or a default argument: all that use that, at any remove."""
        paths = frozenset[str]().union(*(it for it in self._kernels if place.file in it)) or self._sources

        def uses(name: str) -> list[SourceLine]:
            return [SourceLine(it, n) for it in paths if name for n in _mentions(self._tree[it].data, name)]

        def name_at(line: SourceLine) -> str:
            return self._source(line).definition(line.line).name

        own = () if self.is_stock else (name_at(place), self._source(place).default_of(place.line))
        return {it for name in include_closure(own, lambda it: map(name_at, uses(it))) for it in uses(name)}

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
def _mentions(data: bytes, name: str) -> list[int]:
    lines = data.split(b"\n") if name.encode() in data else []
    word = re.compile(rb"\b%s\b" % name.encode())
    return [number for number, line in enumerate(lines, 1) if word.search(line.partition(b"//")[0])]
