"""The backend of a patch's `test`. The work is in `commands/`."""

from __future__ import annotations

from pathspec import GitIgnoreSpec

from patchkit.core.errors import Place
from patchkit.core.model import Patch
from patchkit.registry.verify_tables import COMMAND, CommandSettings
from patchkit.verify.backends.base import Backend, BuildRequest
from patchkit.verify.building.context import BuildContext
from patchkit.verify.building.variants import Build, Sources, Variant
from patchkit.verify.cases.declaration import Case, CaseOptions


class CommandBackend(Backend):
    name = COMMAND

    def __init__(self, settings: CommandSettings) -> None:
        self.settings = settings
        self.is_test = GitIgnoreSpec.from_lines(settings.tests).match_file

    def changes_only_tests(self, patch: Patch) -> bool:
        """Then stock and patched are the same tree."""
        return bool(patch.test and patch.hunks) and all(map(self.is_test, patch.paths))

    def owns(self, path: str, sources: Sources) -> bool:
        return False

    def touched_by(self, path: str, sources: Sources) -> bool:
        return True  # a command may read any file

    def build(self, context: BuildContext, variant: Variant, request: BuildRequest) -> Build:
        raise TypeError("a CommandHarness builds for commands, and makes no libraries")


def command_cases(patch: Patch) -> list[Case]:
    """Its `test`, if it has one, as a case whose name is the command."""
    place = patch.place_of("test") or Place("")
    return [Case(patch.test, {}, CaseOptions(backends=(COMMAND,)), place, 0)] if patch.test else []
