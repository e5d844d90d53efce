"""What a report's results say of each patch."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from patchkit.core.model import Patch
from patchkit.difftest.runs import CaseVerdict, Reach
from patchkit.verify.results import CaseResult, PatchVerdict, VerifyReport


def patch_verdict(
    patch: Patch, report: VerifyReport, touched: Collection[str], partial: bool
) -> PatchVerdict:
    """`touched` names the backends that it changes. `partial` says that some of its cases were left out."""
    results, builds = report.results_of(patch.name), report.builds_of(patch.name)
    verdicts = {
        it.verdict for it in results if it.backend in touched or it.is_guard or not it.case.is_of_tree
    }
    if not all(build.built for build in builds):
        return PatchVerdict.BROKEN
    if worst := next((it for it in CaseVerdict if it.is_bad and it in verdicts), None):
        return PatchVerdict(worst.value)
    if not patch.has_checks:
        return PatchVerdict.UNVERIFIED
    # Results on a backend that it leaves alone check the cases, and say nothing of the patch.
    own = [result for result in results if result.backend in touched and _is_for_its_backend(result)]
    if not (ran := [it for it in own if it.verdict is not CaseVerdict.NOT_RUN]):
        is_built = any(it.backend in touched and not it.partial for it in builds)
        return PatchVerdict.BUILT if is_built else PatchVerdict.NOT_RUN
    reaching = [it for it in ran if it.reach.get(patch.name) is not Reach.NONE]
    if reaching and report.left_out(patch.name):
        return PatchVerdict.PARTLY_RUN
    if reaching and patch.speed:
        return _by_speed(reaching)
    if any(it.verdict.is_fix for it in reaching):
        return PatchVerdict.FIXED
    if any(map(_is_inconclusive, own)) and not any(it.verdict.is_fix for it in ran):
        return PatchVerdict.PARTLY_RUN
    if not reaching:
        return PatchVerdict.NOT_REACHED
    return PatchVerdict.KEPT if why_kept(patch, report, touched, partial) else PatchVerdict.NEEDLESS


def why_kept(patch: Patch, report: VerifyReport, touched: Collection[str], partial: bool) -> str:
    """Why a patch whose cases pass on stock too is not called needless, or "" if it is."""
    results = report.results_of(patch.name)
    ran = {result.backend for result in results if _is_for_its_backend(result)}
    compiled = {build.backend for build in report.builds_of(patch.name) if not build.partial}
    if not patch.is_applied:
        return "upstream has merged it"
    if not patch.cases and not patch.test:
        return "`ops` are too coarse to show that it is not needed"
    if partial:
        return "some of its cases may have been left out"
    if not ran & compiled >= set(touched):
        return "not all the code that it changes was built and run"
    facts = {it.reach[patch.name] for it in results if patch.name in it.reach}
    if Reach.NEEDED in facts:
        return "but another patch needs it"
    if Reach.SOME_TESTS in facts:
        return "some test was skipped, or the patch edits it"
    return "" if all(it.is_whole for it in facts) else "they are not known to run all of it"


def _is_for_its_backend(result: CaseResult) -> bool:
    return result.backend in (result.case.options.backends or [result.backend]) and result.case.is_of_tree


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
