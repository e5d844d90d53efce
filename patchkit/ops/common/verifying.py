"""Setting up a verification. What needs NumPy is imported when it runs, as NumPy is optional."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec
from io import StringIO
from typing import TYPE_CHECKING, Any

from patchkit.core.errors import CannotRun, Place, Problem
from patchkit.core.planning.plan import Plan
from patchkit.difftest.catalog import Catalog
from patchkit.difftest.runs import CaseVerdict
from patchkit.difftest.tools import cores, install_hint
from patchkit.ops.common.arguments import UsageError
from patchkit.ops.common.context import Context
from patchkit.registry.verify_tables import COMMAND
from patchkit.verify.options import VerifyOptions

if TYPE_CHECKING:
    from patchkit.verify.sweep.findings import SweepFinding
    from patchkit.verify.verification import Verification

FOR_CASES = "numpy", "cffi", "gguf"


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError("Invalid value for '--shard': it must be I/N with I from 1 to N, such as 2/4.")
    return int(found[1]), int(found[2])


def require(command: str, *packages: str) -> None:
    if not hasattr(os, "fork"):
        raise CannotRun(f"{command} needs a POSIX system, such as Linux", hint="on Windows, run it in WSL")
    if missing := [name for name in packages if not find_spec(name)]:
        raise CannotRun(f"{command} needs {' and '.join(missing)}", hint=install_hint("verify"))


def require_tools(context: Context, options: VerifyOptions) -> None:
    require("verify", *(() if _may_run_only_commands(context, options) else FOR_CASES))


def _may_run_only_commands(context: Context, options: VerifyOptions) -> bool:
    """The project's own tests need neither the folder of cases nor NumPy."""
    patches = [it for it in context.registry.patches.values() if it.name in (options.patches or [it.name])]
    if {*options.backends} == {COMMAND}:
        patches = [patch for patch in patches if patch.test or not patch.hunks]
    has_commands = bool(context.registry.commands.build) or any(patch.test for patch in patches)
    return has_commands and not options.cases and not any(patch.cases for patch in patches)


def load_catalog(context: Context) -> Catalog:
    kernels = context.registry.kernels if find_spec("numpy") else None
    with redirect_stdout(StringIO()) as printed:  # a case file may print
        catalog = Catalog(kernels.resolve() if kernels else None)
    for line in printed.getvalue().splitlines():
        context.reporter.note(line)
    return catalog


def prepare(context: Context, plan: Plan, options: VerifyOptions, jobs: int | None = None) -> Verification:
    from patchkit.difftest.building.context import BuildContext
    from patchkit.verify.verification import Verification

    builds = BuildContext(jobs=jobs or cores(), progress=context.reporter.task)
    verification = Verification(plan, context.registry, load_catalog(context), options, builds)
    if not all(work.backend.builder.is_opaque for work in verification.selection.work):
        require("verify", *FOR_CASES)
    return verification


def sweep_verdict(findings: Sequence[SweepFinding], has_gaps: bool) -> str:
    verdicts = {it.verdict for it in findings}
    if any(it.is_bad for it in verdicts):
        return CaseVerdict.REGRESSED.value
    good = next((it for it in (CaseVerdict.FIXED, CaseVerdict.DECLINED) if it in verdicts), CaseVerdict.KEPT)
    return "not reached" if has_gaps else good.value


class NothingRan(CannotRun):
    """The run shows nothing of the patches. `result` says what was tried, and what was passed over."""

    def __init__(self, result: Any) -> None:
        super().__init__(result.problems)
        self.result = result


def uncaptured(context: Context) -> list[Problem]:
    """Builds come from the registry, so an edit that is only in the tree is not in them."""
    if not context.has_tree:
        return []
    sync_plan = context.sync_plan()
    hint = "`patchkit capture PATCH` puts it in a patch"
    return [
        Problem(
            "this hand edit is in no patch, so it is not verified", Place(str(context.tree / step.path)), hint
        )
        for step in sync_plan.hand_edits
    ]
