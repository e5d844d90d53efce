"""How results are spelled, wherever they are shown."""

from __future__ import annotations

import math
import os
import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from patchkit.core.messages import count, one_line
from patchkit.core.model import Hunk
from patchkit.difftest.runs import CaseRun, CaseVerdict, LineStatus, Reach, RunOutcome, Timing
from patchkit.verify.results import CaseResult, HunkCoverage, PatchVerdict, VerifyReport

TIMING_COLUMNS = "case", "backend", "stock", "GB/s", "patched", "GB/s", "of copy", "speedup"
COUNT_COLUMNS = "case", "side", "warp instructions", "32-byte sectors", "bank conflicts", "barriers"
COUNT_NOTE = "These are the emulator's counts for each case's last graph. They are not times."
HUNK_COLUMNS = "hunk", "file", "verdict", ""
COVERAGE_COLUMNS = "hunk", "file", "lines", "run", "missed", ""
_NEEDS = {True: "needed", False: "undefended", None: "not run"}
MEANINGS = {
    PatchVerdict.FIXED: "a case fails on stock and passes when patched",
    PatchVerdict.KEPT: "the cases that ran pass before and after",
    PatchVerdict.NEEDLESS: "all its cases pass without it",
    PatchVerdict.FASTER: "by more than the spread of the timings",
    PatchVerdict.NO_FASTER: "the difference is within the spread of the timings",
    PatchVerdict.SLOWER: "by more than the spread of the timings",
    PatchVerdict.NOT_TIMED: "its cases pass; --bench judges a speed patch",
    PatchVerdict.REGRESSED: "a case passes on stock and fails when patched",
    PatchVerdict.FAILING: "a case fails before and after",
    PatchVerdict.FLAKY: "a case ended in two ways on one build",
    PatchVerdict.NOT_REACHED: "its tests do not run what it changes, or pass by another patch's fix",
    PatchVerdict.PARTLY_RUN: (
        "the cases that ran pass on stock too; those that might show the fault did not run"
    ),
    PatchVerdict.NOT_RUN: "none of its cases ran on a backend that it changes",
    PatchVerdict.UNVERIFIED: "it lists no case or test",
}
_NEAREST_FACTS: dict[Reach | None, str] = {
    Reach.FILES: "lines not counted, but its files were used",
    Reach.OUTCOME: "lines not counted, but it makes the difference",
    Reach.WITH_OTHERS: "it is no fix alone, so name the patches that it needs in `requires`",
    Reach.COMPILED: "lines not counted, but its files were compiled",
}


def patch_verdict(report: VerifyReport, patch: str) -> str:
    return report.patch_verdicts[patch].value + (" (emulated)" if report.is_emulated(patch) else "")


def meaning(report: VerifyReport, patch: str) -> str:
    if report.patch_verdicts[patch] is PatchVerdict.NOT_TIMED and report.is_emulated(patch):
        return "its cases pass; only real hardware can judge a speed patch"
    words = report.reasons.get(patch) or MEANINGS.get(report.patch_verdicts[patch], "")
    is_said = report.patch_verdicts[patch] is PatchVerdict.NEEDLESS
    where = "" if is_said else only_on(report.processors(patch))
    return "; ".join(filter(None, (words, _NEAREST_FACTS.get(report.reach(patch)), where)))


def only_on(processors: Sequence[str]) -> str:
    return f"cpu ran only on {', '.join(processors)}" if processors else ""


def outcome(run: CaseRun) -> str:
    if run.faults and run.outcome is RunOutcome.WRONG:
        return f"{run.outcome.value} ({', '.join(dict.fromkeys(fault.kind for fault in run.faults))})"
    if run.error is None:
        return run.outcome.value
    return f"{run.outcome.value} ({f'{run.error:.1e}' if math.isfinite(run.error) else 'not finite'})"


def outcomes(result: CaseResult) -> tuple[str, str]:
    return outcome(result.stock) if result.case.is_of_tree else "-", outcome(result.patched)


def verdict(result: CaseResult) -> str:
    plain = {} if result.case.is_of_tree else {CaseVerdict.KEPT: "pass", CaseVerdict.FAILING: "fail"}
    return plain.get(result.verdict, result.verdict.value)


def runs(result: CaseResult) -> dict[str, CaseRun]:
    if not result.case.is_of_tree:
        return {"kernel": result.patched}
    return {"stock": result.stock, "patched": result.patched}


def sides(result: CaseResult) -> str:
    """What each side did, in full."""
    return "\n".join(
        f"{side}: {run.outcome.value}: {run.detail}".rstrip(": ") for side, run in runs(result).items()
    )


def why_not_run(result: CaseResult) -> str:
    if (
        result.part
        and result.emulated
        and result.stock.outcome is result.patched.outcome is RunOutcome.NOT_RUN
    ):
        return "too large to emulate"
    if result.part:
        return f"{result.stock.outcome.value} on stock, {result.patched.outcome.value} when patched"
    return result.patched.reason or result.stock.reason


