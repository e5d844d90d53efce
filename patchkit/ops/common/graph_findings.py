"""What `sweep` and `trace` do alike with their findings."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from patchkit.core.errors import BadInput
from patchkit.ops.common.arguments import StrPath
from patchkit.ops.common.paths import from_cwd
from patchkit.reports.json import faults

if TYPE_CHECKING:
    from patchkit.verify.sweep.findings import SweepFinding


def case_folder(write: StrPath | None) -> Path | None:
    if write and Path(write).exists() and not Path(write).is_dir():
        raise BadInput(f"--write takes a folder, and {write} is a file")
    return Path(write) if write else None


def finding_json(finding: SweepFinding) -> dict[str, Any]:
    trial = finding.trial
    return {
        "op": finding.op,
        "backend": finding.backend,
        "emulated": finding.emulated,
        "architecture": finding.architecture,
        "stock": trial.stock.outcome.value,
        "patched": trial.patched.outcome.value,
        "verdict": finding.verdict.value,
        "case": finding.case,
        "summary": finding.summary,
        "kind": trial.symptom.kind.name.lower().replace("_", " "),
        "group": finding.group,
        "graphs": finding.graphs,
        "source": finding.source,
        "operands": [{"name": it.name, "type": it.type, "ne": [*it.ne]} for it in finding.inputs],
        "command": finding.command,
        "file": finding.file and from_cwd(str(finding.file)),
        "stock_detail": trial.stock.detail,
        "patched_detail": trial.patched.detail,
        "stock_faults": faults(trial.stock),
        "patched_faults": faults(trial.patched),
    }
