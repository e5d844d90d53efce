"""What starts a program that this machine cannot run by itself."""

from __future__ import annotations

import json
import posixpath
import shlex
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from patchkit.core.errors import CannotRun
from patchkit.difftest.trees import Build

RUNNER = "patchkit-runner"
# Variables of a case's process: the launcher, and QEMU with every instruction that it knows.
LAUNCHER, NEWEST = "PATCHKIT_LAUNCHER", "PATCHKIT_NEWEST_PROCESSOR"


class Launcher(NamedTuple):
    words: Sequence[str] = ()
    folder: str = ""  # where programs are copied to, if it does not see this machine's files

    @classmethod
    def from_text(cls, text: str) -> Launcher:
        return cls(*json.loads(text))

    @property
    def text(self) -> str:
        return json.dumps(self)

    def command(self, build: Build, program: str) -> list[str]:
        return [*self.words, self._path(build, program)]

    def upload(self, build: Build, program: str) -> None:
        """With commands that any shell has. It gets its name last, since other runs may be using it."""
        path = self._path(build, program)
        with (build.programs / program).open("rb") as file:
            for words in (
                ["dd", f"of={path}.new"],
                ["chmod", "755", f"{path}.new"],
                ["mv", f"{path}.new", path],
            ):
                done = subprocess.run(
                    [*self.words, *words], stdin=file, capture_output=True, errors="replace"
                )
                if done.returncode:
                    raise CannotRun(f"`{shlex.join([*self.words, *words])}` failed", detail=done.stderr)

    def _path(self, build: Build, program: str) -> str:
        if not self.folder:
            return str(build.programs / program)
        return posixpath.join(self.folder, f"{build.programs.name[:12]}-{program}")
