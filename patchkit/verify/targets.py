"""A registry's targets: the built-in ones, those that it declares, and that of its own tests."""

from __future__ import annotations

import os
from collections.abc import Sequence

from patchkit.core.errors import Place
from patchkit.core.files import Snapshot
from patchkit.core.model import Patch
from patchkit.core.planning.plan import Plan
from patchkit.difftest.cases import Case, CaseOptions
from patchkit.difftest.target import Target
from patchkit.difftest.targets.built_in import built_in
from patchkit.difftest.targets.command.shared_files import SharedFiles
from patchkit.difftest.targets.declared import declared
from patchkit.difftest.targets.remote.launcher import Launcher
from patchkit.registry.load import Registry
from patchkit.registry.verify_tables import COMMAND, CommandSettings


def load_targets(registry: Registry, cases: Sequence[Case], tree: Snapshot) -> dict[str, Target]:
    """By name. A declared one replaces ours."""
    theirs = (
        declared(
            name,
            *(it.folders, it.cmake, it.device, it.place),
            it.toolchain and str((registry.folder / os.path.expandvars(it.toolchain)).absolute()),
            Launcher(it.launcher, it.upload_to),
        )
        for name, it in registry.backends.items()
    )
    return {target.name: target for target in (*built_in(cases, tree), *theirs)}


def shared_files(settings: CommandSettings, plan: Plan) -> SharedFiles:
    return SharedFiles(settings.tests, [patch.test for patch in plan.patches.values()], plan.upstream)


def command_cases(patch: Patch, settings: CommandSettings) -> list[Case]:
    """Its `test`, if it has one."""
    options = CaseOptions(backends=(COMMAND,), timeout=settings.timeout)
    place = patch.place_of("test") or Place("")
    return [Case(patch.test, {}, options, place, 0, is_command=True)] if patch.test else []
