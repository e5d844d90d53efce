"""Whether tests reach a change. Where its lines cannot be counted, the nearest fact stands for them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from patchkit.difftest.building.source_lines import lines_above
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES, UNIT_SUFFIXES
from patchkit.difftest.measuring import Measurement
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import Comparison, LineStatus, Reach, SourceLine
from patchkit.difftest.tools import digest, file_digest, first_problem


class Span(NamedTuple):
    """One hunk, in the patched tree."""

    file: str
    lines: tuple[int, ...] = ()  # of the code that it adds or changes
    gap: int = 0  # if it takes code away, the line that follows


def reach(side: Side, results: Sequence[Comparison], spans: Sequence[Span], needs_all: bool) -> Reach:
    """Of these tests together. Unless it `needs_all`, the search ends at the first hunk that they reach."""
    key = _key(side, results, spans, needs_all)
    if known := side.context.store.recall(key):
        return Reach(known[0])
    measured = Measurement()
    for tests, files, is_last in _attempts(side, results, spans):
        (measured := Measurement()).add(side, tests, files, preprocess=is_last)
        ran = [_statuses(it, measured) for it in spans]
        is_whole = all(LineStatus.RUN in it and LineStatus.MISSED not in it for it in ran)
        if is_whole if needs_all else any(LineStatus.RUN in it for it in ran):
            side.context.store.remember(key, [Reach.LINES])
            return Reach.LINES
    return together({nearest_fact(span, side, results, measured, needs_all) for span in spans}, needs_all)


def together(facts: Set[Reach], needs_all: bool) -> Reach:
    """The fact of a change, from those of its hunks."""
    strongest_first = Reach.LINES, Reach.FILES, Reach.SOME, Reach.NONE, Reach.COMPILED
    best = next((it for it in strongest_first if it in facts), Reach.NONE)
    return Reach.SOME if needs_all and best.is_whole and not all(it.is_whole for it in facts) else best


def _attempts(
    side: Side, results: Sequence[Comparison], spans: Sequence[Span]
) -> Iterator[tuple[Sequence[Comparison], frozenset[str], bool]]:
    """Tests, and files to count, the cheapest first: one test mostly shows it, and a header is costly."""
    files = frozenset(
        it.file for it in spans if it.file.endswith(SOURCE_SUFFIXES) and _is_read(it.file, side)
    )
    if not files or not side.target.device.ggml_name:
        return
    quickest = [min(results, key=lambda it: it.patched.seconds)]
    if side.target.device.counting:  # on the build that is there already
        yield quickest, frozenset(), False
    if not first_problem(side.target.device.gcov):
        if sources := frozenset(path for path in files if path.endswith(UNIT_SUFFIXES)):
            yield quickest, sources, False
        yield results, files, True


def nearest_fact(
    span: Span, side: Side, results: Sequence[Comparison], measured: Measurement, is_strict: bool
) -> Reach:
    file = side.variant.tree.get(span.file)
    if any(span.file in it.patched.used or span.file in it.case.options.files for it in results):
        return Reach.FILES
    # A run says whether it used a kernel's file.
    kernels = (files for build in side.builds.values() for files in build.kernels.values())
    is_told = any(span.file in files for files in kernels)
    if not file:
        return Reach.COMPILED  # it builds without the file
    if not _is_read(span.file, side) or is_told:
        return Reach.NONE
    if LineStatus.RUN in (statuses := _statuses(span, measured)):
        return Reach.SOME if is_strict and LineStatus.MISSED in statuses else Reach.LINES
    if measured.is_short or LineStatus.NOT_MEASURED in statuses:
        return Reach.COMPILED
    if not span.gap and (LineStatus.MISSED in statuses or statuses == {LineStatus.NOT_COMPILED}):
        return Reach.NONE
    # What has no line of its own, as a deletion, counts with the function around it.
    # To call it needless, the nearest line must have run.
    place = span.gap or min(span.lines, default=0)
    nearest_first = [*lines_above(file.data, place), *filter(None, [span.gap])][::-1]
    near = (measured.status(SourceLine(span.file, line)) for line in nearest_first)
    around = [it for it in near if it in (LineStatus.RUN, LineStatus.MISSED)][: 1 if is_strict else None]
    if LineStatus.RUN in around:
        return Reach.LINES
    return Reach.NONE if LineStatus.MISSED in {*around, *statuses} else Reach.COMPILED


def _statuses(span: Span, measured: Measurement) -> set[LineStatus]:
    return {measured.status(SourceLine(span.file, line)) for line in span.lines}


def _is_read(path: str, side: Side) -> bool:
    return any(path in build.read for build in side.builds.values())


def _key(side: Side, results: Sequence[Comparison], *question: object) -> str:
    """All that decides which lines these tests run."""
    read = sorted({path for it in results for path in (it.case.place.file, *it.patched.reads)})
    tests = [(it.case.id, it.case.options, it.case.graphs, it.seed, it.device) for it in results]
    builds = [
        (it.folder, it.programs, it.tree, it.reference and it.reference.folder) for it in side.builds.values()
    ]
    texts = [(path, file and file.sha256) for path, file in sorted(side.variant.changes.items())]
    environment = sorted(os.environ.items())
    return digest("reach of lines", builds, texts, tests, [*map(file_digest, read)], environment, question)
