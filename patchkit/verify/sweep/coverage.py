"""What a sweep has reached of the patches that it judges, on all backends together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from patchkit.core.errors import Place
from patchkit.difftest.measuring import Measurement
from patchkit.difftest.reach import Span
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import Hit, LineStatus, Reach
from patchkit.difftest.search.changed_code import Goal, GoalKind
from patchkit.difftest.search.goals import Goals
from patchkit.difftest.search.touched_ops import Users
from patchkit.difftest.tools import run
from patchkit.verify.hunk_lines import hunk_coverage, spans_of
from patchkit.verify.judging.not_compiled import changed_sources
from patchkit.verify.pairs import PatchedTree
from patchkit.verify.results import Gap, HunkCoverage

_TESTS = "tests/"
_NOTHING_TO_RUN = Gap("it has no line to run", "")
_NOT_BUILT = Gap("no backend that was swept compiles this file", "")
_MORE = "try --op, more --graphs, or another --device"
_NEEDED = {
    GoalKind.BRANCH: Gap("no graph took one of the ways that its condition can go", _MORE),
    GoalKind.LABEL: Gap("no graph came there by one of its labels", _MORE),
    GoalKind.USE: Gap("it uses what the change alters, and no graph with a verdict got there", _MORE),
    GoalKind.ENTRY: Gap("it gives a value to a table, and nothing shows which entries graphs read", ""),
    GoalKind.ASSERTION: Gap("a release build leaves out assert()", "GGML_ASSERT runs in any build"),
    GoalKind.SOURCE: Gap("no graph came to it through {}", _MORE),
}
_OF_A_LINE = GoalKind.LINE, GoalKind.USE
_NAMED = 3  # the instances or sources that one message lists
_WHY = {
    LineStatus.MISSED: Gap("no graph with a verdict got there", _MORE),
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
        self._missed: dict[Goal, Goal] = {}  # on the backend that came nearest. Another may reach it
        self._reached: set[Goal] = set()

    def goals_on(self, stock: Side, side: Side, users: Users) -> Goals:
        read, tree = side.builds[""].read, side.variant.tree
        self._read |= read
        spans = [
            it for spans in self._spans.values() for it in spans if it.file in read or it.file not in tree
        ]
        return Goals(stock, side, spans, self.measured, users)

    def add(self, goals: Goals, reached: Set[Hit]) -> None:
        self.measured.executed |= {it.line for it in reached if not it.is_stock}
        self._built.update(goals.spans)
        self._reached |= {it for it in goals.goals if not it.hits.isdisjoint(reached)}
        self._missed |= {it: it for it in goals.missed(reached) if it.hits or it not in self._missed}

    def unreached(self) -> Iterator[Unreached]:
        missed = [goal for goal in self._missed.values() if goal not in self._reached]
        everywhere = {it for it in missed if not it.instance}
        missed = [it for it in missed if not it.instance or replace(it, instance="") not in everywhere]
        lines = [it for it in missed if it.kind in _OF_A_LINE and it.status is LineStatus.MISSED]
        unrun = {(it.place, it.instance, it.is_stock) for it in lines}
        unrun |= {(hit.line, it.instance, it.is_stock) for it in lines for hit in it.hits}
        # To say that a line did not run says it of its branches too.
        missed = [
            it for it in missed if it.kind in _OF_A_LINE or (it.place, it.instance, it.is_stock) not in unrun
        ]
        for name, spans in self._spans.items():
            place, groups = self._plan.patches[name].place, defaultdict(list)
            for it in (it for it in missed if it.span in spans):
                groups[it.place.file, it.kind, it.status, it.is_stock, not it.instance].append(it)
            for (file, *_), goals in groups.items():
                yield Unreached(
                    name, place, _why(goals), file, tuple(sorted({it.place.line for it in goals}))
                )
            unbuilt = dict.fromkeys(it.file for it in spans if it not in self._built)
            yield from (Unreached(name, place, _NOT_BUILT, file) for file in unbuilt)
            if not (groups or unbuilt or self._reached_of(name)):
                yield Unreached(name, place, _NOTHING_TO_RUN)

    def reach(self) -> dict[str, Reach]:
        partly, facts = {it.patch for it in self.unreached()}, {}
        for name in self._spans:
            lines = [hit.line.line for goal in self._reached_of(name) for hit in goal.hits]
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
        return [goal for goal in self._reached if goal.span in self._spans[name] and not goal.is_stock]


def _why(goals: Sequence[Goal]) -> Gap:
    """They are alike but for their lines, details and instances."""
    first = goals[0]
    why = _NEEDED.get(first.kind) if first.status is LineStatus.MISSED else None
    why = why or _WHY[first.status]
    reason = why.reason.format(_some({it.detail for it in goals}))
    if first.instance:
        names = run(["c++filt", "-p"], "name functions", stdin="\n".join(it.instance for it in goals))
        reason += f", in {_some(set(names.splitlines()))}"
    return why._replace(reason=reason + ", on stock. The change removes that code" * first.is_stock)


def _some(names: Set[str]) -> str:
    return "; ".join(sorted(names)[:_NAMED]) + f"; and {len(names) - _NAMED} more" * (len(names) > _NAMED)
