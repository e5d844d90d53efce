"""A sweep's findings for a terminal."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import TYPE_CHECKING

import click

from patchkit.cli.render.terminal import table
from patchkit.cli.render.verify import COLOURS
from patchkit.core.messages import count
from patchkit.difftest.runs import backend_label
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.sweep import SweepResult

if TYPE_CHECKING:
    from patchkit.verify.sweep.findings import BackendTally


def text(result: SweepResult) -> str:
    rows, verdicts = [], Counter[str]()
    for _, (first, *others) in itertools.groupby(result.findings, lambda finding: finding.group):
        verdicts[first.verdict.value] += 1
        verdict = click.style(first.verdict.value, fg=COLOURS.get(first.verdict))
        rows.append([verdict, first.backend_label, first.op, first.case, first.summary])
        rows += [["", "", it.op, it.case, f"  and where {it.condition or 'it is plain'}"] for it in others]
    findings = table(rows, ("verdict", "backend", "op", "case", "what happened")) if rows else ""
    lines = [*map(_tally, result.backends)]
    lines.append(
        ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items()) or "No fault found."
    )
    if files := [finding.file for finding in result.findings if finding.file]:
        lines.append(f"{count(len(files), 'case')} in {from_cwd(str(files[0].parent))}")
    elif rows:
        lines.append("--write DIR saves each as a case.")
    return "\n\n".join(filter(None, (findings, "\n".join(lines))))


def _tally(tally: BackendTally) -> str:
    label = backend_label(tally.backend, tally.emulated)
    if not tally.graphs:
        return f"{label}: no graph ran"
    ops = ", ".join(tally.outcomes) if len(tally.outcomes) <= 6 else count(len(tally.outcomes), "op")
    speed = f"{tally.graphs / tally.seconds:.0f} a second"
    return f"{label}: {count(tally.graphs, 'graph')} of {ops}, {speed}. It refused {tally.refused}."
