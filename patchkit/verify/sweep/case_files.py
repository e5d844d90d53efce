"""A finding as an ordinary case."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from patchkit.core.files import File
from patchkit.tree.disk import write_file
from patchkit.verify.sweep.findings import SweepFinding

_Finding = TypeVar("_Finding", bound=SweepFinding)
_TEMPLATE = """\
from patchkit.verify import case
from patchkit.verify.sweep import checked


@case(backends="{backend}", may_decline=True{more})
def {name}(g):
{docstring}
    g = checked(g)
{body}
"""


def case_text(finding: SweepFinding) -> str:
    trial = finding.trial
    words = f"{finding.op} gave {finding.summary}.".replace("\\", "/").replace('"', "'")  # it quotes ggml
    return _TEMPLATE.format(
        backend=finding.backend,
        more=", sanitize=True" if trial.stock.faults or trial.patched.faults else "",
        name=finding.case,
        docstring=textwrap.fill(f'"""{words}"""', 110, initial_indent="    ", subsequent_indent="    "),
        body=textwrap.indent(trial.graph.source, "    "),
    )


def with_free_names(
    findings: Iterable[_Finding], taken: Collection[str], folder: Path | None
) -> Iterator[_Finding]:
    """A file in `folder` keeps its name unless it holds this very graph, and so do the cases in `taken`."""
    given: set[str] = set()
    for finding in findings:
        numbered = (f"{finding.case}_{finding.backend}_{number}" for number in itertools.count(2))
        for name in itertools.chain([finding.case, f"{finding.case}_{finding.backend}"], numbered):
            named = replace(finding, case=name.replace("-", "_"))
            path = folder and folder / f"{named.case}.py"
            is_free = _holds(path, named) if path and path.exists() else named.case not in taken
            if is_free and named.case not in given:
                given.add(named.case)
                yield named
                break


def _holds(path: Path, finding: SweepFinding) -> bool:
    text = path.read_text("utf-8", "replace")
    body = textwrap.indent(finding.trial.graph.source, "    ")
    return all(part in text for part in (f"def {finding.case}(", f'"{finding.backend}"', body))


def write_cases(findings: Iterable[_Finding], folder: Path) -> list[_Finding]:
    written = [replace(finding, file=folder / f"{finding.case}.py") for finding in findings]
    for finding in written:
        if finding.file and not finding.file.exists():
            write_file(finding.file, File(case_text(finding).encode()))
    return written
