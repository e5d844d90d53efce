"""What the results on a new upstream, beside those on the old one, say of each patch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from patchkit.core.model import Patch, Status
from patchkit.difftest.runs import CaseRun, CaseVerdict, Reach, RunOutcome
from patchkit.verify.results import CaseResult

_Key = tuple[str, str]  # a backend and a case


class BumpVerdict(str, Enum):
    BROKEN = "does not build"
    REGRESSED = "regressed"
    NEEDED = "still needed"
    FIXED_UPSTREAM = "perhaps fixed upstream"
    KEPT = "kept"  # its cases pass on stock, and nothing shows that this is news
    NOT_REACHED = "not reached"
    NOT_RUN = "not run"
    UNVERIFIED = "unverified"


@dataclass(frozen=True)
class PatchOnNewUpstream:
    name: str
    verdict: BumpVerdict
    ran: int  # these count its cases, on the new stock
    failed: int
    not_run: int


def stock_passes(name: str, results: Iterable[CaseResult]) -> dict[_Key, bool]:
    """For each case of a patch that ran on stock."""
    passes: dict[_Key, bool] = {}
    for it in filter(_has_run, _own(name, results)):
        passes[_key(it)] = passes.get(_key(it), True) and it.stock.outcome is RunOutcome.PASS
    return passes


def may_be_fixed_upstream(patch: Patch, new: Iterable[CaseResult]) -> bool:
    passes = stock_passes(patch.name, new)
    return patch.status is not Status.MERGED and not patch.speed and bool(passes) and all(passes.values())


def failures(patches: Mapping[str, Patch], new: Iterable[CaseResult]) -> list[CaseResult]:
    """The cases that do not pass when patched, less those that stock fails and a parked patch lists."""
    good = RunOutcome.PASS, RunOutcome.NOT_RUN
    return [
        it
        for it in filter(_has_run, new)
        if it.verdict is CaseVerdict.FLAKY or it.patched.outcome not in good
        if it.stock.outcome is RunOutcome.PASS or not any(patches[name].parked for name in it.patches)
    ]


def is_regression(failure: CaseResult, old: Iterable[CaseResult]) -> bool:
    """Unless the case ended in the same way on the old upstream, and no more of its tests fail now."""

    def ending(result: CaseResult) -> object:
        return _key(result), result.verdict, result.patched.outcome is RunOutcome.NOT_RUN

    same = (it for it in old if ending(it) == ending(failure))
    return not any(_failed(failure.patched) <= _failed(it.patched) for it in same)


def judge(
    patch: Patch, new: Sequence[CaseResult], old: Sequence[CaseResult], fault: BumpVerdict | None
) -> PatchOnNewUpstream:
    now, before = stock_passes(patch.name, new), stock_passes(patch.name, old)
    if fault:
        verdict = fault
    elif not now:
        verdict = BumpVerdict.NOT_RUN if patch.has_checks else BumpVerdict.UNVERIFIED
    elif not all(now.values()) and patch.status is not Status.MERGED:
        verdict = BumpVerdict.NEEDED if _shows_need(patch.name, new) else BumpVerdict.NOT_REACHED
    elif (
        may_be_fixed_upstream(patch, new) and before.keys() <= now.keys() and _is_cured(patch.name, new, old)
    ):
        verdict = BumpVerdict.FIXED_UPSTREAM
    else:
        verdict = BumpVerdict.KEPT
    not_run = {*map(_key, _own(patch.name, new))} - now.keys()
    return PatchOnNewUpstream(patch.name, verdict, len(now), [*now.values()].count(False), len(not_run))


def _shows_need(name: str, results: Iterable[CaseResult]) -> bool:
    """Whether stock fails one of its cases, and nothing says that this is another patch's matter."""
    reaching = (it for it in results if it.reach.get(name) is not Reach.NONE)
    return not all(stock_passes(name, reaching).values())


def _is_cured(name: str, new: Sequence[CaseResult], old: Sequence[CaseResult]) -> bool:
    """Each of a command's tests that failed on the old stock must now pass, and not be skipped or gone."""
    parts = ((_key(it), *part) for it in _own(name, new) for part in it.stock.parts.items())
    passed = {(key, part) for key, part, outcome in parts if outcome is RunOutcome.PASS}
    failed = {(_key(it), part) for it in _own(name, old) for part in _failed(it.stock)}
    return _shows_need(name, old) and failed <= passed


def _failed(run: CaseRun) -> set[str]:
    return {name for name, outcome in run.parts.items() if outcome.is_failure}


def _own(name: str, results: Iterable[CaseResult]) -> list[CaseResult]:
    """A kernel that is not in the tree has no stock side."""
    return [it for it in results if name in it.patches and it.case.is_of_tree]


def _has_run(result: CaseResult) -> bool:
    """On stock. Among a program's tests there are always some that neither side supports."""
    is_passed_over = result.part and result.verdict is CaseVerdict.NOT_RUN
    return result.stock.outcome is not RunOutcome.NOT_RUN and not is_passed_over


def _key(result: CaseResult) -> _Key:
    return result.backend, result.case.id
