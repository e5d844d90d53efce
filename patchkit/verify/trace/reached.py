"""Which patches a program runs. For that it runs once more, with counters, and is not checked."""

from __future__ import annotations

import re
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from patchkit.core.errors import Problem
from patchkit.core.scopes.comments import without_comments
from patchkit.difftest.building.statements import LABEL
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES
from patchkit.difftest.measuring import Measurement
from patchkit.difftest.reach import Span, nearest_fact
from patchkit.difftest.runs import Comparison, Reach
from patchkit.difftest.target import Target
from patchkit.difftest.targets.ggml import GgmlBuilder
from patchkit.difftest.tools import first_problem
from patchkit.difftest.tracing.running import Trace, Tracer
from patchkit.difftest.trees import Variant
from patchkit.verify.hunk_lines import spans_of
from patchkit.verify.pairs import PatchedTree


class Use(str, Enum):
    """A patch has the first that any of its hunks has."""

    REACHED = "reached"
    UNKNOWN = "unknown"  # it is compiled, and its lines cannot be counted
    NOT_REACHED = "not reached"
    NOT_COMPILED = "not compiled"
    NO_CODE = "no code"  # it changes only comments or prose


class Uses(NamedTuple):
    by_patch: dict[str, Use]
    doubtful: set[str]  # their lines did not run, but may have moved others, as under an `if` with no braces
    problems: list[Problem]

    def names(self, matches_stock: bool) -> dict[str, str]:
        """Only a match with stock shows that a doubtful patch does nothing here."""
        unknown = () if matches_stock else self.doubtful
        return {name: (Use.UNKNOWN if name in unknown else it).value for name, it in self.by_patch.items()}


_USES = {Reach.LINES: Use.REACHED, Reach.FILES: Use.REACHED, Reach.NONE: Use.NOT_REACHED}


def uses_of(patched: PatchedTree, tracer: Tracer, trace: Trace) -> Uses:
    side, target, measured = trace.side, tracer.target, Measurement()
    spans = {it.name: [*spans_of(patched.plan, it.name)] for it in patched.plan.applied}
    compiled = _compiled([span for some in spans.values() for span in some], target, trace)
    results = [Comparison(side.request.cases[0], target.name, trace.run, trace.run)]
    if files := frozenset(it.file for it in compiled if it.file.endswith(SOURCE_SUFFIXES)):
        if problem := first_problem(target.device.gcov):
            measured.problems.append(replace(problem, kind="coverage"))
        else:
            measured.add(side, results, files)
    if measured.executable and not tracer.counted_shapes.issuperset(trace.seen.shapes):
        measured.is_short = True
        message = "the program computed other nodes when it ran again, so no patch can be called not reached"
        measured.problems.append(Problem(message, kind="coverage"))

    def fact(span: Span, is_strict: bool = False) -> Reach:
        return nearest_fact(span, side, results, measured, is_strict)

    def use(span: Span) -> Use:
        if span not in compiled:
            return Use.NOT_COMPILED
        found = _USES.get(fact(span), Use.UNKNOWN)
        if found is Use.NOT_REACHED:  # one of its lines may define a macro or a global
            defines = any(re.match(r"\s*#\s*(define|undef)", it) for it in _texts(span, side.variant))
            alone = {fact(Span(span.file, (it,)), is_strict=True) for it in span.lines}
            return Use.UNKNOWN if defines or alone - {Reach.NONE} else found
        return Use.UNKNOWN if found is Use.REACHED and _is_labels(span, side.variant) else found

    def is_beside_live_code(span: Span) -> bool:
        if span not in compiled:
            return any(span.file in it.read for it in side.builds.values())
        places = (*span.lines, *_closing_braces(span, side.variant)[:1])
        return any(fact(Span(span.file, gap=it)) is not Reach.NONE for it in places)

    uses = {name: min(map(use, some), key=[*Use].index, default=Use.NO_CODE) for name, some in spans.items()}
    doubtful = {it for it in uses if uses[it] is not Use.REACHED and any(map(is_beside_live_code, spans[it]))}
    return Uses(dict(sorted(uses.items())), doubtful, measured.problems)


def _is_labels(span: Span, variant: Variant) -> bool:
    """Stacked `case` labels share one counter, so it may have counted another."""
    texts = _texts(span, variant)
    return bool(texts) and all(LABEL.fullmatch(it.strip()) for it in texts)


def _closing_braces(span: Span, variant: Variant) -> list[int]:
    """The lines after it that end a function."""
    lines = file.data.split(b"\n") if span.lines and (file := variant.tree.get(span.file)) else []
    return [number for number, it in enumerate(lines, 1) if number > span.lines[-1] and it.startswith(b"}")]


def _texts(span: Span, variant: Variant) -> list[str]:
    if not (file := variant.tree.get(span.file) if span.lines else None):
        return []
    lines = without_comments(span.file, file.data).decode(errors="replace").split("\n")
    return [lines[it - 1] for it in span.lines]


def _compiled(spans: list[Span], target: Target, trace: Trace) -> set[Span]:
    """Counters make a kernel many times slower, so a file gets none for the sake of lines in a false #if."""
    side, builder = trace.side, target.builder
    assert isinstance(builder, GgmlBuilder)
    (build,), variant = side.builds.values(), side.variant
    shaders = {path for files in build.kernels.values() for path in files}
    read = [it for it in spans if it.file in build.read or it.file in shaders or it.file not in variant.tree]
    own = {
        it.file for it in read if builder.owns(it.file, variant.sources) and it.file.endswith(SOURCE_SUFFIXES)
    }
    lines = builder.compiled_lines(side.context, variant, sorted(own)) if own and not target.is_sliced else {}
    return {
        it for it in read if it.gap or not it.lines or it.file not in lines or lines[it.file] & {*it.lines}
    }
