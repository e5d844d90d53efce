"""A sweep's findings for a terminal."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

import click

from patchkit.cli.render.terminal import table
from patchkit.cli.render.verify import COLOURS
from patchkit.core.messages import count
from patchkit.difftest.runs import LineStatus, backend_label
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.sweep import SweepResult
from patchkit.reports import words

if TYPE_CHECKING:
    from patchkit.verify.sweep.findings import BackendTally, SweepFinding
    from patchkit.verify.sweep.sweeping import BackendPlan

_MEANINGS = {
    "regressed": "a graph is worse off than on stock",
    "not reached": "nothing regressed, but some of the change was not checked",
    "fixed": "the change ran, nothing regressed, and a graph that stock fails or refuses now passes",
    "declined": "the change ran, nothing regressed, and a graph that stock fails is now refused",
    "kept": "the change ran, and nothing regressed",
}


def text(result: SweepResult) -> str:
    if result.planned is not None:
        return "\n".join(map(_plan, result.planned)) or "No backend that can be swept is changed."
    old = [it for it in result.findings if result.verdict and it.is_upstreams]
    findings = [it for it in result.findings if it not in old]
    rows, verdicts = [], Counter[str]()
    for _, (first, *others) in itertools.groupby(findings, lambda finding: finding.group):
        verdicts[first.verdict.value] += 1
        verdict = click.style(first.verdict.value, fg=COLOURS.get(first.verdict))
        rows.append([verdict, first.backend_label, first.op, first.case, first.summary])
        rows += [["", "", it.op, it.case, f"  and where {it.condition or 'it is plain'}"] for it in others]
    tallies = [*map(_tally, result.backends)]
    if result.verdict:
        ran = [words.coverage_total(result.coverage), *_missed(result)]
        meaning = "; ".join(filter(None, (_MEANINGS[result.verdict], words.only_on(result.processors))))
        parts, last = ["\n".join([f"{result.verdict}: {meaning}", *ran, *tallies])], []
        parts += map(_finding, findings)
    else:
        parts = [table(rows, ("verdict", "backend", "op", "case", "what happened")) if rows else ""]
        last = [*tallies, ", ".join(f"{n} {verdict}" for verdict, n in verdicts.items()) or "No fault found."]
    if old:
        ops = _some([*dict.fromkeys(it.op for it in old)])
        last.append(
            f"Stock fails {count(sum(it.graphs for it in old), 'graph')} of {ops} too, which do not count."
        )
    if files := [finding.file for finding in findings if finding.file]:
        last.append(f"{count(len(files), 'case')} in {from_cwd(str(files[0].parent))}")
    elif rows:
        last.append("--write DIR saves each as a case.")
    return "\n\n".join(filter(None, (*parts, "\n".join(last))))


def _missed(result: SweepResult) -> Iterator[str]:
    for hunk in result.coverage:
        for status in (LineStatus.MISSED, LineStatus.NOT_COMPILED):
            if numbers := hunk.numbers(status):
                yield f"  {status.value}: {hunk.file}:{words.line_ranges(numbers)}"


def _finding(it: SweepFinding) -> str:
    verdict = click.style(it.verdict.value, fg=COLOURS.get(it.verdict))
    lines = f"{verdict}: {it.op} on {it.backend_label}: {it.summary}", it.operands, it.command
    return "\n  ".join(filter(None, lines))


def _plan(plan: BackendPlan) -> str:
    lines = [f"{plan.backend.label}: would build stock and patched", *(f"  {path}" for path in plan.files)]
    lines.append(f"  and try {_some(plan.ops)}")
    if plan.likely != plan.ops and len(plan.likely) < len(plan.ops):
        lines[-1] += f", to find those that run the change. The text points at {_some(plan.likely)}"
    return "\n".join(lines)


def _some(ops: Collection[str]) -> str:
    return ", ".join(ops) if 0 < len(ops) <= 6 else count(len(ops), "op")


def _tally(tally: BackendTally) -> str:
    label = backend_label(tally.backend, tally.emulated, tally.architecture)
    if not tally.graphs:
        return f"{label}: no graph ran"
    ops, speed = _some(tally.outcomes), f"{tally.graphs / tally.seconds:.0f} a second"
    return f"{label}: {count(tally.graphs, 'graph')} of {ops}, {speed}. It refused {tally.refused}."
