"""What a report's results say of each patch."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from patchkit.core.model import Patch
from patchkit.verify.results import Report, Result, Standing, Verdict


def standing(patch: Patch, report: Report, touched: Collection[str], partial: bool) -> Standing:
    """`touched` names the backends that it changes. `partial` says that some of its cases were left out."""
    results = [result for result in report.results if patch.name in result.patches]
    verdicts = {
        result.verdict for result in results if result.backend in touched or result.case.options.is_plain
    }
    builds = [build for build in report.builds if build.patch == patch.name]
    if not all(build.built for build in builds):
        return Standing.BROKEN
    if Verdict.REGRESSED in verdicts:
        return Standing.REGRESSED
    if Verdict.FAILING in verdicts:
        return Standing.FAILING
    if not patch.cases and not patch.ops:
        return Standing.UNVERIFIED
    # Results on a backend that it leaves alone check the cases, and say nothing of the patch.
    own = [result for result in results if result.backend in touched and _is_for_its_backend(result)]
    verdicts = {result.verdict for result in own}
    whole = {build.backend for build in builds if not build.partial}
    if not verdicts - {Verdict.NOT_RUN}:
        return Standing.NOT_RUN if whole.isdisjoint(touched) else Standing.BUILT
    if patch.speed:
        return _by_speed(own)
    if Verdict.FIXED in verdicts:
        return Standing.FIXED
    if any(map(_left_open, own)):
        return Standing.PARTLY_RUN
    everywhere = {result.backend for result in own} >= set(touched)
    compiled = whole >= set(touched)
    # `ops` alone can show harm, but are too coarse to show that a fix is not needed.
    if patch.is_applied and patch.cases and everywhere and compiled and not partial:
        return Standing.NEEDLESS
    return Standing.KEPT


def _is_for_its_backend(result: Result) -> bool:
    options = result.case.options
    return result.backend in (options.backends or [result.backend]) and not options.is_plain


def _left_open(result: Result) -> bool:
    """Whether it might show the fault on another machine."""
    return result.verdict is Verdict.NOT_RUN and not result.part


def deciding_timings(results: Iterable[Result]) -> list[Result]:
    """Where a case has sets made for timing, those decide: a tiny one measures only overhead."""
    timed = [result for result in results if result.speedup]
    return [result for result in timed if result.case.options.bench] or timed


def _by_speed(results: list[Result]) -> Standing:
    judged = deciding_timings(results)
    changes = [result.speedup or 1 for result in judged if result.speed_differs]
    if not judged:
        return Standing.NOT_TIMED
    if not changes:
        return Standing.NO_FASTER
    return Standing.FASTER if min(changes) > 1 else Standing.SLOWER
