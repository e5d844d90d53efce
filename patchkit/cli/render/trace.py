"""A trace for a terminal."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import click

from patchkit.cli.render.verify import COLOURS
from patchkit.core.messages import count
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.trace import TraceResult

if TYPE_CHECKING:
    from patchkit.verify.trace.findings import NodeFinding

_BLAME = {"regressed": "Stock does not fail so, so a patch is to blame.", "failing": "Stock fails too."}
_MATCHES = {True: "Its graphs and output match stock's.", False: "It was not shown to match stock."}


def text(result: TraceResult) -> str:
    where = ", ".join(f"{times} on {device}" for device, times in result.devices.items())
    lines = [
        f"{result.backend_label}: checked {count(result.nodes, 'node')} of {count(result.graphs, 'graph')}"
    ]
    lines[0] += f": {where}." if len(result.devices) > 1 else "."
    if result.errors:
        errors = ", ".join(f"{op} {100 * error:.2g}%" for op, error in reversed([*result.errors.items()]))
        lines.append(f"largest errors within the tolerance: {errors}")
    for use in ("reached", "unknown", "not reached", "no code"):
        if names := [name for name, it in result.patches.items() if it == use]:
            lines.append(f"{use}: {', '.join(names)}")
    if absent := [*result.patches.values()].count("not compiled"):
        lines.append(f"not compiled into this program: {count(absent, 'patch')}")
    if result.ok:
        lines.append(f"No fault found in this run. {_MATCHES[result.matches_stock]}")
    elif any(it.has_case and not it.file for it in result.findings):
        lines.append("--write DIR saves each finding as a case.")
    return "\n\n".join([*map(_finding, result.findings), "\n".join(lines)])


def _finding(it: NodeFinding) -> str:
    verdict = click.style(it.verdict.value, fg=COLOURS.get(it.verdict))
    lines = [it.operands, it.detail, _BLAME.get(it.verdict.value, "")]
    lines += [f"{count(it.graphs - 1, 'later node')} of this kind failed too."] * (it.graphs > 1)
    lines += ["It shows only in the program, so it has no case."] * (not it.has_case)
    lines += [f"case: {from_cwd(str(it.file))}"] * bool(it.file)
    title = f"{verdict}: {it.op} on {it.backend_label}: {it.summary}, in graph {it.graph}"
    return f"{title}\n{textwrap.indent(chr(10).join(filter(None, lines)), '  ')}"
