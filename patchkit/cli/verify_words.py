"""How results are spelled, wherever they are shown."""

from __future__ import annotations

import math
import os
import shlex
from collections import Counter

import click

from patchkit.core.wording import count
from patchkit.verify.results import Outcome, Report, Result, Run, Standing, Timing, Verdict

TIMING_COLUMNS = "case", "backend", "stock", "GB/s", "patched", "GB/s", "of copy", "speedup"
HUNK_COLUMNS = "hunk", "file", "verdict", ""
_NEEDS = {True: "needed", False: "undefended", None: "not run"}
MEANINGS = {
    Standing.FIXED: "a case fails on stock and passes when patched",
    Standing.KEPT: "the cases that ran pass before and after",
    Standing.NEEDLESS: "all its cases pass without it",
    Standing.FASTER: "by more than the spread of the timings",
    Standing.NO_FASTER: "the difference is within the spread of the timings",
    Standing.SLOWER: "by more than the spread of the timings",
    Standing.NOT_TIMED: "its cases pass; --bench judges a speed patch",
    Standing.REGRESSED: "a case passes on stock and fails when patched",
    Standing.FAILING: "a case fails before and after",
    Standing.PARTLY_RUN: "the cases that ran pass on stock too; those that might show the fault did not run",
    Standing.NOT_RUN: "none of its cases ran on a backend that it changes",
    Standing.UNVERIFIED: "it lists no case",
}


def standing(report: Report, patch: str) -> str:
    return report.standings[patch].value + (" (emulated)" if report.is_emulated(patch) else "")


def meaning(report: Report, patch: str) -> str:
    if report.standings[patch] is Standing.NOT_TIMED and report.is_emulated(patch):
        return "its cases pass; only a GPU can judge a speed patch"
    return report.reasons.get(patch) or MEANINGS.get(report.standings[patch], "")


def outcome(run: Run) -> str:
    if run.faults and run.outcome is Outcome.WRONG:
        return f"{run.outcome.value} ({', '.join(dict.fromkeys(fault.kind for fault in run.faults))})"
    if run.error is None:
        return run.outcome.value
    return f"{run.outcome.value} ({f'{run.error:.1e}' if math.isfinite(run.error) else 'not finite'})"


def outcomes(result: Result) -> tuple[str, str]:
    return "-" if result.case.options.is_plain else outcome(result.stock), outcome(result.patched)


def verdict(result: Result) -> str:
    plain = {Verdict.KEPT: "pass", Verdict.FAILING: "fail"} if result.case.options.is_plain else {}
    return plain.get(result.verdict, result.verdict.value)


def runs(result: Result) -> dict[str, Run]:
    if result.case.options.is_plain:
        return {"kernel": result.patched}
    return {"stock": result.stock, "patched": result.patched}


def sides(result: Result) -> str:
    """What each side did, in full."""
    return "\n".join(
        f"{side}: {run.outcome.value}: {run.detail}".rstrip(": ") for side, run in runs(result).items()
    )


def why_not_run(result: Result) -> str:
    if result.part:
        return f"{result.stock.outcome.value} on stock, {result.patched.outcome.value} when patched"
    return (result.patched.detail or result.stock.detail).partition("\n")[0].partition("; run anyway")[0]


def duration(timing: Timing | None) -> str:
    if not timing:
        return ""
    scale, unit = (1e6, "µs") if timing.median < 1e-3 else (1e3, "ms")
    return f"{timing.median * scale:.1f} ± {timing.spread * scale:.1f} {unit}"


def speedup(result: Result) -> str:
    return f"{result.speedup:.2f}x{'' if result.speed_differs else ' (noise)'}" if result.speedup else ""


def timing_rows(report: Report) -> list[tuple[str, ...]]:
    def side(timing: Timing | None) -> tuple[str, str]:
        return duration(timing), f"{timing.bytes_per_second / 1e9:.2f}" if timing else ""

    def of_copy(result: Result) -> str:
        copy, timing = report.copy_bandwidth.get(result.backend), result.patched.timing
        return f"{timing.bytes_per_second / copy:.0%}" if copy and timing else ""

    return [
        (
            item.title,
            item.backend,
            *side(None if item.case.options.is_plain else item.stock.timing),
            *side(item.patched.timing),
            of_copy(item),
            speedup(item),
        )
        for item in report.results
        if item.stock.timing or item.patched.timing
    ]


def timing_notes(report: Report) -> list[str]:
    copies = [
        f"A plain copy on {name} moves {rate / 1e9:.1f} GB/s." for name, rate in report.copy_bandwidth.items()
    ]
    return ["Times are median ± interquartile range.", *copies] if timing_rows(report) else []


def hunk_rows(report: Report) -> list[tuple[str, ...]]:
    return [
        (
            f"{item.patch}.toml:{item.hunk.place.line}" if item.hunk.place else item.patch,
            os.path.basename(item.hunk.file),
            "comment" if item.comment_only else _NEEDS[item.needed],
            item.reason,
        )
        for item in report.hunks
    ]


def total(report: Report) -> str:
    tally = Counter(map(verdict, sorted(report.results, key=lambda result: [*Verdict].index(result.verdict))))
    verdicts = ", ".join(f"{number} {word}" for word, number in tally.items())
    devices = sorted({result.device for result in report.results if result.device})
    where = f" on {' and '.join(devices)}" if devices else ""
    return (
        f"{verdicts or 'no cases'}{where}; {count(report.compiled, 'file')} compiled, {report.reused} reused"
    )


def command_line(*words: str) -> str:
    """A command to type next, on the registry that this one was given."""
    registry = click.get_current_context().find_root().params["registry"]
    return shlex.join(["patchkit", *(["-r", registry] if registry else []), *words])
