"""Reading a repository's history, with GitPython's command layer."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from patchkit.core.messages import one_line
from patchkit.tree.git import Git, GitFailed, outside_any_repository

# The user's settings must not change what is printed.
_PLAIN_LOG = ("-z", "--no-show-signature", "--no-follow", "--encoding=UTF-8")
_FIELDS = ("%H", "%P", "%an <%ae>", "%s", "%b")


class LogEntry(NamedTuple):
    id: str
    parents: tuple[str, ...]
    author: str
    subject: str
    body: str

    @property
    def title(self) -> str:
        return f"{self.id[:9]} {self.subject}".rstrip()


class TreeEntry(NamedTuple):
    mode: str
    id: str


EntryChanges = dict[str, tuple[TreeEntry | None, TreeEntry | None]]


class History:
    def __init__(self, git: Git) -> None:
        git_dir = git.text("rev-parse", "--absolute-git-dir")
        # Not at the top: the import takes longer than a small `apply`, and fails where git is missing.
        from git import cmd

        self.git = git
        self._commands = cmd.Git(git.folder)
        self._commands.set_persistent_git_options(git_dir=git_dir, literal_pathspecs=True)

    def log(self, *arguments: str, paths: Iterable[str] = ()) -> list[LogEntry]:
        """Parents come before their children."""
        options = (*_PLAIN_LOG, "--topo-order", "--reverse", f"--format={'%x00'.join(_FIELDS)}")
        fields = self._run("log", *options, *arguments, "--", *paths).decode(errors="replace").split("\0")
        rows = (fields[at : at + len(_FIELDS)] for at in range(0, len(fields) - 1, len(_FIELDS)))
        return [
            LogEntry(id, tuple(parents.split()), one_line(author), one_line(subject), body)
            for id, parents, author, subject, body in rows
        ]

    def changes(self, *commits: str) -> EntryChanges:
        """Each path's entry before and after one commit that is no merge, or in each of two commits."""
        options = ("-r", "-z", "--root", "--no-commit-id", "--no-renames", "--ignore-submodules=none")
        return _changes(os.fsdecode(self._run("diff_tree", *options, *commits, "--")).split("\0")[:-1])

    def changes_along(self, tip: str) -> dict[str, EntryChanges]:
        """What each commit changed in its first parent, from `tip` back. Some may have changed nothing."""
        rows = self._run("rev_list", "--first-parent", "--parents", tip, "--").splitlines()
        pairs = b"".join(b" ".join(row.split()[:2]) + b"\n" for row in rows)
        options = ("-r", "-z", "--root", "--always", "--no-renames", "--ignore-submodules=none")
        fields = iter(
            os.fsdecode(self.git.run("diff-tree", "--stdin", *options, stdin=pairs)).split("\0")[:-1]
        )
        found: dict[str, list[str]] = {}
        for field in fields:
            if field.startswith(":"):
                found[next(reversed(found))] += [field, next(fields)]
            else:
                found[field] = []
        return {id: _changes(some) for id, some in found.items()}

    def entries(self, commit: str, paths: Iterable[str]) -> dict[str, TreeEntry]:
        """Those of the paths at which the commit has a file."""
        rows = os.fsdecode(self._run("ls_tree", "-z", "--full-tree", commit, "--", *paths)).split("\0")[:-1]
        found = ((path, about.split()) for about, _, path in (row.partition("\t") for row in rows))
        return {path: TreeEntry(mode, id) for path, (mode, kind, id) in found if kind == "blob"}

    def merge_base(self, one: str, other: str) -> str:
        """Their newest common ancestor, or "" if the repository has none."""
        return self._run("merge_base", one, other, may_find_nothing=True).decode()

    def is_ancestor(self, commit: str, of: str) -> bool:
        return self.merge_base(commit, of) == commit

    def copied(self, head: str, upstream: str) -> set[str]:
        """The commits that only `head` has, and whose diff is that of one which only `upstream` has."""
        rows = self._run("cherry", upstream, head).decode().splitlines()
        return {row[2:] for row in rows if row.startswith("-")}

    def is_cut_off(self, entry: LogEntry) -> bool:
        """Whether a shallow clone ends at this commit, so that what it changed is unknown."""
        return not entry.parents and b"\nparent " in next(self.git.objects([entry.id])).partition(b"\n\n")[0]

    def _run(self, command: str, *arguments: str, may_find_nothing: bool = False) -> bytes:
        with _without_hook_variables():
            status, out, err = getattr(self._commands, command)(
                *arguments, with_extended_output=True, with_exceptions=False, stdout_as_string=False
            )
        if status and not (may_find_nothing and status == 1):
            raise GitFailed(f"git failed in {self.git.folder}", detail=err)
        return bytes(out)


def _changes(fields: list[str]) -> EntryChanges:
    rows = (about.removeprefix(":").split() for about in fields[::2])
    return {
        path: (_entry(old_mode, old), _entry(new_mode, new))
        for (old_mode, new_mode, old, new, _), path in zip(rows, fields[1::2], strict=True)
    }


def _entry(mode: str, id: str) -> TreeEntry | None:
    return TreeEntry(mode, id) if int(mode) else None


@contextmanager
def _without_hook_variables() -> Iterator[None]:
    """GitPython can add to git's environment, but not take from it."""
    hidden = {name: os.environ.pop(name) for name in os.environ.keys() - outside_any_repository().keys()}
    try:
        yield
    finally:
        os.environ.update(hidden)
