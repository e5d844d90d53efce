"""The user's clone: its branches, and which of their commits are patchkit's."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from patchkit.branches.fast_import import Timestamp
from patchkit.core.errors import BadInput, CannotRun
from patchkit.core.files import File
from patchkit.formats.git_encoding import NO_ADDRESS
from patchkit.tree.git import Commit, Git, GitFailed, require_git

HEADS = "refs/heads/"
NOBODY = f"patchkit <{NO_ADDRESS}>"
_RECORDS = "refs/patchkit/"


class Tip(NamedTuple):
    id: str
    moment: Timestamp


def _record_of(branch: str) -> str:
    """The ref that holds the commit which patchkit may replace. It is flat, so that no two names clash."""
    return _RECORDS + branch.replace("%", "%25").replace("/", "%2F")


def _first_of(branch: str) -> str:
    """The ref that holds the patch's own commit, while the recorded one is a review commit on top of it."""
    return f"{_record_of(branch)}%first"


class Clone:
    def __init__(self, folder: Path, is_bare: bool = False) -> None:
        require_git()
        self.folder, self.git = folder, Git(folder, is_bare)
        try:
            common, below_top = self._locations()
        except GitFailed as error:
            raise BadInput(f"{folder} is not a git repository", detail=error.problems[0].detail) from None
        if below_top:
            hint = "name the top of the clone; `map` under [split] says where upstream's files lie in it"
            raise BadInput(f"{folder} is not a git repository, only a folder inside one", hint=hint)
        self.git_folder = (folder / os.fsdecode(common)).resolve()

    def _locations(self) -> list[bytes]:
        question = ("rev-parse", "--git-common-dir", "--show-prefix")
        try:
            answer = self.git.run(*question)
        except GitFailed as error:
            if "safe.bareRepository" not in error.problems[0].detail:
                raise
            self.git = Git(self.folder, is_bare=True)  # the user named it, as that setting asks
            answer = self.git.run(*question)
        return answer.split(b"\n")[:2]

    def commit(self, revision: str) -> Commit:
        if commit_id := self.git.commit_id(revision):
            return Commit(self.git, commit_id)
        raise BadInput(f"{self.folder} has no commit {revision!r}", hint="run `git fetch` there")

    def files_with_submodules(self, commit_id: str, prefix: str = "") -> tuple[dict[str, File], list[str]]:
        """Also gives the submodules whose commits the clone lacks."""
        commit, unread = Commit(self.git, commit_id, prefix), []
        commit.preload(commit)
        files = dict(commit)
        for path in sorted(commit.submodules):
            try:
                module = Clone(self.folder / prefix / path)
                inner, below = module.files_with_submodules(module.commit(commit.pin_of(path)).id)
            except (BadInput, CannotRun, OSError):
                unread.append(path)
            else:
                files |= {f"{path}/{name}": file for name, file in inner.items()}
                unread += [f"{path}/{name}" for name in below]
        return files, unread

    def moment_of(self, commit: Commit) -> Timestamp:
        (text,) = self.git.objects([commit.id])
        committer = text.partition(b"\ncommitter ")[2].partition(b"\n")[0]
        return Timestamp.parse(committer.rpartition(b">")[2].decode())

    @cached_property
    def author(self) -> tuple[str, Timestamp]:
        """The author that `git commit` would name here, and the time."""
        return self._identity("AUTHOR")

    @cached_property
    def committer(self) -> str:
        return self._identity("COMMITTER")[0]

    def _identity(self, role: str) -> tuple[str, Timestamp]:
        try:
            name, bracket, when = self.git.text("var", f"GIT_{role}_IDENT").rpartition(">")
        except GitFailed:
            return NOBODY, Timestamp(int(time.time()), "+0000")
        return name + bracket, Timestamp.parse(when)

    @cached_property
    def _refs(self) -> dict[str, Tip]:
        listing = self.git.text(
            "for-each-ref", "--format=%(refname) %(objectname) %(committerdate:raw)", HEADS, _RECORDS
        )
        rows = (row.split(" ", 2) for row in listing.split("\n") if row)
        return {name: Tip(id, Timestamp.parse(when or "0 +0000")) for name, id, when in rows}

    @property
    def branches(self) -> list[str]:
        return [name.removeprefix(HEADS) for name in self._refs if name.startswith(HEADS)]

    def tip(self, branch: str) -> Tip | None:
        return self._refs.get(HEADS + branch)

    def recorded(self, branch: str) -> str:
        """The commit that `split` last wrote to the branch, or that `import --branch` took back; or ""."""
        tip = self._refs.get(_record_of(branch))
        return tip.id if tip else ""

    def recorded_first(self, branch: str) -> str:
        tip = self._refs.get(_first_of(branch))
        return tip.id if tip else ""

    @cached_property
    def checked_out(self) -> dict[str, str]:
        """Each branch that some worktree is on, or is rebasing, with that worktree's folder."""
        found, folder = {}, ""
        for row in self.git.text("worktree", "list", "--porcelain").split("\n"):
            key, _, value = row.partition(" ")
            if key == "worktree":
                folder = value
            elif key == "branch":
                found[value.removeprefix(HEADS)] = folder
        for pattern in ("rebase-*/head-name", "worktrees/*/rebase-*/head-name"):
            for path in self.git_folder.glob(pattern):
                found[os.fsdecode(path.read_bytes()).strip().removeprefix(HEADS)] = "a rebase"
        return found

    def current_branch(self) -> str:
        return self.git.text("branch", "--show-current")

    def move(self, branches: Mapping[str, str], firsts: Mapping[str, str] | None = None) -> None:
        """Set and record these branches, all or none, unless somebody moved one since it was read.

        `firsts` has the first commit of each branch that has several.
        """
        wanted = {HEADS + branch: id for branch, id in branches.items()}
        wanted |= {_record_of(branch): id for branch, id in branches.items()}
        wanted |= {_first_of(branch): id for branch, id in (firsts or {}).items()}
        old = {ref: self._refs[ref].id for ref in wanted if ref in self._refs}
        orders = [
            f"update {ref} {id} {old[ref]}\n" if ref in old else f"create {ref} {id}\n"
            for ref, id in wanted.items()
            if old.get(ref) != id
        ]
        orders += [
            f"delete {ref}\n" for ref in map(_first_of, branches) if ref in self._refs and ref not in wanted
        ]
        if not orders:
            return
        # Without `commit`, git would take input that a kill cut short for the whole transaction.
        script = os.fsencode("".join(["start\n", *orders, "commit\n"]))
        try:
            self.git.run("update-ref", "--no-deref", "-m", "patchkit split", "--stdin", stdin=script)
        except GitFailed as error:
            message = f"git would not move the branches in {self.folder}, so none moved"
            raise CannotRun(message, detail=error.problems[0].detail) from None
        del self._refs

    @contextmanager
    def scratch_checkout(self, commit_id: str) -> Iterator[Path]:
        from tempfile import TemporaryDirectory

        plainly = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.sparseCheckout=false")
        with TemporaryDirectory(prefix="patchkit-") as scratch:
            folder = Path(scratch, "checkout")
            self.git.run(*plainly, "worktree", "add", "--quiet", "--detach", str(folder), commit_id)
            try:
                yield folder
            finally:
                self.git.run("worktree", "remove", "--force", str(folder))
