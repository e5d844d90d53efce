"""`--hunks`: leave out one hunk at a time, and see whether anything notices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

from patchkit.core.model import Hunk, Patch
from patchkit.core.planning.plan import Plan
from patchkit.verify.backends.base import Backend
from patchkit.verify.building.tools import BuildFailed
from patchkit.verify.building.variants import Sources, Variant
from patchkit.verify.cases.declaration import Case
from patchkit.verify.judging.comments import is_prose, only_comments_differ
from patchkit.verify.results import CaseRun, HunkVerdict, RunOutcome


class HunkHarness(Protocol):
    """What `Harness` and `CommandHarness` have in common."""

    backend: Backend

    def skip_reason(self, case: Case, variant: Variant) -> str: ...
    def build(self, variant: Variant, cases: Sequence[Case], /) -> Any: ...
    def run(self, built: Any, cases: Sequence[Case], /) -> list[CaseRun]: ...


BackendCases = tuple[HunkHarness, Sequence[Case]]  # a backend that can run here, and the patch's cases on it


def judge_hunks(
    plan: Plan,
    sources: Sources,
    patch: Patch,
    backends: Sequence[BackendCases],
    is_test: Callable[[str], bool],
) -> Iterator[HunkVerdict]:
    whole = Variant(f"{patch.name} alone", sources, plan.changes([patch.name]))
    for number, hunk in enumerate(patch.hunks):
        if patch.test and all(map(is_test, hunk.paths)):
            yield HunkVerdict(patch.name, hunk, None, "it goes to both sides", is_test=True)
            continue
        if is_prose(hunk.file):
            yield HunkVerdict(patch.name, hunk, False, "it changes only documentation", comment_only=True)
            continue
        rest = plan.with_patches(replace(patch, hunks=patch.hunks[:number] + patch.hunks[number + 1 :]))
        if any(patch.name in problem.patches for problem in rest.placement_errors()):
            yield HunkVerdict(patch.name, hunk, True, "the patch's other hunks do not apply without it")
            continue
        without = Variant(f"{patch.name} less hunk {number + 1}", sources, rest.changes([patch.name]))
        if only_comments_differ(hunk.file, whole.tree, without.tree):
            yield HunkVerdict(patch.name, hunk, False, "it changes only comments", comment_only=True)
        else:
            yield HunkVerdict(patch.name, hunk, *_judge(hunk, whole, without, backends))


def _judge(
    hunk: Hunk, whole: Variant, without: Variant, backends: Sequence[BackendCases]
) -> tuple[bool | None, str]:
    backends = [pair for pair in backends if pair[0].backend.touched_by(hunk.file, whole.sources)]
    answer: tuple[bool | None, str] = None, "no backend that it touches was run"
    doubt = ""
    for harness, listed in backends:
        cases = [case for case in listed if not harness.skip_reason(case, whole)]
        try:
            full = harness.run(harness.build(whole, cases), cases)
        except BuildFailed:
            return None, "the patch does not build alone"
        try:
            builds = harness.build(without, cases)
        except BuildFailed as failure:
            return True, f"without it, {failure}"
        passing = [(case, run) for case, run in zip(cases, full, strict=True) if _passed(case, run)]
        unrun = [case for case in listed if case not in cases and harness.backend.accepts(case)]
        unrun += [case for case, run in zip(cases, full, strict=True) if run.outcome is RunOutcome.NOT_RUN]
        runs = harness.run(builds, [case for case, _ in passing])
        for (case, before), after in zip(passing, runs, strict=True):
            if after.outcome is RunOutcome.NOT_RUN:
                unrun.append(case)
            elif not _passed(case, before) <= _passed(case, after):
                return True, f"without it, {case.title} on {harness.backend.label} does not pass"
        if unrun:
            doubt = f"{unrun[0].id} did not run on {harness.backend.label}"
        if passing or not cases:
            where = f" on {harness.backend.label}" if harness.backend.is_emulated else ""
            passes = f"every case passes without it{where}"
            answer = False, passes if cases else "it builds without it, and no case ran"
        elif answer[0] is None:
            answer = None, "no case passes with the patch alone"
    return (None, doubt) if doubt else answer


def _passed(case: Case, run: CaseRun) -> set[str]:
    if case.options.may_decline and run.outcome is RunOutcome.UNSUPPORTED:
        return {"declined"}
    outcomes = run.parts if run.parts and not run.faults else {"": run.outcome}
    passed = {name for name, it in outcomes.items() if it is RunOutcome.PASS}
    return passed | {"declined"} if passed and case.options.may_decline else passed