def duration(timing: Timing | None) -> str:
    if not timing:
        return ""
    scale, unit = (1e6, "µs") if timing.median < 1e-3 else (1e3, "ms")
    return f"{timing.median * scale:.1f} ± {timing.spread * scale:.1f} {unit}"


def speedup(result: CaseResult) -> str:
    return f"{result.speedup:.2f}x{'' if result.speed_differs else ' (noise)'}" if result.speedup else ""


def timing_rows(report: VerifyReport) -> list[tuple[str, ...]]:
    def side(timing: Timing | None) -> tuple[str, str]:
        return duration(timing), f"{timing.bytes_per_second / 1e9:.2f}" if timing else ""

    def of_copy(result: CaseResult) -> str:
        copy, timing = report.copy_bandwidth.get(result.backend), result.patched.timing
        return f"{timing.bytes_per_second / copy:.0%}" if copy and timing else ""

    return [
        (
            item.title,
            item.backend,
            *side(item.stock.timing if item.case.is_of_tree else None),
            *side(item.patched.timing),
            of_copy(item),
            speedup(item),
        )
        for item in report.results
        if item.stock.timing or item.patched.timing
    ]


def timing_notes(report: VerifyReport) -> list[str]:
    copies = [
        f"A plain copy on {name} moves {rate / 1e9:.1f} GB/s." for name, rate in report.copy_bandwidth.items()
    ]
    return ["Times are median ± interquartile range.", *copies] if timing_rows(report) else []


def count_rows(report: VerifyReport) -> list[tuple[str, ...]]:
    return [
        (result.title, side, *(f"{number:,}" for number in run.counts))
        for result in report.results
        for side, run in runs(result).items()
        if run.counts
    ]


def hunk_name(patch: str, hunk: Hunk) -> str:
    return f"{patch}.toml:{hunk.place.line}" if hunk.place else patch


def line_ranges(numbers: Sequence[int]) -> str:
    """As in "3, 7-9"."""
    groups = ([it for _, it in run] for _, run in groupby(enumerate(numbers), lambda it: it[1] - it[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in groups)


def coverage_note(item: HunkCoverage) -> str:
    """What its numbers do not say."""
    if not item.is_instrumented or item.status is LineStatus.NO_CODE:
        return item.status.value
    causes = {LineStatus.NOT_COMPILED: "in a false #if", LineStatus.NOT_MEASURED: "on a GPU"}
    return "; ".join(
        f"{status.value}, {cause}: {line_ranges(numbers)}"
        for status, cause in causes.items()
        if (numbers := item.numbers(status))
    )


def coverage_row(item: HunkCoverage) -> tuple[str, ...]:
    figures = len(item.executable), len(item.numbers(LineStatus.RUN))
    return (
        hunk_name(item.patch, item.hunk),
        os.path.basename(item.file),
        *(str(figure) if item.executable else "-" for figure in figures),
        textwrap.shorten(line_ranges(item.numbers(LineStatus.MISSED)), 48, placeholder=" ..."),
        coverage_note(item),
    )


def coverage_total(hunks: Sequence[HunkCoverage]) -> str:
    tally = Counter(line.status for item in hunks for line in item.lines)
    run, missed = tally[LineStatus.RUN], tally[LineStatus.MISSED]
    others = (it for it in (LineStatus.NOT_COMPILED, LineStatus.NOT_MEASURED) if tally[it])
    parts = [f"{run} of {count(run + missed, 'executable line')} ran"]
    return "; ".join([*parts, *(f"{count(tally[it], 'line')} {it.value}" for it in others)]) + "."


def hunk_rows(report: VerifyReport) -> list[tuple[str, ...]]:
    return [
        (
            hunk_name(item.patch, item.hunk),
            os.path.basename(item.hunk.file),
            "comment" if item.comment_only else "test" if item.is_test else _NEEDS[item.needed],
            item.reason,
        )
        for item in report.hunks
    ]


def total(report: VerifyReport) -> str:
    tally = Counter(
        map(verdict, sorted(report.results, key=lambda result: [*CaseVerdict].index(result.verdict)))
    )
    verdicts = ", ".join(f"{number} {word}" for word, number in tally.items())
    ran = [it for it in report.results if it.verdict is not CaseVerdict.NOT_RUN] or report.results
    devices = sorted({result.device for result in ran if result.device})
    where = f" on {' and '.join(devices)}" if devices else ""
    files = f"; {count(report.compiled, 'file')} compiled, {report.reused} reused"
    return f"{verdicts or 'nothing was run'}{where}{files if report.compiled or report.reused else ''}"


def patch_count(report: VerifyReport) -> str:
    """One line: how many patches were tested, and why the others were not."""
    ran = [name for name, gap in report.gaps.items() if not gap]
    line = f"{len(ran)} of {count(len(report.gaps), 'patch')} {'was' if len(ran) == 1 else 'were'} tested"
    if emulated := sum(map(report.is_emulated, ran)):
        line += f" ({emulated} emulated)"
    for gap, number in Counter(filter(None, report.gaps.values())).most_common():
        line += f"; {number} {'was' if number == 1 else 'were'} not: {gap.reason}"
        line += f" ({gap.hint})" if gap.hint else ""
    return one_line(line) + "."
