"""What graphs must run before a change counts as reached: of the patched code, and of what it removes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence, Set

from patchkit.core.files import split_lines
from patchkit.core.linediff import diff_lines
from patchkit.core.scopes.blocks import Block, BlockKind
from patchkit.difftest.building.compiler import SHADER_SUFFIXES
from patchkit.difftest.building.source_lines import code_lines
from patchkit.difftest.building.statements import statements
from patchkit.difftest.building.workspace import UNIT_SUFFIXES
from patchkit.difftest.measuring import Measurement
from patchkit.difftest.reach import Span
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import Hit, SourceLine
from patchkit.difftest.search.changed_code import ChangedCode, ChangedLine, Goal, GoalKind, branching
from patchkit.difftest.search.touched_ops import Users

_DIRECTIVES = BlockKind.DIRECTIVE_IF, BlockKind.DIRECTIVE_ELSE


class Goals:
    def __init__(
        self, stock: Side, patched: Side, spans: Sequence[Span], measured: Measurement, users: Users
    ) -> None:
        """`users` are those of the change, where only a part of the backend is compiled."""
        self.spans, self.users, self._measured = spans, users, measured
        lines = [
            it
            for file in dict.fromkeys(it.file for it in spans)
            for it in _lines(stock, patched, file, spans)
        ]
        self.sides = [ChangedCode(patched, [it for it in lines if not it.is_stock], measured)]
        if removed := [it for it in lines if it.is_stock]:
            self.sides.append(ChangedCode(stock, removed, Measurement()))
        self.hits: set[Hit] = set()  # those that reach a goal. It grows with a slice
        self.update()
        # The functions that hold the change, whose lines lead to it.
        self.around = {code.hit(line) for code in self.sides for line in code.watched}

    def update(self) -> None:
        self.goals = [*dict.fromkeys(goal for code in self.sides for goal in code.goals())]
        for path in sorted(self.users.files - self._measured.read) if self.goals else ():
            if path.endswith(UNIT_SUFFIXES):
                self.goals.append(Goal(self.goals[0].span, self.goals[0].place, GoalKind.SOURCE, path))
        self.hits.update(*(goal.hits for goal in self.goals))

    def missed(self, ran: Set[Hit]) -> list[Goal]:
        return [goal for goal in self.goals if goal.is_needed and goal.hits.isdisjoint(ran)]

    def nearest(self, goal: Goal, ran: Set[Hit]) -> set[Hit]:
        """For each of its lines, the last one on the way there that did run."""
        ways = ([hit, *self.sides[hit.is_stock].way_to(hit.line)] for hit in goal.hits)
        return {next((it for it in way if it in ran), way[0]) for way in ways}


def _ifs(data: bytes, start: int) -> list[Block]:
    """The directives that the first code from this line on is under."""
    line = min((it for it in code_lines(data) if it >= start), default=0)
    return [it for it in statements(data).scope(line) if it.kind in _DIRECTIVES] if line else []


def _lines(stock: Side, patched: Side, file: str, spans: Collection[Span]) -> Iterator[ChangedLine]:
    """Stock's too, where a change takes away a branch or a statement. Few graphs may have needed that."""
    old, new = (side.variant.tree.get(file) for side in (stock, patched))
    if not new:
        return
    before, spans, moved = old.data if old else b"", [it for it in spans if it.file == file], 0
    places = {line: span for span in spans for line in sorted({*span.lines, span.gap} - {0}) or [1]}
    replaced, code = dict[int, range](), (code_lines(before), code_lines(new.data))
    for splice in diff_lines(split_lines(before), split_lines(new.data)):
        removed = range(splice.start + 1, splice.end + 1)
        added = range(removed.start + moved, removed.start + moved + len(splice.lines))
        moved += len(added) - len(removed)
        replaced |= dict.fromkeys(added, removed)
        had, has = branching(before, removed), branching(new.data, added)
        is_shorter = len(code[0].intersection(removed)) > len(code[1].intersection(added))
        span = places[min(places, key=lambda line: abs(line - added.start))]
        if file.endswith(SHADER_SUFFIXES) and _ifs(before, removed.stop) != _ifs(new.data, added.stop):
            yield ChangedLine(span, SourceLine(file, added.stop), has, has_new_if=True)
        if is_shorter or {text for text, _ in had} - {text for text, _ in has}:
            for line in sorted(code[0].intersection(removed)):
                yield ChangedLine(span, SourceLine(file, line), has, is_stock=True)
    for line, span in places.items():
        place, had = SourceLine(file, line), branching(before, replaced.get(line, range(0)))
        yield ChangedLine(span, place, had, is_gap=line not in span.lines)
