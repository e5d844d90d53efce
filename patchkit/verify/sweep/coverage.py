"""What a sweep has reached of the patches that it judges, on all backends together."""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import NamedTuple

from patchkit.core.errors import Place
from patchkit.difftest.measuring import Measurement
from patchkit.difftest.reach import Span
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import LineStatus, Reach, SourceLine
from patchkit.difftest.search.goals import Goal, Goals
from patchkit.verify.hunk_lines import hunk_coverage, spans_of
from patchkit.verify.judging.not_compiled import changed_sources
from patchkit.verify.pairs import PatchedTree
from patchkit.verify.results import Gap, HunkCoverage

_TESTS = "tests/"
_NOTHING_TO_RUN = Gap("it has no line to run", "")
_NOT_BUILT = Gap("no backend that was swept compiles this file", "")
_NOT_TAKEN = Gap(
    "no graph took the branch on that line", "try more --graphs, or give the branch its own line"
)
_WHY = {
    LineStatus.MISSED: Gap(
        "no graph with a verdict got there", "try --op, more --graphs, or another --device"
    ),
    LineStatus.NOT_COMPILED: Gap("it is inside a false #if here", "sweep where the condition holds"),
    LineStatus.NOT_MEASURED: Gap(
        "these lines cannot be counted", "C and C++ need GCC, and CUDA and shaders --device emulated"
    ),
}


class Unreached(NamedTuple):
    patch: str
    place: Place | None
    why: Gap
    file: str = ""
    lines: tuple[int, ...] = ()


class SweepCoverage:
    def __init__(self, patched: PatchedTree) -> None:
        self._plan, self._sources = patched.plan, patched.pair.after.sources
        self.measured = Measurement()
        self._files = {
            name: changed_sources(self._plan.patches[name], self._plan, self._sources)
            for name in patched.tested
        }
        self._spans = {
            name: [
                it for it in spans_of(self._plan, name) if it.file in files and not it.file.startswith(_TESTS)
            ]
            for name, files in self._files.items()
        }
        self._read: set[str] = set()
        self._built: set[Span] = set()
        self._missed: dict[tuple[Span, int], Gap] = {}  # by each hunk's line. Another backend may reach it
        self._reached: dict[tuple[Span, int], Goal] = {}

    def goals_on(self, side: Side) -> Goals:
        read, tree = side.builds[""].read, side.variant.tree
        self._read |= read
        spans = [span for spans in self._spans.values() for span in spans]
        return Goals(side, [it for it in spans if it.file in read or it.file not in tree], self.measured)

    def add(self, goals: Goals, reached: Set[SourceLine]) -> None:
        self.measured.executed |= reached
        self._built.update(goals.spans)
        self._reached |= {(it.span, it.line): it for it in goals.goals if not it.lines.isdisjoint(reached)}
        for goal in goals.missed(reached):
            if goal.line < 0 and (goal.span, -goal.line) in self._reached:
                self._missed[goal.span, goal.line] = _NOT_TAKEN
            elif goal.line > 0 and (goal.lines or (goal.span, goal.line) not in self._missed):
                self._missed[goal.span, goal.line] = _WHY[goal.status]

    def unreached(self) -> Iterator[Unreached]:
        for name, spans in self._spans.items():
            lines = {(it.file, _NOT_BUILT): set[int]() for it in spans if it not in self._built}
            for (span, line), why in self._missed.items():
                if span in spans and (span, line) not in self._reached:
                    lines.setdefault((span.file, why), set()).add(abs(line))
            if not (lines or self._reached_of(name)):
                lines["", _NOTHING_TO_RUN] = set()
            for (file, why), numbers in lines.items():
                yield Unreached(name, self._plan.patches[name].place, why, file, tuple(sorted(numbers)))

    def reach(self) -> dict[str, Reach]:
        partly, facts = {it.patch for it in self.unreached()}, {}
        for name in self._spans:
            lines = [line.line for goal in self._reached_of(name) for line in goal.lines]
            whole = Reach.LINES if all(lines) else Reach.FILES
            facts[name] = Reach.NONE if not lines else Reach.SOME if name in partly else whole
        return facts

    def hunks(self) -> list[HunkCoverage]:
        plan = self._plan
        return [
            hunk
            for name, files in self._files.items()
            for hunk in hunk_coverage(
                plan, self._sources, plan.patches[name], plan.view(), self.measured, {*files} - self._read
            )
        ]

    def _reached_of(self, name: str) -> list[Goal]:
        return [goal for goal in self._reached.values() if goal.span in self._spans[name]]
