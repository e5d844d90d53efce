"""Runs cases once more, on an instrumented build. Nothing that they do there is judged."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from patchkit.core.errors import Problem
from patchkit.verify.building.blame import excerpt
from patchkit.verify.building.tools import BuildFailed
from patchkit.verify.building.variants import Build, Instrumented, Variant
from patchkit.verify.cases.declaration import Case
from patchkit.verify.coverage import gcov
from patchkit.verify.coverage.source_lines import device_functions, initializer_lists
from patchkit.verify.results import CaseRun, RunOutcome, SourceLine
from patchkit.verify.running.harness import Harness

_SLOWDOWN = 10  # of code that is not optimised, and counts


@dataclass
class Measurement:
    """Of the changed files of one variant, on every backend so far."""

    skipped: dict[str, frozenset[int]] = field(default_factory=dict)  # as in Instrumented
    executable: set[SourceLine] = field(default_factory=set)
    executed: set[SourceLine] = field(default_factory=set)
    on_gpu: set[SourceLine] = field(default_factory=set)  # where nothing can count
    problems: list[Problem] = field(default_factory=list)  # why a build was not measured

    def add(self, harness: Harness, variant: Variant, runs: Sequence[tuple[Case, CaseRun]]) -> None:
        """`runs` are those on the variant's ordinary build, which is in the store."""
        cases = [
            # One that crashed may hang, and is not worth a longer wait.
            case if run.outcome is RunOutcome.CRASH else _with_more_time(case, harness.backend.slowdown)
            for case, run in runs
            if run.outcome is not RunOutcome.NOT_RUN and not case.options.bench
        ]
        try:
            builds = harness.build(variant, [case for case, _ in runs], instrument=True)
            for program, build in builds.items():
                if build.instrumented and build.instrumented.objects:
                    served = [case for case in cases if case.options.program == program]
                    self._add_build(harness, variant, build, build.instrumented, served)
        except BuildFailed as failure:
            message = f"coverage was not measured on {harness.backend.label}: {failure}"
            self.problems.append(Problem(message, detail=excerpt(failure), kind="coverage"))

    def _add_build(
        self, harness: Harness, variant: Variant, build: Build, made: Instrumented, cases: Sequence[Case]
    ) -> None:
        backend, context = harness.backend, harness.context
        with context.store.scratch() as counters:
            for case, ended in harness.runner.run_instrumented(backend, cases, build, counters):
                self.executed |= backend.executed_lines(ended)
                if gcov.has_lost_counters(ended.folder):
                    how = "ran out of time" if ended.timed_out else f"ended with {ended.cause}"
                    message = (
                        f"{case.id} {how} before it wrote its counters, so its host lines are not counted"
                    )
                    context.warn(Problem(message, case.place, kind="coverage"))
            for name, notes in made.notes.items():
                context.store.place(notes, counters / f"{name}.gcno")
            listings = context.pool.map(
                lambda name: [
                    it for it in gcov.read_lines(counters / f"{name}.gcno") if it[0].file in made.skipped
                ],
                made.notes,
            )
            host = {item for listing in listings for item in listing}
        for path in made.skipped:
            # In C++, gcov may give a table's row the count of the code that cleans up after an exception.
            for rows in initializer_lists(variant.tree[path].data):
                if (SourceLine(path, rows[-1]), True) in host:
                    host |= {(line, True) for line in _in_file(path, rows) if (line, False) in host}
        on_device, on_both = set(), set()
        for path in made.skipped if backend.uses_gpu or backend.is_emulated else ():
            for function in device_functions(variant.tree[path].data):
                lines = _in_file(path, function.lines)
                on_device |= lines
                on_both |= lines if function.is_also_host else set()
        for line, ran in host:
            # The host gets a stub of each device function, and a GPU may run what the host did not.
            if line not in on_device or (line in on_both and (ran or backend.is_emulated)):
                self.executable.add(line)
                if ran:
                    self.executed.add(line)
        if not backend.is_emulated:
            self.on_gpu |= on_device
        for stored in made.objects:
            self.executable |= backend.executable_lines(stored)
        for path, numbers in made.skipped.items():
            self.skipped[path] = numbers & self.skipped.get(path, numbers)


def _with_more_time(case: Case, given: int) -> Case:
    timeout = case.options.timeout * max(1, _SLOWDOWN / given)
    return replace(case, options=replace(case.options, timeout=timeout))


def _in_file(path: str, numbers: Iterable[int]) -> set[SourceLine]:
    return {SourceLine(path, number) for number in numbers}
