"""Builds variants of the tree for one backend, and runs cases on them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from patchkit.verify.backends.base import Backend, BuildRequest, UpstreamDoesNotBuild
from patchkit.verify.backends.ggml import OPS_PROGRAM, OPS_SOURCE
from patchkit.verify.building.blame import excerpt
from patchkit.verify.building.context import BuildContext
from patchkit.verify.building.project_targets import project_targets
from patchkit.verify.building.tools import BuildFailed
from patchkit.verify.building.variants import Build, Variant
from patchkit.verify.cases.backend_ops import STOCK_CPU
from patchkit.verify.cases.declaration import Case
from patchkit.verify.choosing.options import VerifyOptions
from patchkit.verify.results import CaseRun, RunOutcome, Timing
from patchkit.verify.running import loader
from patchkit.verify.running.runner import Runner, Task

_BENCH_ROUNDS = 3


@dataclass
class Harness:
    backend: Backend
    context: BuildContext
    runner: Runner
    options: VerifyOptions
    files: frozenset[str]  # those that the patches under test change

    def skip_reason(self, case: Case, variant: Variant) -> str:
        if not self.backend.accepts(case):
            return f"it is only for {', '.join(case.options.backends) or 'the backends of ggml'}"
        if missing := [path for path in case.options.files if path not in variant.tree]:
            return f"the tree has no {missing[0]}"
        return loader.skip_reason(case, self.backend) or self.backend.skip_reason(case)

    def build(
        self,
        variant: Variant,
        cases: Sequence[Case],
        baseline: bool = False,
        next_variant: Variant | None = None,
        instrument: bool = False,
    ) -> dict[str, Build]:
        """By program: "" is ggml alone. Raises BuildFailed."""
        builds, programs = {}, {case.options.program for case in cases} or {""}
        if self.backend.is_default and self.options.by_patch:
            programs |= project_targets(self.files, variant.sources)
        for program in sorted(programs):
            served = [case for case in cases if case.options.program == program]
            request = BuildRequest(
                served,
                program,
                self.options.bench,
                self.options.full,
                self.files,
                baseline,
                next_variant,
                self._trace,
                instrument,
            )
            if program == OPS_PROGRAM:
                builds[program] = self._build_ops(variant, request)
            else:
                builds[program] = self._with_files(
                    self.backend.build(self.context, variant, request), variant, served
                )
        return builds

    def _build_ops(self, variant: Variant, request: BuildRequest) -> Build:
        build, next_variant = None, request.next_variant
        if next_variant and OPS_SOURCE in next_variant.changes:
            # The tests that a patch adds run on stock too, unless they need the patch to compile.
            tested = replace(
                variant, changes={**variant.changes, OPS_SOURCE: next_variant.changes[OPS_SOURCE]}
            )
            with suppress(BuildFailed):
                build = self.backend.build(self.context, tested, request)
        build = build or self.backend.build(self.context, variant, request)
        reference = {}
        if self.backend.is_reference and not self.options.build_only:
            stock = self.backend.build(
                self.context, Variant("stock", variant.sources, {}), replace(request, instrument=False)
            )
            # Where the headers differ, stock's library could misread the patched build's graphs.
            if stock.bindings == build.bindings and STOCK_CPU in stock.libraries:
                reference[STOCK_CPU] = (stock.folder / STOCK_CPU).read_bytes()
        return self._with_files(build, variant, request.cases, reference)

    def _trace(self, cases: Sequence[Case], build: Build) -> list[CaseRun]:
        return self.runner.launch(self.backend, [(case, build) for case in cases], trace=True)

    def _with_files(
        self, build: Build, variant: Variant, cases: Sequence[Case], more: Mapping[str, bytes] = {}
    ) -> Build:
        paths = {path for case in cases for path in case.options.files if path in variant.tree}
        files = {**{path: variant.tree[path].data for path in paths}, **more}
        stored = {path: self.context.store.add(data) for path, data in files.items()}
        return replace(build, tree=self.context.store.publish(stored)) if stored else build

    def build_baseline(
        self, variant: Variant, cases: Sequence[Case], next_variant: Variant | None = None
    ) -> dict[str, Build]:
        """Where no patch is in the variant, its failure is the machine's."""
        try:
            return self.build(variant, cases, True, next_variant)
        except BuildFailed as failure:
            if variant.changes:
                raise
            message = f"upstream itself does not build for {self.backend.name} here: {failure}"
            raise UpstreamDoesNotBuild(message, detail=excerpt(failure)) from None

    def run(self, builds: dict[str, Build], cases: Sequence[Case]) -> list[CaseRun]:
        return self.runner.run(self.backend, _tasks(builds, cases))

    def compare(
        self, before: dict[str, Build], after: dict[str, Build], cases: Sequence[Case], timed: Collection[str]
    ) -> list[tuple[CaseRun, CaseRun]]:
        """`timed` has the ids of the cases to time. A plain case's one run stands for both sides."""
        tasks = [
            (case, (after if case.options.has_local_source else before)[case.options.program])
            for case in cases
        ]
        tasks += _tasks(after, cases)
        runs = self._timed(tasks, self.runner.run(self.backend, tasks), timed)
        pairs = zip(cases, runs[: len(cases)], runs[len(cases) :], strict=True)
        return [
            (patched if case.options.has_local_source else stock, patched) for case, stock, patched in pairs
        ]

    def _timed(self, tasks: list[Task], runs: list[CaseRun], wanted: Collection[str]) -> list[CaseRun]:
        """Stock and patched take turns, so that a drift in the machine's speed falls on both."""
        if self.backend.is_emulated:  # it has counted already, and is never timed
            pairs = zip(tasks, runs, strict=True)
            return [run if case.id in wanted else replace(run, counts=None) for (case, _), run in pairs]
        half, runs = len(tasks) // 2, list(runs)
        turns = [
            index
            for first, (case, _) in enumerate(tasks[:half])
            if case.id in wanted and not case.options.program
            for _ in range(_BENCH_ROUNDS)
            for index in ([] if case.options.has_local_source else [first]) + [first + half]
            if runs[index].outcome is RunOutcome.PASS
        ]
        timed = self.runner.launch(self.backend, [tasks[index] for index in turns], bench=True)
        for index, run in zip(turns, timed, strict=True):
            so_far = runs[index]
            if run.outcome is not RunOutcome.PASS:
                runs[index] = run
            elif run.timing and so_far.outcome is RunOutcome.PASS:
                samples = (so_far.timing.samples if so_far.timing else ()) + run.timing.samples
                runs[index] = replace(so_far, timing=Timing(samples, run.timing.bytes))
        return runs


def _tasks(builds: dict[str, Build], cases: Sequence[Case]) -> list[Task]:
    return [(case, builds[case.options.program]) for case in cases]
