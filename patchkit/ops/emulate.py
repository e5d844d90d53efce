"""`patchkit emulate`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patchkit.core.errors import BadInput, Problem
from patchkit.ops.common.context import Context
from patchkit.ops.common.result import Result
from patchkit.ops.common.verifying import require

if TYPE_CHECKING:
    from patchkit.difftest.runs import Fault

_STDERR = 2


@dataclass(frozen=True, kw_only=True)
class EmulateResult(Result):
    device: str
    status: int  # the command's; negative for a signal
    kernels: int  # how many different ones were launched
    faults: Sequence[Fault]
    is_complete: bool  # if not, `problems` says what the emulator lacked

    @property
    def ok(self) -> bool:
        return not (self.problems or self.faults or self.status)

    def _json(self) -> dict[str, Any]:
        from patchkit.reports.json import fault_json

        facts = {"device": self.device, "status": self.status, "kernels": self.kernels}
        return {**facts, "complete": self.is_complete, "faults": [*map(fault_json, self.faults)]}


def emulate(
    context: Context,
    command: Sequence[str],
    *,
    device: str = "",
    allow_unchecked: bool = False,
    to_stderr: bool = False,
) -> EmulateResult:
    """Run a command in which nvcc builds for the emulator, and CUDA programs run on it."""
    require("emulate")
    from patchkit.difftest.building.context import BuildContext
    from patchkit.difftest.targets.cuda.commands import (
        NOTHING_RAN,
        faults_below,
        run_emulated,
        unchecked,
        why_unfinished,
    )
    from patchkit.difftest.targets.cuda.emulated import find_model

    if not command or isinstance(command, str):
        raise BadInput("give a command, as a list of words")
    if device and not f"{device}:".startswith("emulated:"):
        raise BadInput(f"there is no device named {device!r}", hint="name one as in emulated:sm_75")
    model, building = find_model(device.partition(":")[2]), BuildContext(progress=context.reporter.task)
    status, report = run_emulated(command, model, building, _STDERR if to_stderr else None, allow_unchecked)
    context.reporter.warn(unchecked(report, Path.cwd()))
    unfinished = why_unfinished(report, Path.cwd())
    if not (report.kernels or status or unfinished):
        context.reporter.warn([Problem(NOTHING_RAN, kind="idle")])
    return EmulateResult(
        problems=[unfinished] if unfinished else [],
        device=model.name,
        status=status,
        kernels=len({*report.kernels}),
        faults=faults_below(report, Path.cwd()),
        is_complete=not unfinished,
    )
