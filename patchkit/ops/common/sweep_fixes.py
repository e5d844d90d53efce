"""`incoming --sweep`: whether the fault that a commit fixes shows here. NumPy is imported when it runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from patchkit.core.editing.amend import amend
from patchkit.core.errors import CannotRun, Finding
from patchkit.core.model import Patch
from patchkit.core.picking.states import Picker, PickState, Standing
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.context import Context
from patchkit.ops.common.verifying import FOR_CASES, load_catalog, require, sweep_verdict
from patchkit.tree.history import LogEntry

NOT_RUN = "not run"


class SweptFix(NamedTuple):
    verdict: str  # as of `sweep PATCH`, or NOT_RUN
    patched: bool  # whether it was tried on the patched tree, and not on the bare pin
    faults: Sequence[str] = ()  # that show without the commit, and not with it
    reason: str = ""  # why it did not run


class FixSweeper:
    def __init__(
        self, context: Context, picker: Picker, backends: Sequence[str], device: str, budget: float | None
    ) -> None:
        require("incoming --sweep", *FOR_CASES, "threadpoolctl", "psutil")
        self._context, self._picker, self._catalog = context, picker, load_catalog(context)
        self._backends, self._device, self._budget = backends, device, budget

    def sweep(self, entry: LogEntry, standing: Standing) -> SweptFix:
        """What a fix needs goes on its side, or a fault that those commits bring would pass for ours."""
        picker = self._picker
        is_patched = standing.state in (PickState.APPLIES, PickState.NEEDS)
        tree = picker.plan.view() if is_patched else picker.plan.upstream
        needs = standing.needs if is_patched else picker.needs_on_pin(entry.id)
        if not (changes := picker.replay([*needs, entry.id], tree)):
            return SweptFix(
                NOT_RUN, is_patched, reason="it does not apply to the pin, or changes nothing there"
            )
        try:
            verdict, faults = self._run(amend(Plan(tree, []), Patch(entry.id[:9]), changes), entry)
        except (CannotRun, Finding) as error:
            return SweptFix(NOT_RUN, is_patched, reason=error.problems[0].message)
        return SweptFix(verdict, is_patched, faults)

    def _run(self, plan: Plan, entry: LogEntry) -> tuple[str, list[str]]:
        from patchkit.difftest.building.context import BuildContext
        from patchkit.verify.sweep.sweeping import Sweep, SweepOptions

        reporter, registry = self._context.reporter, self._context.registry._replace(patches=plan.patches)
        options = SweepOptions([*plan.patches], (), self._backends, self._device, self._budget)
        builds = BuildContext(progress=reporter.task)
        sweeping = Sweep(plan, registry, self._catalog, options, builds)
        if not any(sweeping.plan_for(backend).files for backend in sweeping.backends):
            raise CannotRun("it changes no backend that is swept")
        reporter.note(f"Sweeping {entry.title}")
        report = sweeping.run()
        reporter.warn(builds.warnings)
        findings = [it for it in report.findings if not it.is_upstreams]
        faults = [f"{it.op} on {it.backend_label}: {it.summary}" for it in findings if it.verdict.is_fix]
        return sweep_verdict(findings, bool([*sweeping.coverage.unreached()] or report.undecided)), faults
