"""`bump --verify`: the cases run on the new upstream before anything is written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from patchkit.core.carry.results import PatchResult
from patchkit.core.errors import CannotRun, Problem
from patchkit.core.files import split_lines
from patchkit.core.messages import count
from patchkit.core.model import UNASSIGNED, Parked, Patch, Status
from patchkit.core.planning.plan import Plan
from patchkit.difftest.runs import CaseVerdict, RunOutcome
from patchkit.difftest.targets.command.shared_files import mentions
from patchkit.ops.common.context import Context
from patchkit.ops.common.verifying import prepare, require_tools
from patchkit.registry.verify_tables import COMMAND
from patchkit.reports import json as report_json
from patchkit.reports.words import sides
from patchkit.verify import new_upstream
from patchkit.verify.new_upstream import BumpVerdict, PatchOnNewUpstream
from patchkit.verify.options import VerifyOptions
from patchkit.verify.results import CaseResult, VerifyReport
from patchkit.verify.targets import shared_files


@dataclass(frozen=True)
class BumpVerification:
    patches: Sequence[PatchOnNewUpstream]
    report: VerifyReport  # on the new upstream
    problems: Sequence[Problem]  # any of them stops the bump

    @property
    def fixed_upstream(self) -> list[str]:
        return [it.name for it in self.patches if it.verdict is BumpVerdict.FIXED_UPSTREAM]

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": not self.problems,
            "fixed_upstream": self.fixed_upstream,
            "patches": [asdict(it) | {"verdict": it.verdict.value} for it in self.patches],
            "results": report_json.document(self.report)["results"],
        }


def verify_bump(
    context: Context, moved: Plan, carried: Sequence[PatchResult], allow_unreached: bool
) -> BumpVerification:
    """`moved` is the registry on the new upstream, with the patches in conflict parked."""
    options = VerifyOptions(parked=True)
    require_tools(context, options)
    from patchkit.ops.common import verify_findings

    context.reporter.note("Running the cases on the new upstream")
    verification = prepare(context, _less_absent_tests(context, moved), options)
    context.reporter.warn([*verification.selection.catalog.problems, *verification.selection.warnings])
    report, tried = verification.run(), moved
    results = report.results
    if report.problems:  # a build that failed ran nothing, and stock alone still has something to say
        tried = moved.with_patches(*(replace(patch, parked=Parked("", "")) for patch in moved.applied))
        results = _run(context, tried)
    # Stock may fail a patch's tests only for want of what the patch requires.
    leaning = [it.name for it in tried.applied if any(tried.patches[name].is_applied for name in it.requires)]
    if leaning := [name for name in leaning if not all(new_upstream.stock_passes(name, results).values())]:
        results = [replace(it, patches=tuple(set(it.patches) - set(leaning))) for it in results]
        results += _run(context, tried, leaning, each=True)
    results = [*results, *_added_tests_on_stock(context, tried, carried)]
    if not report.problems and all(it.stock.outcome is RunOutcome.NOT_RUN for it in results):
        raise verify_findings.error(context, verification, strict=False) or CannotRun("no case ran")
    context.reporter.warn([*verification.unavailable, *verification.context.warnings, *report.skipped_tests])

    # Only the old upstream can tell whether a pass on stock, or a failure, is news.
    failures = new_upstream.failures(moved.patches, report.results)
    asked = {name for name, it in moved.patches.items() if new_upstream.may_be_fixed_upstream(it, results)}
    old = _on_old_upstream(context, sorted(asked.union(*(it.patches for it in failures))))
    regressions = [it for it in failures if new_upstream.is_regression(it, old)]
    known = verify_findings.failures(context, verification, [it for it in failures if it not in regressions])
    context.reporter.warn(replace(it, message=f"on both upstreams, {it.message}") for it in known)

    faults = {name: BumpVerdict.REGRESSED for it in regressions for name in it.patches}
    faults |= {build.patch: BumpVerdict.BROKEN for build in report.builds if not build.built}
    patches = [
        new_upstream.judge(patch, results, old, faults.get(name))
        for name, patch in sorted(moved.patches.items())
        if name != UNASSIGNED or name in faults
    ]
    patches = [
        replace(it, verdict=BumpVerdict.KEPT)
        if it.verdict is BumpVerdict.FIXED_UPSTREAM
        and (report.left_out(it.name) or _has_lost_a_check(context, moved, it.name))
        else it
        for it in patches
    ]
    problems = [*report.problems, *verify_findings.failures(context, verification, regressions)]
    problems += [_unsupported(it) for it in regressions if it.verdict is CaseVerdict.NOT_RUN]
    left_out = [*_on_new_upstream(verify_findings.left_out(verification))]
    if left_out and not (problems or allow_unreached):
        raise CannotRun(left_out)
    context.reporter.warn(left_out)
    return BumpVerification(patches, report, [*_on_new_upstream(problems)])


def _has_lost_a_check(context: Context, moved: Plan, name: str) -> bool:
    """Whether upstream took lines out of a test file that the command names. They may be what failed."""
    old, new, command = context.plan.view(), moved.view(), moved.patches[name].test
    shared = shared_files(context.registry.commands, moved)
    paths = (it for it in (old if command else ()) if mentions(command, it) and it in new and it in shared)
    return any({*split_lines(old[it].data)} - {*split_lines(new[it].data)} for it in paths)


def _run(
    context: Context,
    plan: Plan,
    patches: Sequence[str] = (),
    backends: Sequence[str] = (),
    each: bool = False,
) -> list[CaseResult]:
    options = VerifyOptions(patches=patches, backends=backends, each=each, parked=True)
    return prepare(context, _less_absent_tests(context, plan), options).run().results


def _on_old_upstream(context: Context, names: Sequence[str]) -> list[CaseResult]:
    """If they cannot run there, every failure counts as a regression and no patch as fixed upstream."""
    if not names:
        return []
    context.reporter.note(
        f"Running the cases of {count(len(names), 'patch')} on the old upstream, to compare"
    )
    try:
        return _run(context, context.plan, names)
    except CannotRun as error:
        context.reporter.warn(
            replace(it, message=f"on the old upstream, {it.message}") for it in error.problems
        )
        return []


def _with_absent_tests(context: Context, plan: Plan) -> list[Patch]:
    """The patches whose `test` may need a test file that only a parked patch has."""
    is_test = shared_files(context.registry.commands, plan).__contains__
    absent = {name for name, it in plan.patches.items() if it.parked and any(map(is_test, it.paths))}
    return [it for it in plan.patches.values() if it.test and not absent.isdisjoint(plan.closure([it.name]))]


def _less_absent_tests(context: Context, plan: Plan) -> Plan:
    """Without its files, a command would pass or fail whatever the code does."""
    return plan.with_patches(*(replace(patch, test="") for patch in _with_absent_tests(context, plan)))


def _added_tests_on_stock(
    context: Context, plan: Plan, carried: Sequence[PatchResult]
) -> Iterator[CaseResult]:
    """Each such command runs on a tree with only the hunks in test files, if all of those were carried."""
    is_test = shared_files(context.registry.commands, plan).__contains__
    tests_only = {name: patch for name, patch in plan.patches.items() if patch.status is Status.MERGED}
    for it in carried:
        if not any(hunk.is_stuck and is_test(hunk.hunk.file) for hunk in it.hunks):
            hunks = tuple(hunk for hunk in it.carried.hunks if is_test(hunk.file))
            tests_only[it.patch.name] = replace(it.carried, hunks=hunks)
    for patch in _with_absent_tests(context, plan):
        if (names := plan.closure([patch.name])) <= tests_only.keys():
            alone = Plan(plan.upstream, [tests_only[name] for name in names])
            yield from () if alone.problems else _run(context, alone, [patch.name], [COMMAND])


def _unsupported(result: CaseResult) -> Problem:
    message = f"{result.title} on {result.backend_label} is no longer supported"
    return Problem(message, result.case.place, "", sides(result), CaseVerdict.REGRESSED.value, result.patches)


def _on_new_upstream(problems: Iterable[Problem]) -> Iterator[Problem]:
    for it in problems:
        hint = "to work on it, bump without --verify" + (f", and {it.hint}" if it.hint else "")
        yield replace(it, message=f"on the new upstream, {it.message}", hint=hint)
