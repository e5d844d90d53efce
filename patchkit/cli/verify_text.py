"""A verification's report for a person."""

from __future__ import annotations

import math
import os
from collections import Counter

import click

from patchkit.cli.output import table
from patchkit.core.wording import count
from patchkit.verify.results import HunkResult, Report, Result, Run, Standing, Timing, Verdict

_COLOURS = {
    Verdict.FIXED: "green",
    Verdict.REGRESSED: "red",
    Verdict.FAILING: "red",
    Verdict.NOT_RUN: "yellow",
}
_MEANINGS = {
    Standing.FIXED: "a case fails on stock and passes when patched",
    Standing.KEPT: "the cases that ran pass before and after",
    Standing.NEEDLESS: "all its cases pass without it",
    Standing.FASTER: "by more than the spread of the timings",
    Standing.NO_FASTER: "the difference is within the spread of the timings",
    Standing.SLOWER: "by more than the spread of the timings",
    Standing.NOT_TIMED: "its cases pass; --bench judges a speed patch",
    Standing.REGRESSED: "a case passes on stock and fails when patched",
    Standing.FAILING: "a case fails before and after",
    Standing.NOT_RUN: "none of its cases ran on a backend that it changes",
    Standing.UNVERIFIED: "it lists no case",
}


def page(report: Report) -> str:
    sections = _results(report), _timings(report), _hunks(report), _standings(report), _total(report)
    return "\n\n".join(filter(None, sections))


def _results(report: Report) -> str:
    ran = [result for result in report.results if result.verdict is not Verdict.NOT_RUN]
    alone = any(result.alone for result in ran)
    rows = [
        [
            *[", ".join(result.patches)][:alone],
            *(result.title, result.backend, _outcome(result.stock), _outcome(result.patched)),
            click.style(result.verdict.value, fg=_COLOURS.get(result.verdict)),
        ]
        for result in ran
    ]
    headers = [*["alone"][:alone], "case", "backend", "stock (error)", "patched (error)", "verdict"]
    return "\n".join(filter(None, (table(rows, headers) if rows else "", *_not_run(report))))


def _outcome(run: Run) -> str:
    if run.error is None:
        return run.outcome.value
    return f"{run.outcome.value} ({f'{run.error:.1e}' if math.isfinite(run.error) else 'not finite'})"


def _not_run(report: Report) -> list[str]:
    """A line for each case and reason, however many parameter sets share it."""
    groups: dict[tuple[str, str, str], dict[str, None]] = {}
    for result in report.results:
        if result.verdict is Verdict.NOT_RUN:
            reason = (
                (result.patched.detail or result.stock.detail).partition("\n")[0].partition("; run anyway")[0]
            )
            groups.setdefault((result.case.name, result.backend, reason), {})[result.title] = None
    return [
        f"not run: {f'{name} ({len(titles)} sets)' if len(titles) > 1 else min(titles)} on {backend}: {why}"
        for (name, backend, why), titles in groups.items()
    ]


def _timings(report: Report) -> str:
    timed = [result for result in report.results if result.stock.timing or result.patched.timing]
    if not timed:
        return ""
    rows = [
        (
            *(result.title, result.backend, *_timing(result.stock.timing), *_timing(result.patched.timing)),
            _of_copy(result, report),
            f"{result.speedup:.2f}x{'' if result.speed_differs else ' (noise)'}" if result.speedup else "",
        )
        for result in timed
    ]
    copies = [
        f"A plain copy on {name} moves {speed / 1e9:.1f} GB/s."
        for name, speed in report.copy_bandwidth.items()
    ]
    headers = "case", "backend", "stock", "GB/s", "patched", "GB/s", "of copy", "speedup"
    return "\n".join((table(rows, headers), "Times are median ± interquartile range.", *copies))


def _timing(timing: Timing | None) -> tuple[str, str]:
    if not timing:
        return "", ""
    scale, unit = (1e6, "µs") if timing.median < 1e-3 else (1e3, "ms")
    return (
        f"{timing.median * scale:.1f} ± {timing.spread * scale:.1f} {unit}",
        f"{timing.bytes_per_second / 1e9:.2f}",
    )


def _of_copy(result: Result, report: Report) -> str:
    copy, timing = report.copy_bandwidth.get(result.backend), result.patched.timing
    return f"{timing.bytes_per_second / copy:.0%}" if copy and timing else ""


def _hunks(report: Report) -> str:
    rows = [
        (_hunk_place(item), os.path.basename(item.hunk.file), _need(item), item.reason)
        for item in report.hunks
    ]
    return table(rows, ("hunk", "file", "verdict", "")) if rows else ""


def _hunk_place(item: HunkResult) -> str:
    return f"{item.patch}.toml:{item.hunk.place.line}" if item.hunk.place else item.patch


def _need(item: HunkResult) -> str:
    return (
        "comment"
        if item.comment_only
        else {True: "needed", False: "undefended", None: "not run"}[item.needed]
    )


def _standings(report: Report) -> str:
    rows = [
        (name, standing.value, _MEANINGS.get(standing, "")) for name, standing in report.standings.items()
    ]
    return table(rows, ("patch", "verdict", "")) if rows else ""


def _total(report: Report) -> str:
    tally = Counter(result.verdict for result in report.results)
    verdicts = ", ".join(f"{tally[verdict]} {verdict.value}" for verdict in Verdict if tally[verdict])
    devices = sorted({result.device for result in report.results if result.device})
    where = f" on {' and '.join(devices)}" if devices else ""
    return (
        f"{verdicts or 'no cases'}{where}; {count(report.compiled, 'file')} compiled, {report.reused} reused"
    )
