"""A folder that is a submodule of the user's repository."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from patchkit.core.errors import Place, Problem
from patchkit.core.files import STATE_FOLDER, File
from patchkit.tree.disk import write_file
from patchkit.tree.git import Git, GitFailed


class Submodule:
    def __init__(self, root: Path, pins: list[str]) -> None:
        """`pins` are the commits that the repository's index names: several during a conflict."""
        self._root, self._pins = root, pins
        self._head = Git(root).commit_id("HEAD") or ""

    @cached_property
    def is_left_behind(self) -> bool:
        """Whether the pin moved and the checkout did not. A commit that was never pinned is being tried."""
        if self._pins == [self._head]:
            return False
        how = (
            "--all",
            "--reflog",
            "--full-history",
            "-m",
            "--raw",
            "--no-abbrev",
            "--ignore-submodules=none",
        )
        return self._head in _parent(self._root, "log", "--format=", *how).split()

    def problems(self) -> Iterator[Problem]:
        if self._pins != [self._head]:
            pins = " or ".join(it[:12] for it in self._pins)
            message = f"the submodule {self._root.name} is at {self._head[:12]}, but its pin is {pins}"
            hint = "run `patchkit revert`, then `git submodule update`; or `git add` it, to move the pin here"
            yield Problem(message, Place(str(self._root)), hint, kind="pin")

    def records(self) -> list[Path]:
        """The files in which git keeps the pin and the checkout's commit."""
        asked = ((self._root.parent, "index"), (self._root, "index"), (self._root, "HEAD"))
        return [folder / Git(folder).text("rev-parse", "--git-path", name) for folder, name in asked]


def find_submodule(root: Path) -> Submodule | None:
    with suppress(GitFailed):  # there is no repository above, or no git
        rows = [row.split() for row in _parent(root, "ls-files", "--stage").splitlines()]
        if pins := [row[1] for row in rows if row[0] == "160000"]:
            return Submodule(root, pins)
    return None


def hide_state(root: Path) -> None:
    """Or the submodule would always show untracked content. One that has the state committed keeps it so."""
    rule = root / STATE_FOLDER / ".gitignore"
    if not rule.exists() and find_submodule(root) and not Git(root).run("ls-files", STATE_FOLDER):
        write_file(rule, File(b"*\n"))


def _parent(root: Path, *args: str) -> str:
    return Git(root.parent).text("--literal-pathspecs", *args, "--", root.name)
