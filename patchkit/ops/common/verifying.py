"""Setting up a verification. What needs NumPy is imported when it runs, as NumPy is optional."""

from __future__ import annotations

import os
from contextlib import redirect_stdout
from importlib.util import find_spec
from io import StringIO
from typing import TYPE_CHECKING

from patchkit.core.errors import CannotRun
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.context import Context
from patchkit.registry.verify_tables import COMMAND
from patchkit.verify.building.tools import cores, install_hint
from patchkit.verify.choosing.options import VerifyOptions

if TYPE_CHECKING:
    from patchkit.verify.verification import Verification


def require_tools(context: Context, options: VerifyOptions) -> None:
    if not hasattr(os, "fork"):
        raise CannotRun("verify needs a POSIX system, such as Linux", hint="on Windows, run it in WSL")
    if not _may_run_only_commands(context, options):
        _require_numpy()


def _may_run_only_commands(context: Context, options: VerifyOptions) -> bool:
    """The project's own tests need neither the folder of cases nor NumPy."""
    patches = [it for it in context.registry.patches.values() if it.name in (options.patches or [it.name])]
    if {*options.backends} == {COMMAND}:
        patches = [patch for patch in patches if patch.test or not patch.hunks]
    has_commands = bool(context.registry.commands.build) or any(patch.test for patch in patches)
    return has_commands and not options.cases and not any(patch.cases for patch in patches)


def _require_numpy() -> None:
    if missing := [name for name in ("numpy", "cffi") if not find_spec(name)]:
        raise CannotRun(f"verify needs {' and '.join(missing)}", hint=install_hint("verify"))


def prepare(context: Context, plan: Plan, options: VerifyOptions, jobs: int | None = None) -> Verification:
    from patchkit.verify.building.context import BuildContext
    from patchkit.verify.cases.catalog import Catalog
    from patchkit.verify.verification import Verification

    kernels = context.registry.kernels if find_spec("numpy") else None
    with redirect_stdout(StringIO()) as printed:  # a case file may print
        catalog = Catalog(kernels.resolve() if kernels else None)
    for line in printed.getvalue().splitlines():
        context.reporter.note(line)
    builds = BuildContext(jobs=jobs or cores(), progress=context.reporter.task)
    verification = Verification(plan, context.registry, catalog, options, builds)
    if any(work.backend.name != COMMAND for work in verification.selection.work):
        _require_numpy()
    return verification
