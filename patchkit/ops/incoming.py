"""`patchkit incoming`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from patchkit.branches.clone import Clone
from patchkit.core.errors import BadInput, Problem
from patchkit.core.picking.states import Picker, Standing
from patchkit.ops.common.arguments import Names, StrPath, UsageError, names_in
from patchkit.ops.common.context import Context
from patchkit.ops.common.picking import picker_for, require_pin, since_pin
from patchkit.ops.common.result import Result
from patchkit.ops.common.sweep_fixes import NOT_RUN, FixSweeper, SweptFix
from patchkit.ops.common.verifying import NothingRan
from patchkit.tree.history import LogEntry

_FIX = re.compile(
    r"\b(?:(?:bug|hot)?fix(?:e[sd]|ing)?|bugs?|crash\w*|races?|overflows?|leaks?|deadlocks?|segfaults?|wrong"
    r"|incorrect\w*|broken|regression|out.of.bounds|oob|use.after.free)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class IncomingCommit:
    entry: LogEntry
    standing: Standing
    files: Sequence[str]
    sweep: SweptFix | None = None

    @property
    def is_fix(self) -> bool:
        """By the words of its subject. GitHub puts a merged pull request's title below that."""
        title = self.entry.body.strip().partition("\n")[0] if len(self.entry.parents) > 1 else ""
        return bool(_FIX.search(f"{self.entry.subject}\n{title}"))

    def to_json(self) -> dict[str, Any]:
        return {
            "commit": self.entry.id,
            "subject": self.entry.subject,
            "author": self.entry.author,
            "fix": self.is_fix,
            "files": [*self.files],
            "state": self.standing.state.value,
            "needs": [*self.standing.needs],
            "patches": [*self.standing.patches],
            "sweep": self.sweep and self.sweep._asdict() | {"faults": [*self.sweep.faults]},
        }


@dataclass(frozen=True, kw_only=True)
class IncomingResult(Result):
    base: str  # the pin's commit
    tip: str
    commits: Sequence[IncomingCommit]

    def _json(self) -> dict[str, Any]:
        return {"base": self.base, "tip": self.tip, "commits": [it.to_json() for it in self.commits]}


def incoming(
    context: Context,
    commits: Names = (),
    *,
    history: StrPath,
    to: str = "HEAD",
    sweep: bool = False,
    backend: Names = (),
    device: str = "",
    budget: float | None = None,
) -> IncomingResult:
    """Upstream's commits since the pin that touch the tree, or only the named ones, with the fixes first."""
    if not sweep and (backend or device or budget is not None):
        raise UsageError("--backend, --device and --budget go with --sweep.")
    if budget is not None and not 0 < budget < math.inf:
        raise UsageError("--budget takes a number above 0.")
    clone, plan = Clone(Path(history)), context.plan.check()
    named = {clone.commit(it).id for it in names_in(commits)}
    since = since_pin(context, clone, to)
    require_pin(context, since)
    picker = picker_for(context, plan, since, since.entries)
    if strangers := sorted(named - picker.commits.keys()):
        raise BadInput(
            f"{strangers[0][:9]} is not among the commits from the pin to {to} that touch the tree"
        )
    found = [_judged(picker, it) for it in since.entries if it.id in (named or picker.commits)]
    found.sort(key=lambda it: not it.is_fix)
    if sweep:
        sweeper = FixSweeper(context, picker, names_in(backend), device, budget)
        found = [
            replace(it, sweep=sweeper.sweep(it.entry, it.standing)) if it.is_fix or named else it
            for it in found
        ]
    result = IncomingResult(
        base=since.pin.id, tip=since.tip, commits=found, problems=[*_faults(context, clone, found)]
    )
    if {it.sweep.verdict for it in found if it.sweep} == {NOT_RUN}:
        raise NothingRan(replace(result, problems=[Problem("no fix could be swept here", kind="not-run")]))
    return result


def _judged(picker: Picker, entry: LogEntry) -> IncomingCommit:
    files = sorted({path for it in picker.commits[entry.id] for path in (it.old_path, it.new_path)})
    return IncomingCommit(entry, picker.standing(entry.id), files)


def _faults(context: Context, clone: Clone, commits: Sequence[IncomingCommit]) -> Iterator[Problem]:
    for it in commits:
        if it.sweep and it.sweep.faults and it.sweep.patched:
            ids = (id[:9] for id in (*it.standing.needs, it.entry.id))
            hint = f"`{context.command_line('backport', '--history', str(clone.folder), *ids)}` takes the fix"
            message = f"the tree has a fault that upstream fixed in {it.entry.title}"
            yield Problem(message, hint=hint, detail="\n".join(it.sweep.faults), kind="failing")
