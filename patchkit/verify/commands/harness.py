"""Builds variants with the project's own command, and runs its tests on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from patchkit.verify.backends.base import Backend
from patchkit.verify.backends.command import CommandBackend
from patchkit.verify.building.variants import Variant
from patchkit.verify.cases.declaration import Case
from patchkit.verify.commands.outcomes import judge_test
from patchkit.verify.commands.scratch_tree import ScratchTree, name_of
from patchkit.verify.results import BUILD_FAILED, CaseRun, RunOutcome


class CommandHarness:
    """What `Harness` is to the other backends. A variant stands for its own build."""

    def __init__(self, backend: CommandBackend, scratch: ScratchTree) -> None:
        self.backend: Backend = backend
        self.scratch = scratch
        self.is_test = backend.is_test
        self._done: dict[tuple[str, str], tuple[CaseRun, float]] = {}

    def skip_reason(self, case: Case, variant: Variant) -> str:
        return ""

    def build(self, variant: Variant, cases: Sequence[Case] = ()) -> Variant:
        """Raises BuildFailed."""
        self.scratch.build(variant)
        return variant

    def run(self, variant: Variant, cases: Sequence[Case]) -> list[CaseRun]:
        return [self._timed(variant, case)[0] for case in cases]

    def compare(self, before: Variant | None, after: Variant, case: Case) -> tuple[CaseRun, CaseRun]:
        """`before` is None if it does not build. Only a test that ran on stock can show a fault there."""
        limit = self.scratch.settings.timeout
        unbuilt = CaseRun(RunOutcome.UNSUPPORTED, BUILD_FAILED), 0
        stock, _ = self._timed(before, case) if before else unbuilt
        patched, seconds = self._timed(after, case)
        if stock.outcome is RunOutcome.UNSUPPORTED:
            if patched.outcome is RunOutcome.UNSUPPORTED:
                return replace(stock, outcome=RunOutcome.NOT_RUN), replace(
                    patched, outcome=RunOutcome.NOT_RUN
                )
            if patched.outcome is RunOutcome.PASS:
                return CaseRun(RunOutcome.NOT_RUN, f"on stock, {stock.detail}"), patched
        elif patched.outcome is RunOutcome.UNSUPPORTED:  # a patch took it away
            return stock, replace(patched, outcome=RunOutcome.WRONG)
        elif patched.outcome is RunOutcome.PASS and stock.has_timed_out and seconds > limit / 2:
            why = f"on stock, it timed out after {limit:g} s, but patched took over half of that too"
            return CaseRun(RunOutcome.NOT_RUN, why), patched
        return stock, patched

    def _timed(self, variant: Variant, case: Case) -> tuple[CaseRun, float]:
        """No command runs twice on equal trees."""
        key = name_of(variant), case.name
        if key not in self._done:
            ended, seconds = self.scratch.run(variant, case.name)
            self._done[key] = judge_test(ended, case, variant, self.scratch.settings.timeout), seconds
        return self._done[key]
