"""What `verify --coverage` warns of, and what it fails on under --strict."""

from __future__ import annotations

from collections.abc import Iterator

from patchkit.core.errors import Problem
from patchkit.difftest.runs import LineStatus
from patchkit.reports.words import line_ranges
from patchkit.verify.results import HunkCoverage
from patchkit.verify.verification import Verification


def warnings(verification: Verification, strict: bool) -> Iterator[Problem]:
    hunks = verification.report.coverage or ()
    if not strict:
        yield from _failures(verification)
    if any(it.is_instrumented and it.numbers(LineStatus.NOT_MEASURED) for it in hunks):
        message = "the lines of device code cannot be measured on a GPU"
        yield Problem(message, hint="`--device emulated` measures them", kind="coverage")
    if verification.options.shards_cases and any(it.numbers(LineStatus.MISSED) for it in hunks):
        message = "another shard's cases may run the lines that this one missed, so they are no finding"
        yield Problem(message, hint="with --each, a shard has all the cases of its patches", kind="coverage")


def findings(verification: Verification) -> Iterator[Problem]:
    """A whole file that was not compiled is a finding already."""
    yield from _failures(verification)
    for item in verification.report.coverage or ():
        if item.is_instrumented and item.patch in verification.report.patch_verdicts:
            if item.status is LineStatus.NOT_COMPILED:
                hint = "only a build where the condition holds can test it"
                yield _finding(item, "is inside a false #if, so it was not compiled", hint)
            elif item.status is LineStatus.MISSED and not verification.options.shards_cases:
                hint = "--case may have left out the case that does" if verification.options.cases else ""
                yield _finding(item, "has no line that a case runs", hint or "add a case that reaches it")


def _finding(item: HunkCoverage, fault: str, hint: str) -> Problem:
    detail = f"{item.status.value}: {line_ranges(item.numbers(item.status))}"
    message = f"{item.patch}'s hunk in {item.file} {fault}"
    return Problem(message, item.hunk.place, hint, detail, "coverage", (item.patch,))


def _failures(verification: Verification) -> Iterator[Problem]:
    for measurement in verification.measurements.values():
        yield from measurement.problems
