"""What a report's results say of each patch."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from patchkit.core.model import Patch
from patchkit.verify.results import CaseResult, CaseVerdict, PatchVerdict, VerifyReport


def patch_verdict(
    patch: Patch, report: VerifyReport, touched: Collection[str], partial: bool
) -> PatchVerdict:
    """`touched` names the backends that it changes. `partial` says that some of its cases were left out."""
    results = [result for result in report.results if patch.name in result.patches]
    verdicts = {
        result.verdict
        for result in results
        if result.backend in touched or result.case.options.has_local_source
    }
    builds = [build for build in report.builds if build.patch == patch.name]
    if not all(build.built for build in builds):
        return PatchVerdict.BROKEN
    if CaseVerdict.REGRESSED in verdicts:
        return PatchVerdict.REGRESSED
    if CaseVerdict.FAILING in verdicts:
        return PatchVerdict.FAILING
    if not patch.has_checks:
        return PatchVerdict.UNVERIFIED
    # Results on a backend that it leaves alone check the cases, and say nothing of the patch.
    own = [result for result in results if result.backend in touched and _is_for_its_backend(result)]
    verdicts = {result.verdict for result in own}
    whole = {build.backend for build in builds if not build.partial}
    if not verdicts - {CaseVerdict.NOT_RUN}:
        return PatchVerdict.NOT_RUN if whole.isdisjoint(touched) else PatchVerdict.BUILT
    if patch.speed:
        return _by_speed(own)
    if any(verdict.is_fix for verdict in verdicts):
        return PatchVerdict.FIXED
    if any(map(_is_inconclusive, own)):
        return PatchVerdict.PARTLY_RUN
    return PatchVerdict.KEPT if why_kept(patch, report, touched, partial) else PatchVerdict.NEEDLESS


def why_kept(patch: Patch, report: VerifyReport, touched: Collection[str], partial: bool) -> str:
    """Why a patch whose cases pass on stock too is not called needless, or "" if it is."""
    results = [result for result in report.results if patch.name in result.patches]
    ran = {result.backend for result in results if _is_for_its_backend(result)}
    compiled = {build.backend for build in report.builds if build.patch == patch.name and not build.partial}
    if not patch.is_applied:
        return "upstream has merged it"
    if not patch.cases and not patch.test:
        return "`ops` are too coarse to show that it is not needed"
    if partial:
        return "some of its cases may have been left out"
    if not ran & compiled >= set(touched):
        return "not all the code that it changes was built and run"
    return ""


def _is_for_its_backend(result: CaseResult) -> bool:
    options = result.case.options
    return result.backend in (options.backends or [result.backend]) and not options.has_local_source


def _is_inconclusive(result: CaseResult) -> bool:
    """Whether it might show the fault on another machine."""
    return result.verdict is CaseVerdict.NOT_RUN and not result.part


def deciding_timings(results: Iterable[CaseResult]) -> list[CaseResult]:
    """Where a case has sets made for timing, those decide: a tiny one measures only overhead."""
    timed = [result for result in results if result.speedup]
    return [result for result in timed if result.case.options.bench] or timed


def _by_speed(results: list[CaseResult]) -> PatchVerdict:
    judged = deciding_timings(results)
    changes = [result.speedup or 1 for result in judged if result.speed_differs]
    if not judged:
        return PatchVerdict.NOT_TIMED
    if not changes:
        return PatchVerdict.NO_FASTER
    return PatchVerdict.FASTER if min(changes) > 1 else PatchVerdict.SLOWER
