"""Which lines the tests execute. For that they run once more, with counters, and are not judged."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from patchkit.core.errors import Problem
from patchkit.difftest.building import gcov
from patchkit.difftest.building.source_lines import device_functions, initializer_lists
from patchkit.difftest.cases import Case
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import Comparison, Hit, LineStatus, RunOutcome, SourceLine
from patchkit.difftest.target import Target
from patchkit.difftest.tools import BuildFailed, excerpt
from patchkit.difftest.trees import Build, Instrumented

_SLOWDOWN = 10  # of code that is not optimised, and counts


@dataclass
class Measurement:
    """Of the changed files of one variant, on every target so far."""

    skipped: dict[str, frozenset[int]] = field(default_factory=dict)  # as in Instrumented
    executable: set[SourceLine] = field(default_factory=set)
    executed: set[SourceLine] = field(default_factory=set)
    code: set[Hit] = field(default_factory=set)  # all that can run, on the last target
    read: set[str] = field(default_factory=set)  # the files that went into its build
    on_gpu: set[SourceLine] = field(default_factory=set)  # where nothing can count
    problems: list[Problem] = field(default_factory=list)  # why a build was not measured
    is_short: bool = False  # a run died before it wrote its counters

    def status(self, line: SourceLine) -> LineStatus:
        if line in self.executed:
            return LineStatus.RUN
        if line.line in self.skipped.get(line.file, ()):
            return LineStatus.NOT_COMPILED
        if line.file not in self.skipped or line in self.on_gpu:
            return LineStatus.NOT_MEASURED
        return LineStatus.MISSED if line in self.executable else LineStatus.NO_CODE

    def add(
        self, side: Side, results: Sequence[Comparison], files: frozenset[str], preprocess: bool = True
    ) -> None:
        """Run the tests of these results, and count the lines of these files."""
        cases = {it.case.id: _with_more_time(it, side.target) for it in results}.values()
        self.code, self.read = set(), set()
        try:
            if files:
                side = side.with_request(counted=files, preprocess=preprocess).build()
            for program, build in side.builds.items():
                self.read |= build.read
                if not files or (build.instrumented and build.instrumented.objects):
                    self._add_build(side, build, [it for it in cases if it.options.program == program])
        except BuildFailed as failure:
            message = f"coverage was not measured on {side.target.label}: {failure}"
            self.problems.append(Problem(message, detail=excerpt(failure), kind="coverage"))

    def _add_build(self, side: Side, build: Build, cases: Sequence[Case]) -> None:
        target, context, tree = side.target, side.context, side.variant.tree
        made = build.instrumented or Instrumented((), {}, {})
        with context.store.scratch() as counters:
            tasks = [(case, build) for case in cases]
            runs = side.runner.launch(target, tasks, "counting the lines of", counters=counters)
            for case, counted in zip(cases, runs, strict=True):
                self.executed |= {it.line for it in counted.hits}
                if counted.detail:
                    self.is_short = True
                    lost = "before it wrote its counters, so its host lines are not counted"
                    context.warn(Problem(f"{case.id} {counted.detail} {lost}", case.place, kind="coverage"))
            for name, notes in made.notes.items():
                context.store.place(notes, counters / f"{name}.gcno")
            listings = context.pool.map(
                lambda name: [*gcov.read_hits(target.device.gcov(), counters / f"{name}.gcno")], made.notes
            )
            hits = [item for listing in listings for item in listing if item[0].line.file in made.skipped]
        host = {(hit.line, ran) for hit, ran in hits if hit == Hit(hit.line)}
        on_device, on_both, has_device = set(), set(), target.device.is_gpu or target.is_emulated
        for path in made.skipped:
            # In C++, gcov may give a table's row the count of the code that cleans up after an exception.
            for rows in initializer_lists(tree[path].data):
                if (SourceLine(path, rows[-1]), True) in host:
                    host |= {(line, True) for line in _in_file(path, rows) if (line, False) in host}
            for function in device_functions(tree[path].data) if has_device else ():
                on_device |= _in_file(path, function.lines)
                on_both |= _in_file(path, function.lines if function.is_also_host else ())
        for line, ran in host:
            # The host gets a stub of each device function, and a GPU may run what the host did not.
            if line not in on_device or (line in on_both and (ran or target.device.counting)):
                self.executable.add(line)
                if ran:
                    self.executed.add(line)
        if not target.device.counting:
            self.on_gpu |= on_device
        self.code |= {hit for hit, _ in hits if hit.line not in on_device or hit.line in on_both}
        for stored in made.objects:
            self.code |= (kernels := target.device.executable_lines(stored) or set())
            self.executable |= {it.line for it in kernels}
        for path, numbers in made.skipped.items():
            self.skipped[path] = numbers & self.skipped.get(path, numbers)


def _with_more_time(result: Comparison, target: Target) -> Case:
    case = result.case
    if result.patched.outcome is RunOutcome.CRASH:  # it may hang, and is not worth a longer wait
        return case
    timeout = case.options.timeout * max(1, _SLOWDOWN / target.slowdown)
    return replace(case, options=replace(case.options, timeout=timeout))


def _in_file(path: str, numbers: Iterable[int]) -> set[SourceLine]:
    return {SourceLine(path, number) for number in numbers}
