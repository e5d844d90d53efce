"""The patches' `test` commands, on stock and on patched."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from patchkit.core.errors import CannotRun, Problem
from patchkit.core.model import Patch
from patchkit.core.planning.plan import Plan
from patchkit.registry.verify_tables import COMMAND
from patchkit.verify.backends.ggml import backend_of
from patchkit.verify.building.blame import blame, excerpt
from patchkit.verify.building.tools import BuildFailed
from patchkit.verify.building.variants import Sources, Variant
from patchkit.verify.cases.declaration import Case
from patchkit.verify.choosing.options import VerifyOptions
from patchkit.verify.choosing.work import BackendWork
from patchkit.verify.commands.harness import CommandHarness
from patchkit.verify.judging.not_compiled import changed_sources
from patchkit.verify.results import (
    BUILD_FAILED,
    BuildResult,
    CaseResult,
    CaseRun,
    CaseVerdict,
    RunOutcome,
    VerifyReport,
)


@dataclass
class CommandComparison:
    plan: Plan
    sources: Sources
    harness: CommandHarness
    options: VerifyOptions
    work: BackendWork
    report: VerifyReport

    def run(self) -> None:
        if self.work.unavailable:
            self._pass_over([*self.work.cases.values()], self.work.unavailable.message)
        elif self.options.each:
            for patch in self.work.patches:
                self._compare(self.work.cases_of(patch), patch.name)
        else:
            self._compare([*self.work.cases.values()])

    def build_alone(self, patch: Patch) -> None:
        if self._build(after := self._after(patch.name), patch.name):
            self._note_build(after, patch.name)

    def _compare(self, cases: Sequence[Case], alone: str = "") -> None:
        after = self._after(alone)
        before = self._before(alone, after)
        is_run = bool(cases) and not self.options.build_only
        stock_failure = self._failure(before) if is_run else None
        if stock_failure:
            self._need_upstream()
        is_built = self._build(after, alone)
        if not is_built or not is_run:
            self._pass_over(cases, "compiled, not run" if is_built else BUILD_FAILED, alone)
            results = []
        else:
            pairs = (self.harness.compare(None if stock_failure else before, after, case) for case in cases)
            results = [self._result(case, *pair, alone) for case, pair in zip(cases, pairs, strict=True)]
        has_run = any(result.patched.outcome is not RunOutcome.NOT_RUN for result in results)
        if is_built and (has_run or self.harness.scratch.settings.build):
            self._note_build(after, alone)
        for result in results:
            if stock_failure and not alone and not result.verdict.is_bad:
                for name in result.patches:  # it may be another patch's test that stock cannot build
                    self._compare([result.case], name)
            else:
                self.report.results.append(result)
                if result.verdict is CaseVerdict.NOT_RUN:
                    self.report.skipped_tests.append(_why_skipped(result, stock_failure))

    def _after(self, alone: str) -> Variant:
        changes = self.plan.changes([alone] if alone else None)
        return Variant(f"{alone} alone" if alone else "patched", self.sources, changes)

    def _before(self, alone: str, after: Variant) -> Variant:
        """It has the same test files as `after`."""
        is_test = self.harness.is_test
        requires = self.plan.patches[alone].requires if alone else ()
        code = {path: file for path, file in self.plan.changes(requires).items() if not is_test(path)}
        tests = {path: file for path, file in after.changes.items() if is_test(path)}
        return Variant(f"before {alone}" if requires else "stock", self.sources, code | tests)

    def _failure(self, variant: Variant) -> BuildFailed | None:
        try:
            self.harness.build(variant)
        except BuildFailed as failure:
            return failure
        return None

    def _need_upstream(self) -> None:
        """Where no patch is in the tree, a failure is the machine's or the command's."""
        if failure := self._failure(Variant("upstream", self.sources, {})):
            place = self.harness.scratch.settings.place
            raise CannotRun(f"upstream itself does not build here: {failure}", place, detail=excerpt(failure))

    def _build(self, after: Variant, alone: str) -> bool:
        """False if a patch breaks the build, which goes into the report."""
        if not (failure := self._failure(after)):
            return True
        if self._failure(self._before(alone, after)):
            self._need_upstream()
        names = [alone] if alone else [patch.name for patch in self.plan.applied]
        view = self.plan.view(names)
        problem = blame(failure, view, COMMAND, names, bool(alone))
        if len(problem.patches) > 1 and (broken := [it for it in names if self._failure(self._after(it))]):
            problem = blame(failure, view, COMMAND, broken)
        if problem not in self.report.problems:
            self.report.problems.append(problem)
        self.report.builds += [
            BuildResult(COMMAND, built=False, alone=bool(alone), patch=name)
            for name in ([alone] if alone else problem.patches)
        ]
        return False

    def _note_build(self, variant: Variant, alone: str) -> None:
        """What a command reads cannot be seen, but a backend of ggml leaves its name on its outputs."""
        outputs = "\n".join(self.harness.scratch.outputs(variant))
        for patch in [self.plan.patches[alone]] if alone else self.work.patches:
            missed = tuple(
                path
                for path in changed_sources(patch, self.plan, self.sources)
                if (name := backend_of(path, self.sources)) and f"ggml-{name}" not in outputs
            )
            self.report.builds.append(
                BuildResult(COMMAND, alone=bool(alone), not_compiled=missed, patch=patch.name)
            )

    def _result(self, case: Case, stock: CaseRun, patched: CaseRun, alone: str) -> CaseResult:
        owners = (alone,) if alone else tuple(self.work.owners[case.id])
        return CaseResult(case, COMMAND, stock, patched, owners, bool(alone))

    def _pass_over(self, cases: Sequence[Case], reason: str, alone: str = "") -> None:
        not_run = CaseRun(RunOutcome.NOT_RUN, reason)
        self.report.results += [self._result(case, not_run, not_run, alone) for case in cases]


def _why_skipped(result: CaseResult, stock_failure: BuildFailed | None) -> Problem:
    run = result.patched if result.patched.outcome is RunOutcome.NOT_RUN else result.stock
    detail = run.detail.partition("\n")[2]
    if run is result.patched:
        hint = "install what it runs, or correct `test`"
    elif stock_failure:
        hint = "if the new test needs the patch to compile, compile it in `test` and not in `build`"
        detail = excerpt(stock_failure)
    elif "timed out" in run.reason:
        hint = "raise `timeout` under [verify]"
    else:
        hint = "if the patch adds the test, list its files in `tests` under [verify]"
    message = f"the test of {' and '.join(result.patches)} gives no verdict: {run.reason}"
    return Problem(message, result.case.place, hint, detail, "unverified", result.patches)
