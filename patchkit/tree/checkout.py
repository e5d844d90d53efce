"""What git knows of a tree."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from patchkit.core.errors import Place, Problem
from patchkit.core.files import STATE_FOLDER, File, Snapshot
from patchkit.core.planning.anchors import CRLF, LF
from patchkit.tree.git import Commit, Git, GitFailed
from patchkit.tree.state import State, mode_in, parse_state

_STATE = f"{STATE_FOLDER}/state.json"


class Checkout:
    def __init__(self, root: Path) -> None:
        self._git = Git(root)
        self.dirty: set[str] = set()  # the files that differ from HEAD
        self.failure: Problem | None = None
        how = ("--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules")
        try:
            rows = self._git.text("--git-dir=.git", "status", *how).split("\0")[:-1]
        except GitFailed as error:
            message = f"only patched files were checked for hand edits, because {error}"
            self.failure = Problem(message, Place(str(root)), detail=error.problems[0].detail, kind="git")
            return
        self.dirty = {row[3:] for row in rows if row[-1] != "/" and STATE_FOLDER not in row[3:].split("/")}

    def as_committed(self, paths: Iterable[str], tree: Snapshot) -> list[str]:
        """Those that are HEAD's. `git status` alone misses ignored, assumed-unchanged and nested files."""
        clean = [] if self.failure else [path for path in paths if path not in self.dirty]
        commit = self._head(clean)
        if commit is None:
            return []
        pairs = ((path, _as_checked_out(commit.get(path), now := tree.get(path)), now) for path in clean)
        return [path for path, stored, now in pairs if (stored and stored.data) == (now and now.data)]

    def originals(self, paths: Collection[str], tree: Snapshot) -> Iterator[tuple[str, File | None]]:
        """These files as HEAD has them, less any patches that were committed there."""
        commit = self._head(paths)
        if commit is None:
            return
        state = parse_state(commit[_STATE].data, Place(f"HEAD:{_STATE}")) if _STATE in commit else State()
        for path in paths:
            if path in state.originals:
                was = state.originals[path]
                kept = commit.get(f"{STATE_FOLDER}/originals/{was[:64]}")
                yield path, kept and File(kept.data, mode_in(was))
            else:
                yield path, _as_checked_out(commit.get(path), tree.get(path))

    def _head(self, paths: Collection[str]) -> Commit | None:
        head = self._git.commit_id("HEAD") if paths else None
        if head is None:
            return None
        commit = Commit(self._git, head)
        commit.preload([_STATE, *paths])
        return commit


def left_out_of_git(root: Path, paths: Collection[str]) -> list[str]:
    """Those that `git add` passes over, if git tracks any of the others. A clone would lack them."""
    try:
        tracked = Git(root).text("ls-files", "-z").split("\0")
        if not any(path in paths for path in tracked):
            return []
        ignored = Git(root).text("ls-files", "-z", "--others", "--ignored", "--exclude-standard")
    except GitFailed:  # there is no repository, or no git
        return []
    return [path for path in ignored.split("\0") if path in paths]


def ignored_by_git(root: Path, paths: Collection[str]) -> set[str]:
    """By the tree's repository, or one around it. If that ignores it whole, as if they lay at the top."""

    def asked(folder: Path, inside: str, paths: Iterable[str]) -> set[str]:
        with suppress(GitFailed):  # as it does when none is ignored
            names = os.fsencode("".join(f"./{inside}{it}\0" for it in paths))
            options = ["--no-index"] if inside else []
            found = Git(folder).text("check-ignore", *options, "--stdin", "-z", stdin=names)
            return {it.removeprefix(f"./{inside}") for it in found.split("\0")[:-1]}
        return set()

    def by_repository_of(folder: Path, inside: str = "") -> set[str]:
        if not asked(folder, inside, [f"{STATE_FOLDER}-any-file"]):
            return asked(folder, inside, paths)
        return asked(Path(Git(folder).text("rev-parse", "--show-toplevel")), "", paths)

    around = by_repository_of(root.parent, f"{root.name}/") if (root / ".git").exists() else set()
    return by_repository_of(root) | around


def _as_checked_out(stored: File | None, now: File | None) -> File | None:
    """Git may store with LF what it checks out with CRLF."""
    if stored and now and CRLF not in stored.data and now.data.count(CRLF) == now.data.count(LF) > 0:
        return File(stored.data.replace(LF, CRLF), stored.mode)
    return stored
