"""A verification's report for a terminal."""

from __future__ import annotations

import click

from patchkit.cli.render.terminal import table
from patchkit.difftest.runs import CaseVerdict, Fault
from patchkit.ops.verify import VerifyResult
from patchkit.reports import words
from patchkit.verify.results import VerifyReport

COLOURS = {
    CaseVerdict.FIXED: "green",
    CaseVerdict.DECLINED: "green",
    CaseVerdict.REGRESSED: "red",
    CaseVerdict.FAILING: "red",
    CaseVerdict.FLAKY: "red",
    CaseVerdict.NOT_RUN: "yellow",
}


def text(result: VerifyResult) -> str:
    sections = _results, _faults, _timings, _counts, _hunks, _coverage, _standings, _totals
    return "\n\n".join(filter(None, (section(result.report) for section in sections)))


def _totals(report: VerifyReport) -> str:
    return f"{words.total(report)}\n{words.patch_count(report)}" if report.gaps else words.total(report)


def _results(report: VerifyReport) -> str:
    ran = [result for result in report.results if result.verdict is not CaseVerdict.NOT_RUN]
    alone = any(result.alone for result in ran)
    rows = [
        [
            *([", ".join(result.patches)] if alone else []),
            *(result.title, result.backend_label, *words.outcomes(result)),
            click.style(words.verdict(result), fg=COLOURS.get(result.verdict)),
        ]
        for result in ran
    ]
    headers = [
        *(["alone"] if alone else []),
        "case",
        "backend",
        "stock (error)",
        "patched (error)",
        "verdict",
    ]
    legend = []
    if any(result.case.is_of_tree for result in ran):
        legend.append(f"Stock is upstream {'with what the patch requires' if alone else 'as released'}.")
    if any(run.error is not None for result in ran for run in (result.stock, result.patched)):
        legend.append("The error is the largest difference from the case's reference.")
    return "\n".join(
        filter(None, (table(rows, headers) if rows else "", " ".join(legend), *_not_run(report)))
    )


def _not_run(report: VerifyReport) -> list[str]:
    """A line for each reason, however many cases share it."""
    groups: dict[tuple[str, str], dict[str, set[str]]] = {}
    for result in report.results:
        if result.verdict is CaseVerdict.NOT_RUN:
            cases = groups.setdefault((result.backend_label, words.why_not_run(result)), {})
            cases.setdefault(result.case.name, set()).add(result.title)
    return [
        f"not run on {backend} ({why}): "
        + ", ".join(
            f"{name} ({len(sets)} sets)" if len(sets) > 1 else min(sets) for name, sets in cases.items()
        )
        for (backend, why), cases in groups.items()
    ]


def _faults(report: VerifyReport) -> str:
    """Each once, with the first case that showed it."""
    cases: dict[tuple[str, Fault], list[str]] = {}
    for result in report.results:
        for side, run in words.runs(result).items():
            for fault in run.faults:
                cases.setdefault((side, fault), []).append(result.title)
    lines = []
    for (side, fault), (first, *others) in cases.items():
        more = f" and {len(others)} more" if others else ""
        lines += [f"{side}: {fault}", f"  in {first}{more}", f"  {fault.message}"]
    return "\n".join(lines)


def _timings(report: VerifyReport) -> str:
    rows = words.timing_rows(report)
    return "\n".join((table(rows, words.TIMING_COLUMNS), *words.timing_notes(report))) if rows else ""


def _counts(report: VerifyReport) -> str:
    rows = words.count_rows(report)
    return f"{table(rows, words.COUNT_COLUMNS)}\n{words.COUNT_NOTE}" if rows else ""


def _hunks(report: VerifyReport) -> str:
    return table(words.hunk_rows(report), words.HUNK_COLUMNS) if report.hunks else ""


def _coverage(report: VerifyReport) -> str:
    if not report.coverage:
        return ""
    rows = [*map(words.coverage_row, report.coverage)]
    return "\n".join((table(rows, words.COVERAGE_COLUMNS), words.coverage_total(report.coverage)))


def _standings(report: VerifyReport) -> str:
    rows = [
        (name, words.patch_verdict(report, name), words.meaning(report, name))
        for name in report.patch_verdicts
    ]
    missed = [f"not compiled, of {name}: {', '.join(paths)}" for name, paths in report.not_compiled.items()]
    return "\n".join((table(rows, ("patch", "verdict", "")), *missed)) if rows else ""
